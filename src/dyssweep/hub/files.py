"""The files that a checkpoint consists of, and validating them."""

import hashlib
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from dyssweep.common import model_json
from dyssweep.common.model_json import read_model_json, validate_model_json
from dyssweep.common.model_weights import WeightFormat, select_weight_format
from dyssweep.hub.client import create_missing_file_error, load_model_json
from dyssweep.hub.model_types import (
    CTC_MODEL_TYPES,
    PARAKEET_MODEL_TYPE,
    load_whisper_languages,
    validate_model_config,
)

_PROCESSOR_FILES = (
    "added_tokens.json",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)


def list_file_patterns(weight_format: WeightFormat) -> list[str]:
    """Return the patterns of the weight, configuration and tokenizer files of a checkpoint in `weight_format`."""
    return ["*.json", "merges.txt", weight_format.single_file, weight_format.shard_pattern]


def filter_model_files(file_names: Collection[str]) -> list[str]:
    """Return the weight, configuration and tokenizer files among `file_names`, sorted."""
    patterns = list_file_patterns(select_weight_format(file_names))
    return sorted(name for name in file_names if any(fnmatchcase(name, pattern) for pattern in patterns))


def list_model_files(directory: Path) -> list[Path]:
    """Return the weight, configuration and tokenizer files in `directory`, sorted."""
    return [directory / name for name in filter_model_files(list_file_names(directory))]


def list_file_names(directory: Path) -> set[str]:
    """Return the names of the files directly in `directory`, or none if it does not exist."""
    return {path.name for path in directory.glob("*") if path.is_file()}


def hash_model_directory(directory: Path) -> str:
    """Return the SHA-256 of the names and contents of the model files in `directory`, none of which may be missing."""
    require_model_files(str(directory.absolute()), list_file_names(directory))
    digest = hashlib.sha256()
    for path in list_model_files(directory):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def validate_model_directory(directory: Path) -> Path:
    """Return `directory`, or raise `ModelError` if a file of the model or its processor is missing or damaged."""
    validate_model_files(str(directory.absolute()), list_file_names(directory))
    for filename in _PROCESSOR_FILES:
        if (directory / filename).exists():
            read_model_json(directory / filename)
    return directory


def validate_model_files(name: str, file_names: Collection[str]) -> None:
    """Raise `ModelError` if the model `name`, which has `file_names`, lacks a file or a key that running it needs."""
    require_model_files(name, file_names)
    config = load_model_json(name, "config.json")
    validate_model_config(name, config)
    if config["model_type"] == "whisper" and "generation_config.json" in file_names:
        load_whisper_languages(name)
        for filename, keys in model_json.WHISPER_DECODER_KEYS.items():
            validate_model_json(name, filename, load_model_json(name, filename), keys)


def require_model_files(name: str, file_names: Collection[str]) -> None:
    """Raise `ModelError` if `find_missing_file` finds one."""
    missing_file = find_missing_file(name, file_names)
    if missing_file:
        raise create_missing_file_error(name, missing_file)


def find_missing_file(name: str, file_names: Collection[str]) -> str | None:
    """Return the first required file of the model `name` that is not in `file_names`, or None if it is complete."""
    weight_format = select_weight_format(file_names)
    weight_files = [weight_format.single_file]
    if weight_format.index_file in file_names:
        weight_files = list(load_model_json(name, weight_format.index_file)["weight_map"].values())
    # Each requirement is satisfied by any one of its files.
    requirements = [[filename] for filename in (*weight_files, "config.json")]
    model_type = load_model_json(name, "config.json").get("model_type") if "config.json" in file_names else None
    if model_type in CTC_MODEL_TYPES:
        tokenizer_file = "tokenizer.json" if model_type == PARAKEET_MODEL_TYPE else "vocab.json"
        requirements += [[tokenizer_file], ["preprocessor_config.json", "processor_config.json"]]
    elif model_type == "whisper":
        requirements += [["vocab.json", "tokenizer.json"], ["merges.txt", "tokenizer.json"]]
    for alternatives in requirements:
        if not any(filename in file_names for filename in alternatives):
            return alternatives[0]
    return None
