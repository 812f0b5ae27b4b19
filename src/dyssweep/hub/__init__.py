"""Model checkpoints on the Hugging Face hub or in a local directory, pinned to one revision.

`huggingface_hub` is imported on use, because it is slow to import and a local model does not need it.
"""

from dyssweep.hub.checkpoint import Checkpoint, resolve_checkpoint
from dyssweep.hub.client import fetch_model_file, load_model_json
from dyssweep.hub.files import hash_model_directory, list_model_files, validate_model_directory
from dyssweep.hub.info import ModelInfo, load_model_info
from dyssweep.hub.model_types import CTC_MODEL_TYPES, PARAKEET_MODEL_TYPE, WAVEFORM_MODEL_TYPES

__all__ = [
    "CTC_MODEL_TYPES",
    "PARAKEET_MODEL_TYPE",
    "WAVEFORM_MODEL_TYPES",
    "Checkpoint",
    "ModelInfo",
    "fetch_model_file",
    "hash_model_directory",
    "list_model_files",
    "load_model_info",
    "load_model_json",
    "resolve_checkpoint",
    "validate_model_directory",
]
