import errno

import pytest

from dyssweep.common.files import atomic_write, check_output_path, is_empty_directory, write_directory, write_file
from dyssweep.errors import OutputExistsError


def test_failed_directory_write_leaves_nothing(tmp_path):
    with pytest.raises(TypeError):
        write_directory(tmp_path / "result", {"first": b"complete", "second": None})
    assert list(tmp_path.iterdir()) == []


def test_failed_file_write_keeps_previous_content(tmp_path):
    write_file(tmp_path / "table.csv", "old")
    with pytest.raises(UnicodeEncodeError):
        write_file(tmp_path / "table.csv", "\ud800")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_atomic_write_keeps_message_of_error_without_errno(tmp_path):
    with pytest.raises(OSError, match=r"^not enough space for the weights$"), atomic_write(tmp_path / "model"):
        raise OSError("not enough space for the weights")


def test_atomic_write_reports_errno_against_target_path(tmp_path):
    with pytest.raises(PermissionError) as raised, atomic_write(tmp_path / "model") as temporary_path:
        raise OSError(errno.EACCES, "Permission denied", str(temporary_path))
    assert raised.value.filename == str(tmp_path / "model")


def test_output_path_is_rejected_only_if_it_exists_and_is_not_replaceable(tmp_path):
    check_output_path(tmp_path / "new", is_empty_directory)
    check_output_path(tmp_path, is_empty_directory)
    (tmp_path / "notes.txt").touch()
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(OutputExistsError, match=f"{path.name} already exists.*`to`"):
            check_output_path(path, is_empty_directory, "to")
