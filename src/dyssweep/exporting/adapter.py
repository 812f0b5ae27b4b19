"""Selecting the trial to export from a sweep, and writing the export directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from dyssweep.common.files import atomic_write, check_output_path, is_empty_directory, write_directory
from dyssweep.common.formatting import format_count, suggest_choice
from dyssweep.errors import ConfigError, DamagedFileError, StorageError, format_parameter
from dyssweep.exporting.inference import write_converted_model, write_merged_model
from dyssweep.exporting.model_source import fetch_base_model, validate_conversion
from dyssweep.hub import Checkpoint
from dyssweep.storage.records import (
    ADAPTER_CARD_FILE,
    AdapterMetadata,
    ExportLayout,
    SweepManifest,
    TrialRecord,
    load_record,
)
from dyssweep.storage.sweep_store import SweepStore

_MODEL_CARD_FILE = "README.md"


@dataclass(frozen=True)
class ExportSource:
    """A completed trial of a sweep, selected for export.

    Attributes:
        store: The sweep directory.
        manifest: The sweep's manifest.
        trial: The trial whose adapter is exported, or whose recipe and seed are used for retraining.
        checkpoint: The base model, at the revision that the trial used.
        metadata: The metadata of the trial's adapter.
    """

    store: SweepStore
    manifest: SweepManifest
    trial: TrialRecord
    checkpoint: Checkpoint
    metadata: AdapterMetadata

    @classmethod
    def select(
        cls, store: SweepStore, speaker: str, arm: str, seed: int | None, fold: int | None, retrain: bool
    ) -> Self:
        """Select one trained trial of `speaker` and `arm` from `store`.

        Args:
            store: The sweep directory.
            speaker: The speaker's name.
            arm: The arm's name.
            seed: The trial's seed. It may be None if there is only one, or with `retrain` to use the first.
            fold: The trial's fold. It may be None if there is only one, and must be None with `retrain`.
            retrain: Whether the recipe will be retrained, which requires all of the arm's results for `speaker`.

        Raises:
            ConfigError: If the arguments match no trial, or several.
            StorageError: If a required trial has no result, or is damaged.
        """
        manifest = store.load_manifest()
        trials = [trial for trial in manifest.trials if trial.seed is not None]  # zero-shot trials have no adapter
        if not trials:
            raise ConfigError(f"{store.path} has no adapter, because every arm has train.steps: 0.")
        trials = _filter_trials(trials, "speaker", speaker, store)
        trials = _filter_trials(trials, "arm", arm, store)
        if retrain:
            trial = _select_retraining_trial(trials, seed, fold, store)
        else:
            trial = _select_completed_trial(trials, seed, fold, store)
        metadata_path = store.get_adapter_directory(trial.key) / ADAPTER_CARD_FILE
        metadata = load_record(AdapterMetadata, metadata_path, "Delete the trial's directory, and launch again.")
        checkpoint = Checkpoint(manifest.get_recipe(arm, speaker)["model"], metadata.revision)
        return cls(store, manifest, trial, checkpoint, metadata)

    def fetch_base_model(self) -> Path:
        """Return the base model's directory, after downloading it if necessary."""
        return fetch_base_model(self.checkpoint, advice="Restore it, or launch the sweep again with its new path.")

    def read_adapter_files(self) -> dict[str, bytes]:
        """Return the files of the trial's adapter, by name."""
        return self.store.read_adapter_files(self.trial.key)


def prepare_output_directory(output_directory: Path) -> None:
    """Check that an export can be written to `output_directory`, and create its parent.

    Raises:
        OutputExistsError: If it exists and is not an empty directory.
        ConfigError: If it is the working directory, which the atomic write would replace.
    """
    check_output_path(output_directory, is_empty_directory, "to")
    if output_directory.exists() and output_directory.samefile("."):
        raise ConfigError(f"{format_parameter('to')} is the working directory. Specify a directory inside it.")
    output_directory.parent.mkdir(parents=True, exist_ok=True)


