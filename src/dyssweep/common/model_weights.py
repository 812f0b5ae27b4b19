"""The files that hold a checkpoint's weights, and the names of the weights. This needs only the standard library."""

import json
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dyssweep.errors import ModelError


class WeightFormat(NamedTuple):
    """The names of a checkpoint's weight files: either `single_file`, or shards that `index_file` lists."""

    single_file: str
    index_file: str
    shard_pattern: str


SAFETENSORS = WeightFormat("model.safetensors", "model.safetensors.index.json", "model-*.safetensors")
PYTORCH = WeightFormat("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin")


def select_weight_format(file_names: Container[str]) -> WeightFormat:
    """Return the format that is loaded from a checkpoint with `file_names`. As in transformers, safetensors wins."""
    for weight_format in (SAFETENSORS, PYTORCH):
        if weight_format.single_file in file_names or weight_format.index_file in file_names:
            return weight_format
    return SAFETENSORS


def list_weight_files(directory: Path) -> list[Path]:
    """Return the files from which the weights of the complete checkpoint in `directory` are loaded."""
    file_names = {path.name for path in directory.iterdir()}
    weight_format = select_weight_format(file_names)
    if weight_format.single_file in file_names:
        return [directory / weight_format.single_file]
    index = json.loads((directory / weight_format.index_file).read_bytes())
    return [directory / name for name in sorted(set(index["weight_map"].values()))]


def qualify_whisper_weight_name(name: str) -> str:
    """Return `name` as `WhisperForConditionalGeneration` spells it. A `WhisperModel` omits the prefix."""
    return name if name.startswith(("model.", "proj_out.")) else f"model.{name}"


def validate_whisper_weight_names(model: object, config: Mapping[str, Any], names: Container[str]) -> None:
    """Raise a `ModelError` that names `model`, unless the qualified `names` include every weight of `config`."""
    modules = ["model.encoder.conv1", "model.encoder.conv2", "model.encoder.layer_norm", "model.decoder.layer_norm"]
    unbiased = ["model.encoder.embed_positions", "model.decoder.embed_positions", "model.decoder.embed_tokens"]
    if not config.get("tie_word_embeddings", True):
        unbiased.append("proj_out")
    for part, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        for index in range(config[f"{part}_layers"]):
            layer = f"model.{part}.layers.{index}"
            modules += [f"{layer}.{name}" for name in ("fc1", "fc2", "final_layer_norm")]
            for attention in attentions:
                modules += [f"{layer}.{attention}{name}" for name in ("_layer_norm", ".q_proj", ".v_proj", ".out_proj")]
                unbiased.append(f"{layer}.{attention}.k_proj")
    for name in [f"{module}.weight" for module in modules + unbiased] + [f"{module}.bias" for module in modules]:
        if name not in names:
            raise create_missing_weight_error(model, name)


def create_missing_weight_error(model: object, name: str) -> ModelError:
    """Return the error for a checkpoint that lacks the weight `name`. `model` is its directory or name on the hub."""
    return ModelError(f"The model in {model} has no weights for {name}. Save or download it again.")


def create_damaged_weights_error(directory: Path, cause: object) -> ModelError:
    """Return the error for a weight file in `directory` that cannot be read."""
    return ModelError(f"The weights in {directory} are damaged ({cause}). Save or download them again.")
