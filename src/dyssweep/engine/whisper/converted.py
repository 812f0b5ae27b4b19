"""Whisper in CTranslate2's format, which faster-whisper runs: converting a model to it, and decoding with one."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from dyssweep.engine.base import DecodeRequest, Transcript
from dyssweep.engine.decode_options import DecodeOptions, compute_token_limit
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.whisper.model import Whisper
from dyssweep.engine.whisper.repetition import remove_loop
from dyssweep.engine.whisper.tokenizer import get_prefix
from dyssweep.errors import ModelError

_WINDOW_FRAMES = 3000


def convert_model(
    merged_directory: Path, output_directory: Path, settings_directory: Path, quantization: str | None
) -> None:
    """Convert a transformers Whisper model.

    Args:
        merged_directory: The model and its processor.
        output_directory: The directory to create.
        settings_directory: Receives the model's files other than its weights, since CTranslate2 keeps only a part of
            its configuration.
        quantization: CTranslate2's name for the type of the weights, or None to keep fp32.
    """
    from ctranslate2.converters import TransformersConverter

    converter = TransformersConverter(str(merged_directory), copy_files=["tokenizer.json", "preprocessor_config.json"])
    converter.convert(str(output_directory), quantization=quantization)
    shutil.copytree(merged_directory, settings_directory, ignore=shutil.ignore_patterns("*.safetensors*"))


class ConvertedWhisper(Whisper):
    """Decodes with a converted model on `device`. It cannot be trained, and takes no adapter and no vocabulary."""

    def __init__(self, model_directory: Path, settings_directory: Path, device: str) -> None:
        import ctranslate2

        self.directory = settings_directory
        self.config = json.loads((settings_directory / "config.json").read_bytes())
        self.generation_config = json.loads((settings_directory / "generation_config.json").read_bytes())
        self.device = torch.device("cpu")  # of the spectrograms
        device_type, _, index = device.partition(":")
        try:
            self._model = ctranslate2.models.Whisper(str(model_directory), device_type, device_index=int(index or 0))
        except RuntimeError as error:
            raise ModelError(f"CTranslate2 cannot load {model_directory} ({error}). Export it again.") from None

    def decode(
        self, requests: Iterable[DecodeRequest], pack: AdapterPack | None, language: str, options: DecodeOptions
    ) -> Iterator[Transcript]:
        from ctranslate2 import StorageView

        prefix = get_prefix(self.generation_config, language)
        max_tokens = self.config["max_target_positions"] - len(prefix)
        for request in requests:
            values = request.features.values[:, :_WINDOW_FRAMES]
            window = np.pad(values, ((0, 0), (0, _WINDOW_FRAMES - values.shape[1])), mode="edge")
            limit = min(compute_token_limit(request.features.seconds, options.tokens_per_second), max_tokens)
            features = StorageView.from_array(np.ascontiguousarray(window[None]))
            # CTranslate2 generates at most half of `max_length` tokens.
            [result] = self._model.generate(features, [prefix], beam_size=options.beams, max_length=2 * limit)
            tokens = result.sequences_ids[0]
            text, is_looped = self.tokenizer.decode(tokens), len(tokens) >= limit
            yield Transcript(remove_loop(text) if is_looped else text, is_looped)
