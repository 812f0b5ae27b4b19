"""Predicting each speaker's severity class with a saved model."""

import json
import math
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyssweep.analysis.table.groups import MODEL_LABELLED
from dyssweep.audio.io import decode_mono
from dyssweep.common.progress import ProgressCallback, ignore_progress
from dyssweep.common.tables import format_csv
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import ConfigError, DyssweepError, ModelError
from dyssweep.severity.config import DEFAULT_RECORDINGS_PER_SPEAKER, HIGH, LOW
from dyssweep.severity.dataset import RatingSource, load_dataset
from dyssweep.severity.extractor import FeatureExtractor
from dyssweep.severity.model import CARD_FILE, Card, load_model
from dyssweep.severity.types import Prediction

_DISCLAIMER = "Predicted classes are model-labelled. They are a grouping for research, and not a diagnosis."


def predict(
    model: Path | str,
    corpus: Path | str,
    *,
    keep_rated: bool = False,
    labels: RatingSource | None = None,
    clips: int = DEFAULT_RECORDINGS_PER_SPEAKER,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> pd.DataFrame:
    """Classify each speaker of a corpus as low or high severity.

    Args:
        model: A directory that `train` wrote.
        corpus: The corpus's path, or "demo".
        keep_rated: Whether a rated speaker receives the class of their rating instead of a prediction.
        labels: Ratings that replace the corpus's: a table with the columns `speaker` and `severity`, or a mapping.
        clips: The maximum number of recordings to use from one speaker.
        progress: Called as `progress(stage, completed, total)`.
        **settings: The other keys of a sweep file's `corpus` section.

    Returns:
        One row for each speaker, with the columns `speaker`, `severity`, `probability` (of the class in `severity`),
        `source`, `clips`, `rating` and `trained_as`. `attrs["notes"]` describes what was excluded.

    Raises:
        ModelError: If the model or its Whisper checkpoint is missing or damaged.
    """
    model_directory = Path(model).expanduser()
    card, classifier = load_model(model_directory)
    _validate_local_whisper(model_directory, card)

    notes = []
    if len(card.prompts) == 1:  # words and sentences differ in speaking rate and in Whisper's confidence
        [text_type] = card.prompts
        requested_type = settings.setdefault("only", text_type)
        if requested_type != text_type:
            raise ConfigError(f"{model_directory} was trained on {text_type} only. Train a model on {requested_type}.")
        notes.append(f"The model was trained on {text_type} only, so other texts are excluded.")
    try:
        dataset = load_dataset(
            corpus,
            labels,
            recordings_per_speaker=clips,
            language=card.language,
            corpus_settings=settings,
            progress=progress,
        )
    except DyssweepError as error:
        error.args = (" ".join([str(error), *notes]),)  # the filter on text type may be the cause
        raise

    rated_classes = dataset.resolve_classes(card.scale) if keep_rated else {}
    roles_by_hash = _index_training_roles(card)
    extractor = FeatureExtractor(card.whisper, card.language, with_chunks=card.whisper is None)
    rows = []
    for speaker, features in extractor.extract_by_speaker(dataset.recordings, progress).items():
        if speaker in rated_classes:
            class_columns = {"severity": rated_classes[speaker], "probability": math.nan, "source": "rated"}
        else:
            class_columns = _build_class_columns(classifier.predict(features))
        rows.append(
            {
                "speaker": speaker,
                **class_columns,
                "clips": len(features),
                "rating": dataset.ratings.get(speaker, ""),
                "trained_as": _find_training_role(dataset.recordings[speaker], roles_by_hash),
            }
        )
    table = pd.DataFrame(rows)
    table.attrs["notes"] = [*notes, *dataset.notes, _DISCLAIMER]
    return table


def format_table_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with empty cells for missing values and with spreadsheet formulas escaped."""
    cells = table.astype(object).where(table.notna(), None)
    return format_csv(list(table.columns), cells.to_numpy().tolist())


def convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table` as JSON-compatible dictionaries, with None for missing values."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def _build_class_columns(prediction: Prediction) -> dict[str, object]:
    if prediction.is_high:
        return {"severity": HIGH, "probability": prediction.probability, "source": MODEL_LABELLED}
    return {"severity": LOW, "probability": 1 - prediction.probability, "source": MODEL_LABELLED}


def _index_training_roles(card: Card) -> dict[str, str]:
    """Return "trusted", "weak" or "" (the rules abstained) for the sample hash of each training recording."""
    roles_by_hash: dict[str, str] = {}
    for speaker, sample_hashes in card.sounds.items():
        if speaker in card.trusted:
            role = "trusted"
        elif card.model_labelled.get(speaker):
            role = "weak"
        else:
            role = ""
        roles_by_hash.update(dict.fromkeys(sample_hashes, role))
    return roles_by_hash


def _find_training_role(recordings: Iterable[Recording], roles_by_hash: Mapping[str, str]) -> str:
    has_checksums = "-" in next(iter(roles_by_hash), "")
    for recording in recordings:
        sample_hash = _compute_checksum(recording) if has_checksums else recording.sample_hash
        if sample_hash in roles_by_hash:
            return roles_by_hash[sample_hash]
    return ""


def _compute_checksum(recording: Recording) -> str:
    """Return the sample count and CRC-32 that older cards hold instead of `Recording.sample_hash`."""
    samples = np.ascontiguousarray(decode_mono(recording.read_bytes(), recording.source).samples)
    return f"{len(samples)}-{zlib.crc32(samples.data):x}"


def _validate_local_whisper(model_directory: Path, card: Card) -> None:
    """Raise `ModelError` if the model's Whisper is a local directory that has moved or changed."""
    if card.whisper and card.whisper.has_moved_or_changed():
        raise ModelError(
            f"The Whisper checkpoint that {model_directory} was trained with is no longer in {card.whisper.name}. "
            f"Set whisper.name in {model_directory / CARD_FILE} to its current path."
        )
