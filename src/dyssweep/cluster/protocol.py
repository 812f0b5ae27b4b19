"""The data that a launcher and its cluster job exchange through Ray's dashboard.

Upstream, the launcher sends a stream of pickled objects, in chunks that arrive as files in the job's directory on the
head. Downstream, the job writes its state and its numbered events to that directory. Nothing downstream is pickled, so
a cluster cannot run code on the launcher's machine.

A job outlives its launcher, which may be upgraded meanwhile, so the downstream file names and JSON keys are stable.
"""

import io
import itertools
import json
import pickle
import re
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, Field

from dyssweep.common.files import write_file
from dyssweep.errors import ClusterError
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.events import (
    CandidateUpdated,
    Event,
    PersistentEvent,
    ResourcesUsed,
    StudyCompleted,
    SweepCompleted,
    TrialCompleted,
    TrialFailed,
    TrialProgressed,
)
from dyssweep.storage.records import Candidate, StudyChoice

if TYPE_CHECKING:
    from dyssweep.cluster.payload import JobRequest
    from dyssweep.training.cost import CostModel

CHUNK_BYTES = 64 * 2**20
"""Each chunk costs one Ray Job. The dashboard accepts requests of up to 100 MiB."""
STATE_FILE = "state.json"
MISSING_DIGESTS_FILE = "wanted.json"
"""Lists the contents that the head lacks, which the launcher then uploads."""

_FAILURE_ENTRY = "failure"
_CANDIDATE_ENTRY = "candidate"
_CHOICE_ENTRY = "choice"
_ENTRY_PATTERN = re.compile(r"(?P<key>[0-9a-f]+)/(?P<path>(?:\w[\w.-]*/)*\w[\w.-]*)")
"""An entry of an event's archive. Its path cannot leave the trial's directory."""
_STATE_WRITE_INTERVAL_SECONDS = 0.25


class JobHeader(NamedTuple):
    """The first object that a job receives. The contents that it then asks for follow.

    Attributes:
        origin: The launcher's machine and sweep directory, as `HOST:PATH`.
        request: The work, and the digests of its files.
        cost_models: The cost model of each of the trials' models, by name.
    """

    origin: str
    request: "JobRequest"
    cost_models: Mapping[str, "CostModel"]


def get_chunk_file_name(index: int) -> str:
    """Return the name of the upload's chunk number `index`, from 0."""
    return f"{index}.chunk"


def iter_chunks(objects: Iterable[object]) -> Iterator[bytes]:
    """Pickle `objects` into one stream, and yield it in chunks of `CHUNK_BYTES`. The last may be shorter."""
    buffer = bytearray()
    for value in objects:
        pickled = io.BytesIO()
        _PortablePickler(pickled, protocol=5).dump(value)
        buffer += pickled.getbuffer()
        while len(buffer) >= CHUNK_BYTES:
            yield bytes(buffer[:CHUNK_BYTES])
            del buffer[:CHUNK_BYTES]
    if buffer:
        yield bytes(buffer)


def iter_objects(get_chunk: Callable[[int], bytes]) -> Iterator[Any]:
    """Yield the objects given to `iter_chunks`. `get_chunk` takes an index, and is called only when it is needed."""
    stream = io.BufferedReader(_ChunkReader(get_chunk))
    while True:
        yield pickle.load(stream)


class _PortablePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle paths as strings, since earlier versions of Python cannot read Python 3.13's pickled paths."""
        if isinstance(value, Path):
            return _unpickle_path, (str(value),)
        return NotImplemented


def _unpickle_path(text: str) -> Path:
    return Path(text)


class _ChunkReader(io.RawIOBase):
    """Reads consecutive chunks as one stream."""

    def __init__(self, get_chunk: Callable[[int], bytes]) -> None:
        self._chunks = map(get_chunk, itertools.count())
        self._current_chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            byte_count = self._current_chunk.readinto(buffer)
            if byte_count:
                return byte_count
            self._current_chunk = io.BytesIO(next(self._chunks))


