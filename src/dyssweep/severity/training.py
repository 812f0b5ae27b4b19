"""Training one severity model on all the speakers of a corpus."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dyssweep.common.formatting import format_count
from dyssweep.common.progress import ProgressCallback, ignore_progress
from dyssweep.errors import CorpusError, format_parameter
from dyssweep.severity.config import (
    DEFAULT_ENCODER,
    DEFAULT_METHOD,
    DEFAULT_RECORDINGS_PER_SPEAKER,
    DEFAULT_STEP_COUNT,
    HIGH,
    LABELS_BY_CLASS,
    LOW,
    validate_range,
)
from dyssweep.severity.dataset import RatingSource, SeverityDataset, load_dataset
from dyssweep.severity.extractor import FeatureExtractor, resolve_encoder
from dyssweep.severity.labeling import (
    Labeler,
    RuleScore,
    assign_weak_labels,
    compute_coverage,
    compute_rule_accuracy,
    score_rules,
)
from dyssweep.severity.learner import Learner
from dyssweep.severity.model import Card, RuleSummary, check_model_directory, save_model
from dyssweep.severity.ratings import build_rating_scale
from dyssweep.severity.types import LabeledFeatures

_MAX_SEED = 999_999


def train(
    corpus: Path | str,
    *,
    to: Path | str,
    labels: RatingSource | None = None,
    method: str = DEFAULT_METHOD,
    low: Iterable[str] = (),
    high: Iterable[str] = (),
    weak_weight: float | None = None,
    steps: int = DEFAULT_STEP_COUNT,
    seed: int = 0,
    clips: int = DEFAULT_RECORDINGS_PER_SPEAKER,
    encoder: str = DEFAULT_ENCODER,
    language: str = "en",
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> Card:
    """Train a severity classifier on a corpus's rated speakers, and on its unrated speakers with weak labels.

    Args:
        corpus: The corpus's path, or "demo".
        to: A new or empty directory for the model.
        labels: Ratings that replace the corpus's: a table with the columns `speaker` and `severity`, or a mapping.
        method: "measures", "whisper", "published" or "published-two".
        low: Additional ratings that mean low severity.
        high: Additional ratings that mean high severity.
        weak_weight: The weight of the loss on weak labels, relative to trusted labels. The default depends on `method`.
        steps: The number of training steps of the published CNN.
        seed: The seed of the published CNN's training.
        clips: The maximum number of recordings to use from one speaker.
        encoder: The frozen Whisper that computes features: a model on the hub, or a directory.
        language: The language code of the texts.
        progress: Called as `progress(stage, completed, total)`.
        **settings: The other keys of a sweep file's `corpus` section.

    Returns:
        The saved model's metadata, including each labelling rule's coverage and accuracy.

    Raises:
        CorpusError: If either class has no rated speaker.
        OutputExistsError: If `to` exists and is not an empty directory.
    """
    learner = Learner.create(method, weak_weight, steps)
    scale = build_rating_scale(low, high)
    validate_range("seed", seed, 0, _MAX_SEED)
    output_directory = Path(to).expanduser()
    check_model_directory(output_directory)

    dataset = load_dataset(
        corpus, labels, recordings_per_speaker=clips, language=language, corpus_settings=settings, progress=progress
    )
    classes = dataset.resolve_classes(scale)
    trusted_classes = _select_trusted_speakers(classes, dataset.ratings_location)
    unrated_speakers = [speaker for speaker in dataset.recordings if speaker not in classes]
    recordings = {speaker: dataset.recordings[speaker] for speaker in [*trusted_classes, *unrated_speakers]}
    whisper = None if learner.is_published else resolve_encoder(encoder, language)
    extractor = FeatureExtractor(
        whisper, language, with_chunks=learner.is_published, control_recordings=dataset.list_control_recordings(classes)
    )
    features = extractor.extract_by_speaker(recordings, progress)

    progress("Training", 0, 1)
    trusted = [LabeledFeatures.from_class(features[speaker], severity) for speaker, severity in trusted_classes.items()]
    labeler = learner.fit_labeler(trusted)
    weak = [assign_weak_labels(labeler, features[speaker]) for speaker in unrated_speakers]
    classifier = learner.fit_classifier(trusted, weak, seed)

    card = Card(
        method=method,
        weak_weight=learner.weak_weight,
        seed=seed,
        language=language,
        whisper=whisper,
        scale=scale,
        prompts=_list_text_types(dataset, trusted_classes),
        trusted=trusted_classes,
        model_labelled=dict(zip(unrated_speakers, map(_get_majority_class, weak), strict=True)),
        sounds={speaker: [recording.sample_hash for recording in recordings[speaker]] for speaker in recordings},
        rules=_summarize_rules(labeler, _cross_validate_rules(learner, trusted), weak),
        notes=_build_notes(dataset, classes, learner, weak),
    )
    return save_model(output_directory, card, classifier)


def _select_trusted_speakers(classes: Mapping[str, str], ratings_location: str) -> dict[str, str]:
    """Return `classes` without the control speakers. Raises `CorpusError` unless both classes remain."""
    trusted_classes = {speaker: severity for speaker, severity in classes.items() if severity in LABELS_BY_CLASS}
    class_counts = Counter(trusted_classes.values())
    if not (class_counts[LOW] and class_counts[HIGH]):
        raise CorpusError(
            f"{ratings_location} rates {format_count(class_counts[LOW], 'speaker')} as low severity and "
            f"{class_counts[HIGH]} as high. Training needs at least one of each, and two are better. List them in a "
            f"table with the columns speaker and severity, and pass it as {format_parameter('labels')}."
        )
    return trusted_classes


def _list_text_types(dataset: SeverityDataset, speakers: Iterable[str]) -> list[str]:
    text_types = set()
    for speaker in speakers:
        for recording in dataset.recordings[speaker]:
            text_types.add("sentences" if recording.is_sentence else "words")
    return sorted(text_types)


def _get_majority_class(speaker: LabeledFeatures) -> str:
    """Return the class of most of the speaker's labelled recordings, or "" for a tie."""
    label_sum = speaker.labels.sum()
    if label_sum == 0:
        return ""
    return HIGH if label_sum > 0 else LOW


