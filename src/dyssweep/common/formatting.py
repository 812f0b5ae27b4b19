"""Formatting lists, counts and suggestions for messages."""

import reprlib
from collections.abc import Iterable, Sized
from difflib import get_close_matches
from pathlib import Path

_MAX_LISTED_ITEMS = 12
_MIN_SIMILARITY = 0.4
_TEXT_REPR = reprlib.Repr()
_TEXT_REPR.maxstring = 60


def format_items(items: Iterable[object], separator: str = ", ") -> str:
    """Join the first `_MAX_LISTED_ITEMS` items with `separator`, followed by a count of the rest."""
    names = [str(item) for item in items]
    listed = names[:_MAX_LISTED_ITEMS]
    if len(names) > len(listed):
        listed.append(f"and {len(names) - len(listed)} more")
    return separator.join(listed)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in its regular plural unless `count` is 1."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_hours(hours: float) -> str:
    """Return `hours` without its unit, to two significant digits or to a whole number, and with at most 3 decimals."""
    if 0 < hours < 0.001:
        return "under 0.001"
    return f"{hours:,.0f}" if hours >= 10 else f"{round(hours, 3):.2g}"


def suggest_choice(value: object, choices: Iterable[object]) -> str:
    """Return a sentence that lists `choices`, after the one most similar to the invalid `value`, if any is."""
    names = [str(choice) for choice in choices]
    names_by_casefold = {name.casefold(): name for name in names}
    matches = get_close_matches(str(value).casefold(), names_by_casefold, n=1, cutoff=_MIN_SIMILARITY)
    suggestion = f"Did you mean '{names_by_casefold[matches[0]]}'? " if matches else ""
    return f"{suggestion}The choices are: {format_items(names)}."


def format_short_repr(instance: object) -> str:
    """A `__repr__` that shows the public scalar attributes of `instance`, and only the lengths of its collections."""
    parts = []
    for name, value in vars(instance).items():
        if name.startswith("_"):
            continue
        if isinstance(value, float):
            parts.append(f"{name}={value:.4g}")
        elif isinstance(value, str | Path):
            parts.append(f"{name}={_TEXT_REPR.repr(str(value))}")
        elif isinstance(value, int):
            parts.append(f"{name}={value}")
        elif isinstance(value, Sized):
            parts.append(f"{name}=[{len(value)}]")
    return f"<{type(instance).__name__} {' '.join(parts)}>"
