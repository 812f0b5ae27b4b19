"""The synthetic demo corpus that ships in the package."""

import csv
from collections import Counter
from itertools import pairwise
from statistics import mean

import pytest
import soundfile

from dyssweep.corpus.config import DEMO_MANIFEST

DEMO_DIRECTORY = DEMO_MANIFEST.parent
IMPAIRED_SEVERITIES = ("mild", "moderate", "severe", "profound")


@pytest.fixture(scope="module")
def rows():
    with DEMO_MANIFEST.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def list_demo_files():
    return [path for path in DEMO_DIRECTORY.rglob("*") if path.is_file()]


def get_audio_paths_by_text(rows, severity):
    return {row["text"]: DEMO_DIRECTORY / row["audio"] for row in rows if row["severity"] == severity}


def test_total_size_is_at_most_three_megabytes():
    assert sum(path.stat().st_size for path in list_demo_files()) <= 3_000_000


def test_manifest_lists_every_file_once(rows):
    assert list(rows[0]) == ["audio", "speaker", "text", "severity"]
    listed_paths = [DEMO_MANIFEST, *(DEMO_DIRECTORY / row["audio"] for row in rows)]
    assert sorted(listed_paths) == sorted(list_demo_files())


def test_recording_counts_by_speaker(rows):
    expected = {(f"synthetic-{severity}", severity): 60 for severity in IMPAIRED_SEVERITIES}
    expected["synthetic-control", "control"] = 20
    assert Counter((row["speaker"], row["severity"]) for row in rows) == expected


@pytest.mark.parametrize("severity", IMPAIRED_SEVERITIES)
def test_texts_are_distinct_sentences_and_words(rows, severity):
    texts = get_audio_paths_by_text(rows, severity)
    words = [text for text in texts if text.isalpha() and text.islower()]
    sentences = [text for text in texts if 4 <= len(text.split()) <= 7 and text[0].isupper() and text[-1] in ".?"]
    assert (len(sentences), len(words)) == (45, 15)


@pytest.mark.parametrize("severity", IMPAIRED_SEVERITIES)
def test_control_texts_are_a_proper_subset(rows, severity):
    assert get_audio_paths_by_text(rows, "control").keys() < get_audio_paths_by_text(rows, severity).keys()


def test_every_recording_is_short_audible_mono_at_16_khz(rows):
    for row in rows:
        samples, sample_rate = soundfile.read(DEMO_DIRECTORY / row["audio"])
        assert (sample_rate, samples.ndim) == (16_000, 1), row["audio"]
        assert 0.3 < len(samples) / sample_rate <= 6, row["audio"]
        assert samples.std() > 0.02, row["audio"]


def test_mean_duration_of_shared_texts_increases_with_severity(rows):
    shared_texts = get_audio_paths_by_text(rows, "control")
    mean_durations = []
    for severity in ("control", *IMPAIRED_SEVERITIES):
        paths = get_audio_paths_by_text(rows, severity)
        mean_durations.append(mean(soundfile.info(paths[text]).duration for text in shared_texts))
    assert all(shorter < longer for shorter, longer in pairwise(mean_durations)), mean_durations
