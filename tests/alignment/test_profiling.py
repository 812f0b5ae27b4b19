"""`align_corpus`, on the corpus of the `manifest_path` fixture."""

import pytest

from dyssweep import align_corpus
from dyssweep.errors import ConfigError, CorpusError, DyssweepError


@pytest.fixture(scope="module")
def sequential_profile(manifest_path):
    return align_corpus(manifest_path, workers=1)


@pytest.fixture(scope="module")
def speaker_profiles(sequential_profile):
    return {profile.speaker: profile for profile in sequential_profile.speakers}


def test_profile_recovers_a_known_tempo(speaker_profiles):
    slow = speaker_profiles["slow"]
    assert (slow.takes, slow.unpaired) == (8, 1)
    assert (slow.dropped_share, slow.missing_share) == (0, 0)
    assert slow.tempo_low < slow.tempo == pytest.approx(0.7, abs=0.02)
    assert slow.suggested_rates[-1] == pytest.approx(1 / 0.7, abs=0.06)


def test_profile_detects_pauses_and_a_substituted_word(speaker_profiles, pausing_speaker):
    profile = speaker_profiles[pausing_speaker]
    assert profile.dropped_share == pytest.approx(0.3, abs=0.08)
    assert profile.hardest_words[0] == "charlie"
    assert profile.cost > 2 * speaker_profiles["slow"].cost


def test_control_is_compared_with_the_other_controls(speaker_profiles):
    control = speaker_profiles["c1"]
    assert control.control
    assert control.tempo == pytest.approx(0.95**2, abs=0.02)
    assert control.suggested_rates == []


def test_speaker_with_no_common_text_has_no_metrics(speaker_profiles):
    assert speaker_profiles["unpaired"].takes == 0
    assert speaker_profiles["unpaired"].tempo is None


def test_parallel_profile_equals_sequential_profile(manifest_path, sequential_profile):
    progress_reports = []
    parallel_profile = align_corpus(manifest_path, workers=2, progress=lambda *report: progress_reports.append(report))
    for actual, expected in zip(parallel_profile.speakers, sequential_profile.speakers, strict=True):
        assert actual.model_dump() == {name: pytest.approx(value) for name, value in expected}
    counts = [(completed, total) for stage, completed, total in progress_reports if stage == "Aligning"]
    assert counts[0] == (0, 32)
    assert counts[-1] == (32, 32)


def test_controls_and_speakers_can_be_selected_by_name(manifest_path):
    [profile] = align_corpus(manifest_path, controls="SLOW", speakers=["c1"]).speakers
    assert (profile.speaker, profile.control) == ("c1", False)
    assert profile.tempo == pytest.approx(0.95 / 0.7, abs=0.04)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"controls": ["unpaired"]}, CorpusError, "Name controls who read the same prompts"),
        ({"controls": ["slo"]}, DyssweepError, "Did you mean 'slow'"),
        ({"workers": 0}, ConfigError, "`workers` is 0"),
    ],
)
def test_invalid_options_are_rejected(manifest_path, options, error_type, message):
    with pytest.raises(error_type, match=message):
        align_corpus(manifest_path, **options)