class JobState(BaseModel):
    """The contents of `STATE_FILE`. The aliases are its JSON keys.

    Attributes:
        origin: The launcher's machine and sweep directory, as `HOST:PATH`.
        chunk_count: The number of chunks that the job has received.
        is_loaded: Whether the job has received everything that it needs from the launcher.
        allocation: The number of workers and the resources of each, once they are known.
        wait_reason: Why no trial is running, or an empty string.
        running_trials: The stage and the completed fraction of each running trial, by key.
        max_trial_count: An upper bound on the number of trials that the job will run.
        ended_count: The number of trials that have completed or failed.
        failed_count: The number of trials that have failed.
        event_count: The number of event files, for trials and for studies.
        usage: The GPU and CPU time that the job's packs have used. An earlier release's job does not report it.
        is_complete: Whether every trial and study has ended.
    """

    origin: str = ""
    chunk_count: int = Field(default=0, alias="parcels")
    is_loaded: bool = Field(default=False, alias="loaded")
    allocation: Allocation | None = None
    wait_reason: str = Field(default="", alias="waiting")
    running_trials: dict[str, tuple[str, float]] = Field(default_factory=dict, alias="running")
    max_trial_count: int = Field(default=0, alias="total")
    ended_count: int = Field(default=0, alias="ended")
    failed_count: int = Field(default=0, alias="failed")
    event_count: int = Field(default=0, alias="outcomes")
    usage: ResourcesUsed = ResourcesUsed()
    is_complete: bool = Field(default=False, alias="is_over")


def get_event_file_name(index: int) -> str:
    """Return the name of a job's persistent event number `index`, from 0."""
    return f"{index}.zip"


def encode_event(event: PersistentEvent) -> bytes:
    """Return `event` as a ZIP archive, whose entries are in a directory named by the event's key."""
    match event:
        case TrialCompleted():
            files = event.files
        case TrialFailed():
            files = {_FAILURE_ENTRY: event.message.encode(errors="replace")}
        case CandidateUpdated():
            files = {_CANDIDATE_ENTRY: event.candidate.model_dump_json().encode()}
        case StudyCompleted():
            files = {_CHOICE_ENTRY: event.choice.model_dump_json().encode()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(f"{event.key}/{path}", content)
    return buffer.getvalue()


def decode_event(content: bytes) -> PersistentEvent:
    """Invert `encode_event`.

    Raises:
        ClusterError: The archive is damaged, or has an entry outside its key's directory.
    """
    try:
        key, files = _read_event_archive(content)
        if _CANDIDATE_ENTRY in files:
            return CandidateUpdated(key, Candidate.model_validate_json(files[_CANDIDATE_ENTRY]))
        if _CHOICE_ENTRY in files:
            return StudyCompleted(key, StudyChoice.model_validate_json(files[_CHOICE_ENTRY]))
        if _FAILURE_ENTRY in files:
            return TrialFailed(key, files[_FAILURE_ENTRY].decode())
    except (zipfile.BadZipFile, ValueError) as error:
        raise ClusterError("A result fetched from the cluster is damaged. Run the command again.") from error
    return TrialCompleted(key, files)


def _read_event_archive(content: bytes) -> tuple[str, dict[str, bytes]]:
    keys = set()
    files = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            entry = _ENTRY_PATTERN.fullmatch(name)
            if entry is None:
                raise ValueError(f"The entry name {name!r} is invalid.")
            keys.add(entry["key"])
            files[entry["path"]] = archive.read(name)
    if len(keys) != 1:
        raise ValueError(f"The archive has {len(keys)} keys, and must have one.")
    return keys.pop(), files


class EventWriter:
    """Writes a job's state and events to `job_directory`, on the head.

    Attributes:
        state: The current state. Changes become visible to the launcher at the next `write_state`.
    """

    def __init__(self, job_directory: Path) -> None:
        self.state = JobState()
        self._job_directory = job_directory
        self._written_json = ""
        self._last_write_time = 0.0
        self.write_state()

    def write_missing_digests(self, digests: Iterable[str]) -> None:
        """Ask the launcher to upload the contents with these digests, in this order."""
        write_file(self._job_directory / MISSING_DIGESTS_FILE, json.dumps(list(digests)))

    def write_event(self, event: Event) -> None:
        """Apply `event` to `state`, and write it as the next event file if it is persistent."""
        state = self.state
        if isinstance(event, PersistentEvent):
            write_file(self._job_directory / get_event_file_name(state.event_count), encode_event(event))
            state.event_count += 1
        match event:
            case TrialProgressed(key, stage, fraction):
                state.running_trials[key] = (stage, fraction)
            case TrialCompleted(key) | TrialFailed(key):
                state.running_trials.pop(key, None)
                state.ended_count += 1
                if isinstance(event, TrialFailed):
                    state.failed_count += 1
            case ResourcesUsed():
                state.usage += event
            case SweepCompleted():
                state.is_complete = True

    def write_state(self, *, throttled: bool = False) -> None:
        """Write `state` if it has changed. If `throttled`, do nothing shortly after the previous write."""
        if throttled and time.monotonic() - self._last_write_time < _STATE_WRITE_INTERVAL_SECONDS:
            return
        state_json = self.state.model_dump_json(by_alias=True)
        if state_json != self._written_json:
            write_file(self._job_directory / STATE_FILE, state_json)
        self._written_json = state_json
        self._last_write_time = time.monotonic()
