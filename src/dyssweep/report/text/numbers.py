"""Formatting numbers and lists for tables and sentences."""

from collections.abc import Sequence

from dyssweep.common.formatting import format_count

NOT_AVAILABLE = "n/a"
_MIN_PRINTED_P_VALUE = 0.001
_MAX_QUOTED_ITEMS = 6


def format_points(fraction: float | None, sign: str = "") -> str:
    """Format a fraction in percentage points, to one decimal.

    Args:
        fraction: The value, or None if it is missing.
        sign: The sign option of a format specification: "+" prints the sign of positive values too.
    """
    if fraction is None:
        return NOT_AVAILABLE
    return f"{100 * fraction:{sign}.1f}"


def format_interval(low: float | None, high: float | None, sign: str = "") -> str:
    """Format an interval of fractions as `LOW to HIGH`, with each limit formatted by `format_points`."""
    if low is None or high is None:
        return NOT_AVAILABLE
    return f"{format_points(low, sign)} to {format_points(high, sign)}"


def format_minutes(minutes: float | None) -> str:
    """Format a duration with at least two significant digits, as in `0.25`, `2.5` and `25`."""
    if minutes is None:
        return NOT_AVAILABLE
    if 0 < minutes < 1:
        return f"{minutes:.2f}"
    if minutes < 10:
        return f"{minutes:.1f}"
    return f"{minutes:.0f}"


def format_p_value(p_value: float) -> str:
    """Format a p-value to three decimals, or as `<0.001`."""
    if p_value < _MIN_PRINTED_P_VALUE:
        return f"<{_MIN_PRINTED_P_VALUE}"
    return f"{p_value:.3f}"


def format_count_range(counts: Sequence[int], noun: str) -> str:
    """Format the range of `counts`, as in `2 to 3 seeds`, or as `3 seeds` if they are all equal."""
    maximum = format_count(max(counts), noun)
    if min(counts) == max(counts):
        return maximum
    return f"{min(counts):,} to {maximum}"


def format_list(items: Sequence[str], max_items: int | None = 4) -> str:
    """Join items as in `a, b and c`.

    Args:
        items: At least one item.
        max_items: A longer list is truncated, as in `a, b, c and 7 more`. None disables truncation.
    """
    if max_items is not None and len(items) > max_items:
        listed_count = max_items - 1
        items = [*items[:listed_count], f"{len(items) - listed_count} more"]
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"


def format_quoted_list(names: Sequence[str]) -> str:
    """Join names as in `'a', 'b' and 'c'`, truncated to `_MAX_QUOTED_ITEMS`."""
    return format_list([f"'{name}'" for name in names], _MAX_QUOTED_ITEMS)
