"""Loading a checkpoint's weights, as tensors or as a transformers model. Loading never executes code from a file."""

import json
import pickle
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from dyssweep.common.model_weights import create_damaged_weights_error, create_missing_weight_error
from dyssweep.engine.adapter import Adapter, Weights
from dyssweep.errors import ModelError


def load_weight_file(path: Path) -> Weights:
    """Return the tensors in a safetensors or PyTorch file, on the CPU, or raise `ModelError` if it is damaged."""
    with _translate_weight_errors(path.parent):
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        weights = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        if not (isinstance(weights, dict) and all(map(torch.is_tensor, weights.values()))):
            raise pickle.UnpicklingError
        return weights


def load_pretrained(model_class: Any, directory: Path, optional_suffixes: tuple[str, ...] = ()) -> Any:
    """Load a frozen fp32 model. Only weights whose names end in `optional_suffixes` may be missing."""
    with _translate_weight_errors(directory), _silence_transformers():
        model, report = model_class.from_pretrained(
            directory, dtype=torch.float32, local_files_only=True, weights_only=True, output_loading_info=True
        )
    for name in sorted(report["missing_keys"]):
        if not name.endswith(optional_suffixes):
            raise create_missing_weight_error(directory, name)
        torch.nn.init.zeros_(model.get_parameter(name))  # otherwise a merged model would differ at each export
    _restore_generation_config(model, directory)
    return model.eval().requires_grad_(False)


def merge_adapter(model: Any, adapter: Adapter) -> None:
    """Add `adapter` to the weights of `model`, in place."""
    from peft import PeftModel

    adapter.validate(model.state_dict())
    with tempfile.TemporaryDirectory() as directory:
        for name, content in adapter.to_files().items():
            Path(directory, name).write_bytes(content)
        PeftModel.from_pretrained(model, directory, torch_device="cpu").merge_and_unload()


def _restore_generation_config(model: Any, directory: Path) -> None:
    """transformers drops Whisper's own keys from a generation_config.json that sets `_from_model_config`."""
    path = directory / "generation_config.json"
    if model.can_generate() and path.exists():
        values = json.loads(path.read_bytes())
        if values.pop("_from_model_config", False):
            model.generation_config = type(model.generation_config).from_dict(values)


@contextmanager
def _translate_weight_errors(directory: Path) -> Iterator[None]:
    """Re-raise an error in reading a weight file as a `ModelError` that names `directory`."""
    try:
        yield
    except pickle.UnpicklingError:  # torch's message advises loading the file unsafely
        raise create_damaged_weights_error(directory, "a .bin file is not a plain dictionary of tensors") from None
    except PermissionError as error:
        raise ModelError(f"The weights in {directory} cannot be read ({error}). Change their permissions.") from None
    except (SafetensorError, EOFError, OSError, RuntimeError) as error:
        if "allocate memory" in str(error):  # neither torch's CPU allocator nor mmap raises `MemoryError`
            raise ModelError(f"The weights in {directory} do not fit in memory. Use a smaller model.") from None
        raise create_damaged_weights_error(directory, str(error).partition("\n")[0] or "a file is empty") from None


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Loading draws a progress bar, and advises training the model even for a weight that is never read."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