def select_layout(source: ExportSource, format: str, merge: bool, int8: bool) -> ExportLayout:
    """Return the layout that the arguments of `export` select, or raise an error if `source` cannot have it."""
    if format not in ("transformers", "ctranslate2"):
        raise ConfigError(f"{format_parameter('format')} must be transformers or ctranslate2, but it is {format!r}.")
    if format == "transformers":
        if int8:
            raise ConfigError(f"{format_parameter('int8')} needs {format_parameter('format')} to be ctranslate2.")
        return "merged" if merge else "adapter"
    if source.manifest.families.get(source.checkpoint.name) == "ctc":
        raise ConfigError(f"Only Whisper converts to CTranslate2's format, and {source.trial.arm} has a CTC model.")
    validate_conversion(source.metadata.decode_options)
    return "int8" if int8 else "ctranslate2"


def write_export(
    output_directory: Path, source: ExportSource, adapter_files: dict[str, bytes], model_card: str, layout: ExportLayout
) -> None:
    """Write an export atomically.

    Args:
        output_directory: A directory that passed `prepare_output_directory`.
        source: The trial, which identifies the base model.
        adapter_files: The adapter's files, by name.
        model_card: The text of the export's README.
        layout: What to write.
    """
    if layout == "adapter":
        write_directory(output_directory.resolve(), adapter_files | {_MODEL_CARD_FILE: model_card.encode()})
        return
    with atomic_write(output_directory.resolve()) as temporary_directory:
        if layout == "merged":
            write_merged_model(source.fetch_base_model(), adapter_files, temporary_directory)
        else:
            write_converted_model(source.fetch_base_model(), adapter_files, temporary_directory, layout == "int8")
        (temporary_directory / _MODEL_CARD_FILE).write_text(model_card, encoding="utf-8")


def _select_completed_trial(
    trials: list[TrialRecord], seed: int | None, fold: int | None, store: SweepStore
) -> TrialRecord:
    trials = _filter_trials(trials, "seed", seed, store)
    [trial] = _filter_trials(trials, "fold", fold, store)
    status = store.get_trial_status(trial.key)
    if status == "damaged":
        raise DamagedFileError(f"{store.find_damage(trial.key)}. Launch the sweep again to rerun the trial {trial}.")
    if status != "done":
        raise StorageError(f"The trial {trial} has no result yet. Launch the sweep again to run it.")
    return trial


def _select_retraining_trial(
    trials: list[TrialRecord], seed: int | None, fold: int | None, store: SweepStore
) -> TrialRecord:
    if fold is not None:
        raise ConfigError(
            f"{format_parameter('retrain')} trains on every recording, so there is no fold. "
            f"Omit {format_parameter('fold')}."
        )
    missing_count = sum(store.get_trial_status(trial.key) != "done" for trial in trials)
    if missing_count:
        raise StorageError(
            f"{trials[0].arm} lacks {format_count(missing_count, 'intact result')} for {trials[0].speaker}. "
            "Launch the sweep again to complete it."
        )
    if seed is not None:
        trials = _filter_trials(trials, "seed", seed, store)
    return trials[0]


def _filter_trials(
    trials: list[TrialRecord], field: Literal["speaker", "arm", "seed", "fold"], value: object, store: SweepStore
) -> list[TrialRecord]:
    """Return the trials whose `field` equals `value`. None matches all, but only if they agree on `field`."""
    choices = list(dict.fromkeys(getattr(trial, field) for trial in trials))
    if value is None:
        if len(choices) <= 1:
            return trials
        advice = f"Specify {format_parameter(field)}, from {min(choices)} to {max(choices)}"
        if field == "seed":
            advice += f", or {format_parameter('retrain')} to train one on all the recordings"
        raise ConfigError(f"Each {field} has its own adapter. {advice}.")
    if value not in choices:
        raise ConfigError(f"{store.path} has no adapter for {field} '{value}'. {suggest_choice(value, choices)}")
    return [trial for trial in trials if getattr(trial, field) == value]
