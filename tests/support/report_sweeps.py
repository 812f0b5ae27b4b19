"""Fake sweeps with learning curves and with searches, for the report's tests."""

from support.fake_results import RECIPE, SEARCH_OVERRIDES, add_search, complete_search, write_fake_sweep

WARM_START_OVERRIDES = {"warm_start": {"train": RECIPE["train"]}}

# These names contain markup, so that tests can check escaping.
SEARCH_ARM = "<b>$tuned$"
SMALLEST_COLD_ARM = "<i>cold[enrolment=4]"


def write_curve_sweep(path):
    """Write a sweep of three speakers with two learning curves, and return its `SweepStore`.

    The curve `<i>cold` has a true WER of `1.2 / sqrt(recordings)`, and `warm[steps=9]` is flat. Each speaker has 64
    recordings of 15 seconds.
    """
    arms = {"baseline": (0.15, {})}
    for enrolment in (4, 16, 100):
        arms[f"<i>cold[enrolment={enrolment}]"] = (1.2 / min(enrolment, 64) ** 0.5, {"enrolment": enrolment})
    for enrolment in (4, 8, 16):
        arms[f"warm[steps=9 enrolment={enrolment}]"] = (0.3, WARM_START_OVERRIDES | {"enrolment": enrolment})
    arms["single-size"] = (0.3, {"model": "other", "enrolment": 4})
    return write_fake_sweep(path, arms, ["ann", "bob", "cy"], prompt_count=40)


def write_search_sweep(path):
    """Write a sweep in which bob's study is unfinished and ann's has a winner, and return its `SweepStore`."""
    overrides = SEARCH_OVERRIDES | {"adapter": "choice(...)", "warm_start": "choice(...)"}
    store = write_fake_sweep(path, {"baseline": (0.3, {}), SEARCH_ARM: (None, overrides)}, ["ann", "bob"])
    add_search(store, SEARCH_ARM, ["bob"], ["scored", "running"])
    study = add_search(store, SEARCH_ARM, ["ann"], ["scored", "failed", "stopped"] + ["scored"] * 6)
    complete_search(store, study.key)
    return store
