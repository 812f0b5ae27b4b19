"""Merging a stored adapter into its base model, and converting the result."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from dyssweep.exporting.model_source import CONVERTED_SETTINGS_DIRECTORY, parse_adapter
from dyssweep.storage.records import ADAPTER_CARD_FILE, AdapterMetadata


def write_merged_model(base_directory: Path, adapter_files: Mapping[str, bytes], output_directory: Path) -> None:
    """Merge an adapter into its base model, and write the model with its processor.

    Args:
        base_directory: The base model's directory.
        adapter_files: The adapter's files, by name.
        output_directory: The directory to create.
    """
    from dyssweep.engine.pretrained import merge_adapter
    from dyssweep.engine.registry import get_recognizer_class

    metadata = AdapterMetadata.model_validate_json(adapter_files[ADAPTER_CARD_FILE])
    adapter = parse_adapter(adapter_files, location="the sweep directory")
    recognizer_class = get_recognizer_class(base_directory)
    model = recognizer_class.load_pretrained(base_directory)
    merge_adapter(model, adapter)
    recognizer_class.save_pretrained(model, base_directory, output_directory, metadata.language)
    (output_directory / ADAPTER_CARD_FILE).write_bytes(adapter_files[ADAPTER_CARD_FILE])


def write_converted_model(
    base_directory: Path, adapter_files: Mapping[str, bytes], output_directory: Path, int8: bool
) -> None:
    """Write the merged model in CTranslate2's format. See `write_merged_model` for the other arguments."""
    from dyssweep.engine.whisper.converted import convert_model

    # The merged model is clinical data and may be large, so it stays beside the output.
    with TemporaryDirectory(prefix=".merged-", dir=output_directory.parent) as temporary_directory:
        merged_directory = Path(temporary_directory, "model")
        write_merged_model(base_directory, adapter_files, merged_directory)
        (merged_directory / ADAPTER_CARD_FILE).unlink()
        settings_directory = output_directory / CONVERTED_SETTINGS_DIRECTORY
        convert_model(merged_directory, output_directory, settings_directory, "int8" if int8 else None)
    (output_directory / ADAPTER_CARD_FILE).write_bytes(adapter_files[ADAPTER_CARD_FILE])