def _cross_validate_rules(learner: Learner, trusted: Sequence[LabeledFeatures]) -> list[dict[str, RuleScore]]:
    """Score the rules by leave-one-speaker-out cross-validation, skipping a speaker who is alone in their class."""
    speaker_scores = []
    for held_out in trusted:
        others = [speaker for speaker in trusted if speaker is not held_out]
        if {_get_majority_class(speaker) for speaker in others} == {LOW, HIGH}:
            labeler = learner.fit_labeler(others)
            speaker_scores.append(score_rules(labeler, held_out.features, _get_majority_class(held_out)))
    return speaker_scores


def _summarize_rules(
    labeler: Labeler, held_out_scores: Sequence[Mapping[str, RuleScore]], unrated: Sequence[LabeledFeatures]
) -> list[RuleSummary]:
    unrated_labels = [labeler.apply_rules(speaker.features) for speaker in unrated]
    summaries = []
    for rule_name, thresholds in labeler.describe_thresholds().items():
        coverages = [compute_coverage(labels[rule_name]) for labels in unrated_labels]
        rule_scores = [scores[rule_name] for scores in held_out_scores]
        summary = RuleSummary(
            rule=rule_name,
            coverage=float(np.mean(coverages)) if coverages else None,
            accuracy=compute_rule_accuracy(rule_scores),
            judged=sum(score.labeled_fraction > 0 for score in rule_scores),
            threshold=thresholds,
        )
        summaries.append(summary)
    return summaries


def _build_notes(
    dataset: SeverityDataset, classes: Mapping[str, str], learner: Learner, weak: Sequence[LabeledFeatures]
) -> list[str]:
    notes = [*dataset.notes, dataset.describe_classes(classes)]
    if not any(speaker.has_labels for speaker in weak):
        cause = "The rules abstained on every unrated speaker" if weak else "No speaker is unrated"
        notes.append(f"{cause}, so the model was trained on trusted labels only.")
    if not learner.is_published and not dataset.list_control_recordings(classes):
        notes.append("No speaker is rated 'control', so the alignment rule has no reference recordings.")
    return notes
