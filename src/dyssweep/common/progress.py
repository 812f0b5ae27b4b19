"""The callback through which every long operation reports its progress."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], object]
"""Called as `progress(stage, completed, total)`, where `stage` is a label such as "Checking audio"."""


def ignore_progress(stage: str, completed: int, total: int) -> None:
    """Discard a progress report. This is the default `ProgressCallback`."""


class StageCounter:
    """Counts the completed items of one stage, and reports the count to `progress`, starting from 0."""

    def __init__(self, progress: ProgressCallback, stage: str, total: int) -> None:
        self._progress = progress
        self._stage = stage
        self._total = total
        self._completed = 0
        progress(stage, 0, total)

    def advance(self, item_count: int = 1) -> None:
        self._completed += item_count
        self._progress(self._stage, self._completed, self._total)
