"""Finding the model that `transcribe` or `evaluate` runs, with its decoding options, and loading it.

Torch is imported only on loading, so that invalid arguments are reported quickly.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self, get_args

from dyssweep.common.files import read_directory
from dyssweep.common.formatting import suggest_choice
from dyssweep.config.vocabulary import parse_vocabulary, read_vocabulary
from dyssweep.engine.decode_options import MAX_BEAMS, DecodeOptions, VocabularyMode
from dyssweep.engine.gpu.detection import list_gpus
from dyssweep.errors import ConfigError, DependencyError, DivergenceError, ModelError, format_parameter
from dyssweep.hub import Checkpoint, ModelInfo, load_model_info, load_model_json, validate_model_directory
from dyssweep.storage.integrity import find_adapter_damage
from dyssweep.storage.records import ADAPTER_CARD_FILE, AdapterMetadata, load_record

if TYPE_CHECKING:
    from dyssweep.engine.adapter import Adapter
    from dyssweep.engine.base import Recognizer, Transcript
    from dyssweep.engine.features import Samples
    from dyssweep.engine.pack import AdapterPack

VocabularySource = Path | str | Iterable[str]
"""A vocabulary file's path, or the entries themselves."""
CONVERTED_SETTINGS_DIRECTORY = "transformers"
"""The subdirectory of a CTranslate2 export that holds the original model's configuration and tokenizer."""
_ADAPTER_CONFIG_FILE = "adapter_config.json"


@dataclass(frozen=True)
class ModelSource:
    """A model that is not loaded yet.

    Attributes:
        name: The model's name on the hub, or the absolute path of its directory.
        language: The language that it transcribes.
        metadata: The contents of an export's dyssweep.json, or None for any other model.
    """

    name: str
    language: str
    metadata: AdapterMetadata | None = None

    @classmethod
    def find(cls, model: Path | str, language: str | None) -> Self:
        """Interpret `model` as an export, a model directory or a name on the hub, in that order.

        `language` defaults to the export's, or else to English.
        """
        directory = Path(model).expanduser()
        if (directory / ADAPTER_CARD_FILE).is_file() or (directory / _ADAPTER_CONFIG_FILE).is_file():
            source = cls.find_export(directory)
            if language not in (None, source.language):
                raise ConfigError(
                    f"{model} was trained for the language '{source.language}', not '{language}'. "
                    f"Omit {format_parameter('language')}."
                )
            return source
        if directory.is_dir():
            return cls(str(directory.resolve()), language or "en")
        if isinstance(model, Path) or model.startswith((".", "~", "/")):
            raise ModelError(f"{model} is not a directory. Give an export, a model directory or a name on the hub.")
        return cls(model, language or "en")

    @classmethod
    def find_export(cls, directory: Path) -> Self:
        """Return the export in `directory`, or raise `ModelError` if it is incomplete or damaged."""
        metadata_path = directory / ADAPTER_CARD_FILE
        if not metadata_path.is_file():
            raise ModelError(
                f"{directory} has no {ADAPTER_CARD_FILE}. Specify a directory that 'dyssweep export' wrote."
            )
        metadata = load_record(AdapterMetadata, metadata_path, "Export the adapter again.")
        source = cls(str(directory.resolve()), metadata.language, metadata)
        if source.is_adapter and (damage := find_adapter_damage(directory)):
            raise ModelError(f"{damage}. Export it again.")
        return source

    @property
    def is_adapter(self) -> bool:
        """Whether this is an export that is not merged into its base model."""
        return self.metadata is not None and not Path(self.name, "config.json").exists()

    @property
    def is_converted(self) -> bool:
        """Whether this is an export in CTranslate2's format."""
        return self.metadata is not None and Path(self.name, CONVERTED_SETTINGS_DIRECTORY).is_dir()

    def resolve_options(
        self, beams: int | None, vocabulary: VocabularySource | None, vocabulary_mode: VocabularyMode | None
    ) -> DecodeOptions:
        """Return the export's options, or else the defaults, with each argument that is not None in its place.

        Raises:
            ConfigError: If an argument is invalid.
            InputFileError: If the vocabulary is invalid.
        """
        options = self.metadata.decode_options if self.metadata else DecodeOptions()
        if beams is not None:
            if not isinstance(beams, int) or not 1 <= beams <= MAX_BEAMS:
                raise ConfigError(f"{format_parameter('beams')} must be from 1 to {MAX_BEAMS}, but it is {beams!r}.")
            options = replace(options, beams=beams)
        if isinstance(vocabulary, Path | str):
            options = replace(options, vocabulary=read_vocabulary(Path(vocabulary).expanduser()))
        elif vocabulary is not None:
            lines = list(vocabulary)
            options = replace(options, vocabulary=parse_vocabulary(lines, "The vocabulary") if lines else ())
        if self.is_converted:
            validate_conversion(options)
        if vocabulary_mode is None:
            return options
        parameter, modes = format_parameter("vocabulary_mode"), get_args(VocabularyMode)
        if vocabulary_mode not in modes:
            raise ConfigError(f"{parameter} cannot be '{vocabulary_mode}'. {suggest_choice(vocabulary_mode, modes)}")
        if not options.vocabulary:
            raise ConfigError(f"{parameter} has no effect without {format_parameter('vocabulary')}. Add one.")
        return replace(options, vocabulary_mode=vocabulary_mode)

    def load_info(self) -> ModelInfo:
        """Return the metadata of the model, or of an adapter's base model."""
        if self.is_converted:
            name = str(Path(self.name, CONVERTED_SETTINGS_DIRECTORY))
            return ModelInfo(Checkpoint(name, revision=""), load_model_json(name, "config.json"), [self.language])
        return load_model_info(str(self._fetch_directory()) if self.is_adapter else self.name)

    def load(self, device: str) -> "LoadedModel":
        """Load the model onto `device`, which is `auto` or a torch device's name."""
        from dyssweep.engine.pack import AdapterPack
        from dyssweep.engine.registry import load_recognizer

        device = _resolve_device(device)
        if self.is_converted:
            from dyssweep.engine.whisper.converted import ConvertedWhisper

            directory = Path(self.name)
            return LoadedModel(
                self, ConvertedWhisper(directory, directory / CONVERTED_SETTINGS_DIRECTORY, device), None
            )
        recognizer = load_recognizer(self._fetch_directory(), device)
        if not self.is_adapter:
            return LoadedModel(self, recognizer, None)
        adapter = parse_adapter(read_directory(Path(self.name)), location=self.name)
        return LoadedModel(self, recognizer, AdapterPack([adapter], recognizer.weights))

    def _fetch_directory(self) -> Path:
        """Return the directory of the complete model, or of an adapter's base model."""
        if self.metadata is None:
            return load_model_info(self.name).checkpoint.download()
        if not self.is_adapter:
            return validate_model_directory(Path(self.name))
        config_path = Path(self.name, _ADAPTER_CONFIG_FILE)
        base_name = str(json.loads(config_path.read_bytes()).get("base_model_name_or_path"))
        advice = f"Set base_model_name_or_path in {config_path} to its current path."
        return fetch_base_model(Checkpoint(base_name, self.metadata.revision), advice)


