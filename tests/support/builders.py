"""Small corpora and sweep files, built from the synthetic demo corpus."""

import csv
import shutil
from types import SimpleNamespace

import yaml

from dyssweep.corpus.config import DEMO_MANIFEST

TINY_MODEL = "openai/whisper-tiny"
DEMO_VOICE_BY_SPEAKER = {"ann": "synthetic-moderate", "0007": "synthetic-severe"}


def load_demo_utterances(speaker, count):
    """Return the first `count` manifest rows of a demo speaker, with the columns and `path` as attributes."""
    with DEMO_MANIFEST.open() as file:
        rows = [row for row in csv.DictReader(file) if row["speaker"] == speaker]
    return [SimpleNamespace(path=DEMO_MANIFEST.parent / row["audio"], **row) for row in rows[:count]]


def write_corpus(directory, recording_count=6):
    """Write a corpus of two speakers with `recording_count` recordings each, and return its manifest's path."""
    rows = [("audio", "speaker", "text", "severity")]
    for speaker, voice in DEMO_VOICE_BY_SPEAKER.items():
        (directory / speaker).mkdir(parents=True)
        for utterance in load_demo_utterances(voice, recording_count):
            shutil.copy(utterance.path, directory / speaker)
            rows.append((f"{speaker}/{utterance.path.name}", speaker, utterance.text, utterance.severity))
    manifest_path = directory / "manifest.csv"
    with manifest_path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return manifest_path


def write_sweep(directory, **overrides):
    """Write a sweep file, and its corpus unless `directory` has one, and return the sweep file's path.

    By default, each of two speakers has a zero-shot trial and two arms. `overrides` replace top-level keys.
    """
    if not (directory / "corpus").exists():
        write_corpus(directory / "corpus")
    settings = {
        "name": "small",
        "corpus": {"kind": "manifest", "path": "corpus/manifest.csv"},
        "seeds": [0],
        "split": {"folds": 3},
        "model": TINY_MODEL,
        "train": {"steps": 4, "batch_size": 2, "learning_rate": 0.003},
        "resources": {"gpus": 0, "max_concurrent": 2},
        "arms": {"baseline": {}, "varied": {"augment": [{"tempo": {"rates": [0.9]}}, {"specaugment": {}}]}},
    }
    path = directory / "sweep.yaml"
    path.write_text(yaml.safe_dump(settings | overrides, sort_keys=False))
    return path


def replace_in_file(path, old, new):
    """Replace the first occurrence of `old`, which must exist."""
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
