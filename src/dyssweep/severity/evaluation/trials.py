"""One trial of an evaluation: its specification, its execution on a Ray worker, and its stored result."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from dyssweep.severity.config import HIGH, LOW, SILENCE, SILENCE_CONTROL_METHOD, SPEECH
from dyssweep.severity.labeling import RuleScore, assign_weak_labels, score_rules
from dyssweep.severity.learner import Learner
from dyssweep.severity.types import DECISION_THRESHOLD, Classifier, LabeledFeatures, RecordingFeatures
from dyssweep.storage.trial_store import RESULT_FILE

MAX_FOLD_COUNT = 1000

SpeakerFeatures = Mapping[str, RecordingFeatures]
"""One speaker's features under each condition. A speaker without any silence lacks `BACKGROUND_CONDITIONS`."""


@dataclass(frozen=True)
class EvaluationTrial:
    """One method at one ratio, seed and fold. The field names and values are hashed into the trial's key.

    Attributes:
        learner: The method and its hyperparameters.
        ratio: The number of weakly labelled recordings per trusted recording. With 0, there are no weak labels.
        seed: The seed of the split.
        fold: The fold of the split.
        trusted: Each trusted speaker's class and recording count.
        weak: Each weakly labelled speaker's recording count. Their ratings, if any, are withheld.
        test: Each test speaker's class, which is used only for scoring.
    """

    learner: Learner
    ratio: int
    seed: int
    fold: int
    trusted: dict[str, tuple[str, int]]
    weak: dict[str, int]
    test: dict[str, str]

    @property
    def speakers(self) -> tuple[str, ...]:
        return *self.trusted, *self.weak, *self.test

    def __str__(self) -> str:
        return f"{self.learner.method} {format_ratio(self.ratio)} seed {self.seed} fold {self.fold}"


class SpeakerResult(BaseModel):
    """A trial's predictions for one test speaker.

    Attributes:
        severity: The speaker's true class.
        probabilities: The probability of high severity under each condition.
        clip_accuracy: The fraction of unmodified recordings that are classified correctly. None in the silence control.
        logits: The mean logit under each condition. It still ranks speakers if all are predicted to be in one class.
        rules: Each labelling rule's score on the speaker.
    """

    severity: str
    probabilities: dict[str, float]
    clip_accuracy: float | None
    logits: dict[str, float]
    rules: dict[str, RuleScore]

    @property
    def is_rated_high(self) -> bool:
        return self.severity == HIGH

    def is_predicted_high(self, condition: str = SPEECH) -> bool:
        return self.probabilities[condition] > DECISION_THRESHOLD

    def is_correct(self, condition: str = SPEECH) -> bool:
        return self.is_predicted_high(condition) == self.is_rated_high


class EvaluationTrialResult(BaseModel):
    """The contents of a trial's result file.

    Attributes:
        format: The version of the file format.
        seconds: The duration of the trial.
        trusted: The trusted speakers.
        weak: The weakly labelled speakers.
        speakers: The result for each test speaker.
    """

    format: Literal[1] = 1
    seconds: float
    trusted: list[str]
    weak: list[str]
    speakers: dict[str, SpeakerResult]


def format_ratio(ratio: int) -> str:
    """Return `ratio` as it appears in the `labels` column of results."""
    return f"1:{ratio}" if ratio else "trusted only"


def run_trial(trial: EvaluationTrial, features: Mapping[str, SpeakerFeatures]) -> dict[str, bytes]:
    """Train and test one classifier, and return the trial's files by name. `features` is keyed by speaker."""
    start_time = time.monotonic()
    if trial.learner.method == SILENCE_CONTROL_METHOD:
        speaker_results = _run_silence_control(trial, features)
    else:
        speaker_results = _run_method(trial, features)
    result = EvaluationTrialResult(
        seconds=time.monotonic() - start_time,
        trusted=list(trial.trusted),
        weak=list(trial.weak),
        speakers=speaker_results,
    )
    return {RESULT_FILE: result.model_dump_json().encode()}


def _run_method(trial: EvaluationTrial, features: Mapping[str, SpeakerFeatures]) -> dict[str, SpeakerResult]:
    trusted = [
        LabeledFeatures.from_class(features[speaker][SPEECH].select_first(recording_count), severity)
        for speaker, (severity, recording_count) in trial.trusted.items()
    ]
    labeler = trial.learner.fit_labeler(trusted)
    weak = [
        assign_weak_labels(labeler, features[speaker][SPEECH].select_first(recording_count))
        for speaker, recording_count in trial.weak.items()
    ]
    classifier = trial.learner.fit_classifier(trusted, weak, seed=trial.seed * MAX_FOLD_COUNT + trial.fold)
    results = {}
    for speaker, severity in trial.test.items():
        rule_scores = score_rules(labeler, features[speaker][SPEECH], severity)
        results[speaker] = _score_speaker(classifier, features[speaker], severity, rule_scores)
    return results


def _run_silence_control(trial: EvaluationTrial, features: Mapping[str, SpeakerFeatures]) -> dict[str, SpeakerResult]:
    """Train and test on silence alone. There are no results unless both classes have silence to train on."""
    silences = {speaker: conditions[SILENCE] for speaker, conditions in features.items() if SILENCE in conditions}
    classes = {speaker: severity for speaker, (severity, _) in trial.trusted.items() if speaker in silences}
    if set(classes.values()) != {LOW, HIGH}:
        return {}
    trusted = [LabeledFeatures.from_class(silences[speaker], severity) for speaker, severity in classes.items()]
    classifier = trial.learner.fit_classifier(trusted, weak=[], seed=0)
    return {
        speaker: _score_speaker(classifier, {SILENCE: silences[speaker]}, severity, rule_scores={})
        for speaker, severity in trial.test.items()
        if speaker in silences
    }


def _score_speaker(
    classifier: Classifier, speaker_features: SpeakerFeatures, severity: str, rule_scores: dict[str, RuleScore]
) -> SpeakerResult:
    predictions = {condition: classifier.predict(features) for condition, features in speaker_features.items()}
    recording_accuracy = None
    if SPEECH in predictions:
        is_predicted_high = predictions[SPEECH].recording_probabilities > DECISION_THRESHOLD
        recording_accuracy = float((is_predicted_high == (severity == HIGH)).mean())
    return SpeakerResult(
        severity=severity,
        probabilities={condition: prediction.probability for condition, prediction in predictions.items()},
        clip_accuracy=recording_accuracy,
        logits={condition: float(prediction.recording_logits.mean()) for condition, prediction in predictions.items()},
        rules=rule_scores,
    )
