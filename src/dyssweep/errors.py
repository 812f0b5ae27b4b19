"""The exceptions that users can act on, and helpers that put context into their messages."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

ExclusionReason = Literal[
    "no transcript",
    "unusable transcript",
    "no words",
    "instruction",
    "picture description",
    "marked xxx",
    "two speakers",
    "listed twice",
    "filtered out",
    "no audio",
    "unreadable audio",
    "truncated audio",
    "empty audio",
    "silent audio",
    "too short for its text",
    "too long",
    "text too long for the model",
    "text outside the model's vocabulary",
    "copy of another clip",
]
"""Why an utterance is excluded from a corpus. The values are written to the table of exclusions."""

_command_line_flags: ContextVar[Mapping[str, str] | None] = ContextVar("command_line_flags", default=None)


class DyssweepError(Exception):
    """The base class of every error that the user can fix. The message names the cause and the fix."""

    def __reduce__(self) -> tuple[object, ...]:
        # By default, unpickling passes `args` to `__init__`, which fails if a subclass has other parameters.
        return _restore_error, (type(self), self.args), vars(self)


def _restore_error(error_type: type[DyssweepError], args: tuple[object, ...]) -> DyssweepError:
    return error_type.__new__(error_type, *args)


class ConfigError(DyssweepError):
    """A sweep file, a cluster file or an argument is invalid."""


class InputFileError(DyssweepError):
    """A text file or table is unreadable, malformed or over a size limit."""


class OutputExistsError(DyssweepError):
    """Writing an output would overwrite something that dyssweep did not generate."""


class CorpusError(DyssweepError):
    """A corpus or a recording cannot be read, or has too little data for what was requested."""


class InvalidUtteranceError(CorpusError):
    """One utterance is unusable, for `reason`. The rest of the corpus can still be loaded."""

    def __init__(self, reason: ExclusionReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ModelError(DyssweepError):
    """A model or an adapter cannot be found, loaded or used as requested."""


class DependencyError(DyssweepError):
    """A required program or package is missing or incompatible."""


class StorageError(DyssweepError):
    """A sweep directory is missing, damaged, or lacks the requested result."""


class DamagedFileError(StorageError):
    """A stored file is truncated, or is not what dyssweep wrote."""


class SweepLockedError(StorageError):
    """Another process holds the sweep directory's lock."""


class AnalysisError(DyssweepError):
    """A results table is invalid, or does not support the requested analysis."""


class ExecutionError(DyssweepError):
    """A trial, or a process that runs or tracks trials, failed."""


class DivergenceError(ExecutionError):
    """Training produced a loss, weights or an output that is not finite."""


class ClusterError(DyssweepError):
    """A cluster is unreachable, or cannot run the sweep."""


class SweepStoppedError(DyssweepError):
    """The sweep was stopped on request."""

    def __init__(self) -> None:
        super().__init__(
            "The launch was stopped on request. Finished trials are kept, and the same command runs the rest."
        )


@contextmanager
def error_context(*locations: object) -> Iterator[None]:
    """Prefix the message of any `DyssweepError` with `locations`, and re-raise it with its type and attributes.

    Args:
        locations: A file, line or key, outermost first. Empty ones are skipped.
    """
    try:
        yield
    except DyssweepError as error:
        prefixes = [str(location) for location in locations if location]
        error.args = (": ".join([*prefixes, str(error)]),)
        raise


def format_parameter(name: str) -> str:
    """Return the parameter `name` as the caller spells it: its flag inside a command, and otherwise in backticks."""
    flags = _command_line_flags.get()
    if flags is None:
        return f"`{name}`"
    return flags.get(name, f"--{name.replace('_', '-')}")


@contextmanager
def use_command_line_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Make `format_parameter` return flags. `flags` holds those that differ from their parameter's name."""
    token = _command_line_flags.set(flags)
    try:
        yield
    finally:
        _command_line_flags.reset(token)
