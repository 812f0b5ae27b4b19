"""Refusing a model that no worker could load, without downloading its weights."""

import logging
from pathlib import Path

from safetensors import SafetensorError, safe_open

from dyssweep.common import model_weights
from dyssweep.hub import PARAKEET_MODEL_TYPE, ModelInfo, validate_model_directory
from dyssweep.hub.client import HubRequestError

logger = logging.getLogger(__name__)


def validate_model_loads(model: ModelInfo) -> None:
    """Raise `ModelError` if a file of `model` is missing or damaged, or it lacks a Whisper weight or its CTC head.

    A model that is not on this machine is inspected on the hub. If the hub is unreachable the model is accepted, since
    the launch may have no trial to run, or its cluster may have a connection.
    """
    checkpoint = model.checkpoint
    directory = checkpoint.find_cached_directory()
    try:
        names = _read_weight_names(directory) if directory else checkpoint.fetch_weight_names()
    except HubRequestError as error:
        logger.info("Could not inspect %s on the hub: %s", checkpoint.name, error)
        return
    if names is None:
        return
    if model.family == "whisper":
        qualified_names = set(map(model_weights.qualify_whisper_weight_name, names))
        model_weights.validate_whisper_weight_names(checkpoint.name, model.config, qualified_names)
        return
    head_name = "ctc_head.weight" if model.config["model_type"] == PARAKEET_MODEL_TYPE else "lm_head.weight"
    if head_name not in names:
        raise model_weights.create_missing_weight_error(checkpoint.name, head_name)


def _read_weight_names(directory: Path) -> set[str]:
    """Validate the files in `directory`, and return the names of its weights. Only a .bin file needs torch."""
    names: set[str] = set()
    for path in model_weights.list_weight_files(validate_model_directory(directory)):
        if path.suffix != ".safetensors":
            from dyssweep.engine.pretrained import load_weight_file

            names.update(load_weight_file(path))
            continue
        try:
            with safe_open(path, "numpy") as file:
                names.update(file.keys())
        except SafetensorError as error:
            raise model_weights.create_damaged_weights_error(directory, error) from None
    return names