@dataclass(frozen=True)
class LoadedModel:
    """The model of `source`, in memory. Only an adapter has a `pack`."""

    source: ModelSource
    recognizer: "Recognizer"
    pack: "AdapterPack | None"

    def transcribe(self, audio: "Iterable[Samples]", options: DecodeOptions) -> "Iterator[Transcript]":
        """Yield each recording's transcript, reading `audio` lazily. Raises `DivergenceError` on NaN."""
        recordings = ((self.recognizer.extract_recording_features([samples])[0], 0) for samples in audio)
        for transcript in self.recognizer.transcribe(recordings, self.pack, self.source.language, options):
            if not transcript.is_finite:
                raise DivergenceError(f"The output of {self.source.name} is not finite. Export or download it again.")
            yield transcript


def validate_conversion(options: DecodeOptions) -> None:
    """Raise an error unless CTranslate2 is installed and can decode with `options`."""
    if options.vocabulary:
        raise ConfigError(
            "CTranslate2 cannot decode with a vocabulary. Use an arm without one, or an export in another format."
        )
    if find_spec("ctranslate2") is None:
        raise DependencyError(
            "This format needs CTranslate2. In dyssweep's directory, run: pip install '.[ctranslate2]'"
        )


def fetch_base_model(checkpoint: Checkpoint, advice: str) -> Path:
    """Return the directory of an adapter's base model, after downloading it if necessary.

    Raises:
        ModelError: If `checkpoint` is a local directory that has moved or changed. The message ends with `advice`.
    """
    if checkpoint.has_moved_or_changed():
        raise ModelError(f"The model that this adapter was trained on is no longer in {checkpoint.name}. {advice}")
    return checkpoint.download()


def parse_adapter(files: Mapping[str, bytes], location: str) -> "Adapter":
    """Return the adapter in `files`, or raise a `ModelError` that names `location`."""
    from safetensors import SafetensorError

    from dyssweep.engine.adapter import Adapter

    try:
        return Adapter.from_files(files)
    except (KeyError, ValueError, SafetensorError) as error:
        raise ModelError(f"The adapter in {location} is incomplete or damaged ({error}). Export it again.") from None


def _resolve_device(device: str) -> str:
    """Return the torch device for `device`, after checking that it computes. `auto` never hides an unusable GPU."""
    import torch

    from dyssweep.engine.gpu.device_check import check_device

    gpu_count = torch.cuda.device_count() or len(list_gpus())
    devices = ["auto", "cpu", *(["cuda"] if gpu_count else []), *(f"cuda:{index}" for index in range(gpu_count))]
    if device not in devices:
        raise ConfigError(
            f"{format_parameter('device')}: this machine has no '{device}'. {suggest_choice(device, devices)}"
        )
    if device == "auto":
        device = "cuda" if gpu_count else "cpu"
    if device != "cpu":
        check_device(device, f"set {format_parameter('device')} to cpu")
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)  # Triton launches its kernels on the current device
    return device
