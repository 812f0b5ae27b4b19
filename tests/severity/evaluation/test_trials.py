"""Evaluation trials and the controls for confounds, on simulated features."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.severity_data import create_classes, simulate_speaker

from dyssweep.severity.config import BACKGROUND_CONDITIONS, HIGH, LOUDER, LOW, SILENCE
from dyssweep.severity.dataset import SeverityDataset
from dyssweep.severity.evaluation.confounds import build_gain_table, build_silence_table, summarize_silence_table
from dyssweep.severity.evaluation.experiment import SeverityExperiment
from dyssweep.severity.evaluation.metrics import ScoredTrial, group_results
from dyssweep.severity.evaluation.splits import create_splits
from dyssweep.severity.evaluation.trials import EvaluationTrialResult, run_trial
from dyssweep.severity.learner import Learner

CLASSES = create_classes(9, 9)
RECORDING_COUNT = 6


def create_trials(*methods, seed_count=1):
    """Return the trials of an evaluation of `methods` on the speakers in `CLASSES`, by key."""
    recording_counts = dict.fromkeys(CLASSES, RECORDING_COUNT)
    splits = create_splits(recording_counts, CLASSES, trusted_count=4, ratios=[2], seed_count=seed_count, fold_count=3)
    recordings = {speaker: [SimpleNamespace(digest=speaker, text="")] * RECORDING_COUNT for speaker in CLASSES}
    dataset = SeverityDataset(recordings, ratings=CLASSES, ratings_location="labels", notes=[])
    learners = [Learner.create(method, steps=1) for method in methods]
    return SeverityExperiment(dataset, CLASSES, learners, splits, whisper=None, language="en").trials


def simulate_features(*, is_confounded=False):
    """Return each speaker's features. If `is_confounded`, a speaker's background equals their impairment."""
    rng = np.random.default_rng(0)
    base_impairments = {LOW: 0, HIGH: 0.7}
    impairments = {speaker: rng.uniform(0, 0.3) + base_impairments[CLASSES[speaker]] for speaker in CLASSES}
    return {
        speaker: simulate_speaker(impairment, rng, RECORDING_COUNT, background=impairment if is_confounded else None)
        for speaker, impairment in impairments.items()
    }


def compute_result(trial, features):
    return EvaluationTrialResult.model_validate_json(run_trial(trial, features)["result.json"])


def run_linear_trials(features):
    trials = create_trials("measures", "whisper").values()
    return [ScoredTrial(trial, compute_result(trial, features)) for trial in trials]


def compute_silence_verdicts(features):
    return build_silence_table(run_linear_trials(features)).set_index("method")["verdict"].to_dict()


@pytest.mark.parametrize("method", ["measures", "whisper", "published", "room"])
def test_test_speakers_do_not_leak_into_training(method):
    """Changing other test speakers' features and classes must not change one test speaker's result."""
    trials = create_trials("measures", "whisper", "published").values()
    trial = [candidate for candidate in trials if candidate.learner.method == method][-1]
    *changed_speakers, unchanged_speaker = trial.test
    features = simulate_features()
    original_results = compute_result(trial, features).speakers

    test_classes = dict(trial.test)
    for speaker in changed_speakers:
        test_classes[speaker] = HIGH if CLASSES[speaker] == LOW else LOW
        features[speaker] = simulate_speaker(50, np.random.default_rng(1), background=50)
    results = compute_result(replace(trial, test=test_classes), features).speakers

    assert results[unchanged_speaker] == original_results[unchanged_speaker]
    assert results[changed_speakers[0]].logits != original_results[changed_speakers[0]].logits


def test_adding_seed_preserves_existing_trial_keys():
    assert create_trials("measures", seed_count=1).keys() < create_trials("measures", seed_count=2).keys()


def test_silence_control_flags_only_methods_that_use_confounded_background():
    verdicts = compute_silence_verdicts(simulate_features(is_confounded=True))
    assert verdicts["whisper"] == "learnt the room"
    assert verdicts["room"] == "learnt the room"
    assert verdicts["measures"] != "learnt the room"


def test_stand_in_condition_detects_confound_when_silence_is_uninformative():
    features = simulate_features(is_confounded=True)
    shared_silence = features["l0"][SILENCE]
    for speaker_features in features.values():
        speaker_features[SILENCE] = shared_silence
    verdicts = compute_silence_verdicts(features)
    assert verdicts["whisper"] == "learnt the room"
    assert verdicts["room"] == "no sign"


def test_silence_control_flags_nothing_when_background_is_independent_of_class():
    assert "learnt the room" not in compute_silence_verdicts(simulate_features()).values()


def test_summary_does_not_rule_out_confound_without_silence():
    features = simulate_features()
    for speaker_features in features.values():
        for condition in BACKGROUND_CONDITIONS:
            del speaker_features[condition]
    [sentence] = summarize_silence_table(build_silence_table(run_linear_trials(features)))
    assert "is not ruled out" in sentence


def test_gain_control_counts_changed_predictions():
    features = simulate_features()
    features["l0"][LOUDER] = features["h0"][LOUDER]
    row = build_gain_table(group_results(run_linear_trials(features))).iloc[0]
    assert row[["accuracy", "louder", "quieter", "changed"]].tolist() == pytest.approx([1, 17 / 18, 1, 1 / 18])
    assert row["verdict"] == "follows the gain"
