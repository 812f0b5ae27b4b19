from functools import partial

from dyssweep.tracking.uploads import UploadQueue


def test_smallest_uploads_go_first_until_three_fail_in_a_row(tmp_path):
    attempted_sizes = []

    def send(size):
        attempted_sizes.append(size)
        if size not in (1, 4):
            raise TimeoutError(size)

    queue = UploadQueue()
    for size in range(9, 0, -1):
        path = tmp_path / str(size)
        path.write_bytes(bytes(size))
        queue.add(path.name, path, partial(send, size))
    errors = queue.flush(lambda: None)
    assert attempted_sizes == [1, 2, 3, 4, 5, 6, 7]
    assert [error.args[0] for error in errors] == [2, 3, 5, 6, 7]
