"""What is sent between a launcher and its cluster job."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import write_sweep

import dyssweep
from dyssweep.cluster import protocol
from dyssweep.cluster.payload import JobPayload, build_code_archive
from dyssweep.cluster.protocol import decode_event, encode_event, iter_chunks, iter_objects
from dyssweep.cluster.versions import describe_version_mismatch, get_launcher_versions
from dyssweep.errors import ClusterError
from dyssweep.planning.resume import PendingWork
from dyssweep.storage.events import TrialCompleted, TrialFailed

OBJECTS = st.lists(st.binary(max_size=300) | st.just(Path("/a b")), min_size=1)


@given(uploads=st.lists(OBJECTS, min_size=1), chunk_bytes=st.integers(1, 200))
def test_objects_round_trip_at_any_chunk_size_without_reading_ahead(uploads, chunk_bytes):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(protocol, "CHUNK_BYTES", chunk_bytes)
        chunks = []
        received = iter_objects(chunks.__getitem__)  # raises IndexError for a chunk that has not been sent
        for objects in uploads:
            chunks.extend(iter_chunks(objects))
            assert [next(received) for _ in objects] == objects
    assert max(map(len, chunks)) <= chunk_bytes


@pytest.mark.parametrize(
    "event", [TrialCompleted("0f", {"result.json": b"{}", "adapter/a.b": b"\0\n"}), TrialFailed("0f", "é\n")]
)
def test_event_round_trips_and_truncation_is_detected(event):
    content = encode_event(event)
    assert decode_event(content) == event
    with pytest.raises(ClusterError, match="damaged"):
        decode_event(content[:-30])


@pytest.mark.parametrize("names", [["0f/../x"], ["../x"], ["0f//x"], ["0f/a", "1f/a"], ["0f/a", "/b"], []])
def test_event_cannot_name_a_file_outside_its_trial_directory(names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    with pytest.raises(ClusterError, match="damaged"):
        decode_event(buffer.getvalue())


def test_payload_has_only_the_audio_of_pending_trials(tmp_path, tiny_model_directory):
    plan = dyssweep.plan(write_sweep(tmp_path), out=tmp_path / "out")
    [spec] = [spec for spec in plan.trials.values() if spec.split.speaker == "ann" and not spec.training]
    payload = JobPayload(PendingWork([spec]), plan.resource_request)
    actual = [payload.read_content(digest) for digest in payload.request.digests]
    expected = [recording.source.path.read_bytes() for recording in spec.split.test]
    assert sorted(actual) == sorted(expected)


def test_code_archive_imports_without_launcher_only_packages(tmp_path):
    zipfile.ZipFile(io.BytesIO(build_code_archive())).extractall(tmp_path)
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['boto3', 'mlflow', 'optuna', 'plotly', 'python_calamine']))\n"
        "import dyssweep.cluster.head.entrypoint\n"
        "assert not {'numpy', 'pydantic', 'ray'} & set(sys.modules), 'imported before the version check'\n"
        "import dyssweep.cluster.head.driver, dyssweep.training.worker\n"
        "print(dyssweep.__file__)"
    )
    package_path = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip()
    assert Path(package_path).is_relative_to(tmp_path)


def test_version_mismatch_names_each_package_and_the_fix():
    launcher_versions = get_launcher_versions()
    assert {"ray", "torch", "transformers", "peft", "audiomentations"} <= launcher_versions.keys()
    assert describe_version_mismatch(launcher_versions) == ""
    message = describe_version_mismatch({"absent": "2", "numpy": "0.1"})
    assert "absent missing (the launcher has 2)" in message
    assert "pip install absent==2 numpy==0.1" in message
