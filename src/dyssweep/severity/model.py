"""Saving and loading a trained model. It is stored as JSON and safetensors, so loading it executes no code."""

from pathlib import Path
from typing import Literal

import safetensors.numpy
from pydantic import BaseModel

from dyssweep.common.files import check_output_path, is_empty_directory, write_directory
from dyssweep.common.formatting import format_short_repr
from dyssweep.common.hashing import hash_bytes
from dyssweep.errors import ModelError
from dyssweep.hub import Checkpoint
from dyssweep.severity.config import ALGORITHM_VERSION, MethodName
from dyssweep.severity.learner import restore_classifier
from dyssweep.severity.types import Classifier
from dyssweep.storage.records import load_record

CARD_FILE = "severity.json"
WEIGHTS_FILE = "weights.safetensors"
_MAX_FILE_MEGABYTES = 100
_DAMAGED_MODEL_ADVICE = "Copy the entire directory again, or retrain the model."


class RuleSummary(BaseModel):
    """The performance of one labelling rule.

    Attributes:
        rule: The rule's name.
        coverage: The mean fraction of an unrated speaker's recordings that the rule labels. None without such speakers.
        accuracy: The leave-one-speaker-out accuracy on the trusted speakers. None if the rule always abstained.
        judged: The number of held-out trusted speakers on whom the rule did not abstain.
        threshold: A description of the rule's thresholds.
    """

    rule: str
    coverage: float | None
    accuracy: float | None
    judged: int
    threshold: str


class Card(BaseModel):
    """The metadata of a trained model, as stored in `severity.json`.

    Attributes:
        format: The version of the file format.
        epoch: The `ALGORITHM_VERSION` of the code that trained the model.
        method: The classification method.
        weak_weight: The weight of the loss on weak labels, relative to the loss on trusted labels.
        seed: The seed of the CNN's training.
        language: The language of the texts.
        whisper: The frozen Whisper that computes the features. None for the published methods.
        scale: The class of each normalised rating.
        prompts: The types of text that the trusted speakers read: "words", "sentences" or both.
        trusted: Each trusted speaker's class.
        model_labelled: The majority weak label of each unrated speaker, or "" if the rules abstained.
        sounds: The sample hashes of each training speaker's recordings. They identify the speaker at prediction time,
            because two corpora may use one name for different people.
        rules: The performance of each labelling rule.
        notes: Sentences on the training data.
        weights: The SHA-256 digest of the weights file.
    """

    format: Literal[1] = 1
    epoch: int = ALGORITHM_VERSION
    method: MethodName
    weak_weight: float
    seed: int
    language: str
    whisper: Checkpoint | None
    scale: dict[str, str]
    prompts: list[str]
    trusted: dict[str, str]
    model_labelled: dict[str, str]
    sounds: dict[str, list[str]]
    rules: list[RuleSummary]
    notes: list[str]
    weights: str = ""

    __repr__ = format_short_repr


def check_model_directory(directory: Path) -> None:
    """Raise `OutputExistsError` unless `directory` is absent or empty."""
    check_output_path(directory, is_empty_directory, "to")


def save_model(directory: Path, card: Card, classifier: Classifier) -> Card:
    """Write a model to the new or empty `directory` atomically, and return `card` with the digest of the weights."""
    weights_content = safetensors.numpy.save(classifier.weights)
    card = card.model_copy(update={"weights": hash_bytes(weights_content)})
    files = {CARD_FILE: card.model_dump_json(indent=1).encode(), WEIGHTS_FILE: weights_content}
    check_model_directory(directory)
    write_directory(directory.resolve(), files)
    return card


def load_model(directory: Path) -> tuple[Card, Classifier]:
    """Load a model that `save_model` wrote to `directory`.

    Raises:
        ModelError: If a file is missing or too large, the weights are damaged, or the model is out of date.
        StorageError: If the card is damaged or has a newer format.
    """
    for name in (CARD_FILE, WEIGHTS_FILE):
        path = directory / name
        if not path.is_file():
            raise ModelError(f"{directory} has no {name}. Specify a directory that 'dyssweep severity train' wrote.")
        if path.stat().st_size > _MAX_FILE_MEGABYTES * 1_000_000:
            raise ModelError(f"{path} is over the limit of {_MAX_FILE_MEGABYTES} MB. {_DAMAGED_MODEL_ADVICE}")
    card = load_record(Card, directory / CARD_FILE, _DAMAGED_MODEL_ADVICE)
    if card.epoch != ALGORITHM_VERSION:
        raise ModelError(f"{directory} is from a version of dyssweep that computed different features. Retrain it.")
    weights_path = directory / WEIGHTS_FILE
    weights_content = weights_path.read_bytes()
    if hash_bytes(weights_content) != card.weights:
        raise ModelError(f"{weights_path} is damaged, or belongs to another model. {_DAMAGED_MODEL_ADVICE}")
    return card, restore_classifier(card.method, safetensors.numpy.load(weights_content))
