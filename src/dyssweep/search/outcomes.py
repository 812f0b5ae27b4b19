"""The part of a trial's result that a study uses to compare candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dyssweep.storage.records import TrialResult


class DevelopmentCounts(NamedTuple):
    """A trial's word and character error counts and reference lengths, summed over the development set."""

    errors: int
    words: int
    character_errors: int
    characters: int


@dataclass(frozen=True)
class TrialFailure:
    """A trial that has no development score, because it failed or diverged."""

    message: str


TrialOutcome = DevelopmentCounts | TrialFailure

TrialOutcomes = Mapping[str, TrialOutcome]
"""The outcomes of the trials that have ended, by key."""


def summarize_result(result: TrialResult) -> TrialOutcome:
    """Return the development counts of `result`, or a failure if its training diverged."""
    if result.diverged:
        return TrialFailure(result.diverged)
    rows = result.development_rows
    return DevelopmentCounts(
        errors=sum(row.errors for row in rows),
        words=sum(row.words for row in rows),
        character_errors=sum(row.character_errors for row in rows),
        characters=sum(row.characters for row in rows),
    )
