"""The dimensions of a model, from its config.json alone, for the estimates of memory and of operations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dyssweep.config.models import AdapterSettings

POSITIONS_PER_SECOND = 50
WINDOW_POSITIONS = 1500
CACHED_POSITIONS = 136
"""The number of positions in a recording's padding cache."""


@dataclass(frozen=True)
class ModelShape:
    """A Whisper, wav2vec2 or Conformer model. Its parameter counts take a feed-forward layer as four widths.

    Attributes:
        width: The size of each position's hidden state.
        encoder_layers: The number of encoder layers.
        decoder_layers: The number of decoder layers, or 0 for a CTC model.
        vocabulary_size: The number of output tokens.
        positions_per_second: The encoder's positions for each second of audio, after any subsampling.
        is_whisper: Whether the model is a Whisper.
        is_conformer: Whether the model is a Conformer.
    """

    width: int
    encoder_layers: int
    decoder_layers: int
    vocabulary_size: int
    positions_per_second: float
    is_whisper: bool
    is_conformer: bool

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Read the dimensions from the contents of a config.json."""
        is_whisper = config["model_type"] == "whisper"
        encoder = config.get("encoder_config", config)
        return cls(
            width=encoder["d_model" if is_whisper else "hidden_size"],
            encoder_layers=encoder["encoder_layers" if is_whisper else "num_hidden_layers"],
            decoder_layers=config.get("decoder_layers", 0),
            vocabulary_size=config["vocab_size"],
            positions_per_second=2 * POSITIONS_PER_SECOND / encoder.get("subsampling_factor", 2),
            is_whisper=is_whisper,
            is_conformer="encoder_config" in config,
        )

    @property
    def encoder_parameter_count(self) -> int:
        return (24 if self.is_conformer else 12) * self.encoder_layers * self.width**2

    @property
    def parameter_count(self) -> int:
        return (
            self.encoder_parameter_count + (16 * self.decoder_layers * self.width + self.vocabulary_size) * self.width
        )

    def count_trained_parameters(self, adapter: AdapterSettings) -> int:
        """Return the number of parameters that `adapter` trains."""
        if adapter.method == "full":
            return self.encoder_parameter_count
        encoder_layers = 0 if adapter.part == "decoder" else self.encoder_layers
        decoder_layers = 0 if adapter.part == "encoder" else self.decoder_layers
        width_count = 0  # the inputs and outputs of all adapted layers, in widths
        for target in adapter.targets:
            if target in ("fc1", "fc2"):
                width_count += 5 * (encoder_layers + decoder_layers)
            else:
                width_count += 2 * (encoder_layers + 2 * decoder_layers)
        return adapter.rank * width_count * self.width
