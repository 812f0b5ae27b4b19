"""Loading and planning sweeps in tests."""

from contextlib import contextmanager
from unittest.mock import patch

import dyssweep
from dyssweep.audio.io import decode_mono
from dyssweep.config.loader import load_sweep

DEMO_CORPUS = "corpus: {kind: demo}\n"


def load_sweep_text(directory, text, *overrides):
    """Write `text` to study.yaml in `directory`, and load it."""
    path = directory / "study.yaml"
    path.write_text(text)
    return load_sweep(path, overrides)


def load_arm(directory, arm_text, top_level_text=""):
    """Load a sweep that has a baseline and the arm `a`, and return that arm."""
    text = f"{DEMO_CORPUS}{top_level_text}\narms:\n  baseline: {{}}\n  a: {arm_text}\n"
    return load_sweep_text(directory, text).arms[1]


def plan_sweep(sweep_file, *overrides):
    """Plan `sweep_file`, with the sweep directory `out` beside it."""
    return dyssweep.plan(sweep_file, out=sweep_file.parent / "out", overrides=overrides)


def get_trial_spec(plan, arm, speaker="ann"):
    """Return the first trial of `arm` for `speaker`."""
    record = next(trial for trial in plan.manifest.trials if (trial.speaker, trial.arm) == (speaker, arm))
    return plan.trials[record.key]


@contextmanager
def use_fast_io():
    """Skip `fsync` and decode each distinct audio file once. These dominate the time of a plan and a fake launch."""
    decoded_by_content = {}

    def decode_once(content, name):
        if content not in decoded_by_content:
            decoded_by_content[content] = decode_mono(content, name)
        return decoded_by_content[content]

    with patch("os.fsync", lambda descriptor: None), patch("dyssweep.corpus.recordings.decode_mono", decode_once):
        yield
