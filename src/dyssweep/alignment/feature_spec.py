"""The validated, picklable feature options. The command line imports this module, so it avoids slow imports."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from dyssweep.common.formatting import suggest_choice
from dyssweep.errors import ConfigError, ModelError, format_parameter

if TYPE_CHECKING:
    from dyssweep.alignment.features import FrameExtractor

FeatureKind = Literal["mfcc", "whisper", "encodec"]

_DEFAULT_MODELS = {"whisper": "openai/whisper-tiny", "encodec": "facebook/encodec_24khz"}
_DEFAULT_DEPTH_FRACTION = 0.75  # of Whisper's encoder layers


@dataclass(frozen=True)
class FeatureSpec:
    """Everything that a process needs to load a `FrameExtractor`.

    Attributes:
        kind: The kind of features.
        name: Their description in output, such as "layer 3 of whisper-tiny".
        model_directory: The downloaded model. MFCCs do not use it.
        layer: The Whisper encoder layer, from 1. Other kinds do not use it.
    """

    kind: FeatureKind = "mfcc"
    name: str = "MFCC"
    model_directory: Path = Path()
    layer: int = 0

    def load_extractor(self) -> "FrameExtractor":
        """Return a new extractor. Only the neural kinds import torch."""
        if self.kind == "mfcc":
            from dyssweep.alignment.features import MfccExtractor

            return MfccExtractor()
        from dyssweep.alignment.encoders import EncodecExtractor, WhisperLayerExtractor

        if self.kind == "whisper":
            return WhisperLayerExtractor(self.model_directory, self.layer)
        return EncodecExtractor(self.model_directory)


def resolve_feature_spec(kind: FeatureKind, model: Path | str | None = None, layer: int | None = None) -> FeatureSpec:
    """Validate the feature options, apply their defaults, and download the model if there is one.

    Args:
        kind: The kind of features.
        model: A hub name or a directory, for `whisper` and `encodec`.
        layer: The encoder layer, from 1, for `whisper`.

    Raises:
        ConfigError: If `kind` is unknown, or `model` or `layer` does not apply to it.
        ModelError: If `model` is of another type, or has no such layer.
    """
    kinds = get_args(FeatureKind)
    if kind not in kinds:
        raise ConfigError(f"There are no features {kind!r}. {suggest_choice(kind, kinds)}")
    if layer is not None and kind != "whisper":
        raise ConfigError(f"{format_parameter('layer')} requires {format_parameter('features')} to be whisper.")
    if kind != "mfcc":
        return _resolve_encoder_spec(kind, Path(model or _DEFAULT_MODELS[kind]).expanduser(), layer)
    if model:
        raise ConfigError(
            f"{format_parameter('model')} requires {format_parameter('features')} to be whisper or encodec."
        )
    return FeatureSpec()


def _resolve_encoder_spec(kind: FeatureKind, model: Path, layer: int | None) -> FeatureSpec:
    from dyssweep.hub import resolve_checkpoint

    checkpoint, config = resolve_checkpoint(str(model.absolute() if model.is_dir() else model))
    model_type = config.get("model_type")
    if model_type != kind:
        raise ModelError(f"{model} has the type {model_type}. Give a model like {_DEFAULT_MODELS[kind]}.")
    if kind == "encodec":
        return FeatureSpec(kind, f"the latents of {model.name}", checkpoint.download())
    layer_count = config["encoder_layers"]
    if layer is None:
        layer = round(_DEFAULT_DEPTH_FRACTION * layer_count)
    if not 1 <= layer <= layer_count:
        raise ModelError(f"The encoder of {model} has no layer {layer}. Choose from 1 to {layer_count}.")
    return FeatureSpec(kind, f"layer {layer} of {model.name}", checkpoint.download(), layer)
