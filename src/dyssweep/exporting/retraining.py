"""Retraining an arm's recipe on all of a speaker's recordings, in the current process."""

from dyssweep.common.formatting import format_count
from dyssweep.common.progress import ignore_progress
from dyssweep.common.validation import validate_config
from dyssweep.config.loader import Arm, SweepConfig
from dyssweep.config.models import Recipe, SweepSettings
from dyssweep.corpus.loader import CorpusLoader
from dyssweep.corpus.splits import Split
from dyssweep.errors import CorpusError, error_context
from dyssweep.exporting.adapter import ExportSource
from dyssweep.hub import load_model_info
from dyssweep.launcher.watcher import TimeEstimator, Watcher
from dyssweep.planning.extra_data import ExtraData
from dyssweep.planning.targets import TargetValidator
from dyssweep.runtime.resources import Allocation, ResourceRequest, detect_machine_resources
from dyssweep.storage.records import NO_FOLD, WARM_START_ARM, EnrolmentSize, SweepManifest, TrialResult
from dyssweep.storage.trial_store import RESULT_FILE
from dyssweep.training.cost import create_cost_model
from dyssweep.training.reuse import extract_adapter_files
from dyssweep.training.spec import ScoringSpec, TrialSpec

_CORPUS_ERROR_CONTEXT = "Retraining reads the corpus at its path in the last launch (if it has moved, launch again)"


def retrain_adapter(source: ExportSource, watcher: Watcher) -> tuple[dict[str, bytes], EnrolmentSize]:
    """Train an adapter with the recipe and seed of `source.trial`, with no recording held out.

    Args:
        source: The trial to repeat.
        watcher: Receives the progress.

    Returns:
        The adapter's files by name, and the amount of the speaker's audio that it was trained on.

    Raises:
        CorpusError: If the corpus has moved, or no longer has a recording of the speaker to train on.
        DependencyError: If this machine has a GPU on which torch cannot compute.
    """
    recipe_values = source.manifest.get_recipe(source.trial.arm, source.trial.speaker)
    recipe = validate_config(
        Recipe, {name: value for name, value in recipe_values.items() if name in Recipe.model_fields}
    )
    settings = _restore_settings(source.manifest)
    has_gpu = detect_machine_resources().gpus > 0
    gpu_fraction = ResourceRequest(settings.resources, 0, recipe.needs_gpu).resolve_gpus(has_gpu)
    if gpu_fraction:
        from dyssweep.engine.gpu.device_check import check_device

        check_device("cuda", "set CUDA_VISIBLE_DEVICES to -1")
    spec = _build_trial_spec(source, recipe, settings, watcher)
    adapter_files = _train_adapter(spec, source, gpu_fraction, watcher)
    return adapter_files, EnrolmentSize(clips=len(spec.split.train), seconds=spec.split.training_seconds)


def _restore_settings(manifest: SweepManifest) -> SweepSettings:
    """Return the sweep's settings that affect training. All others, including `resources`, have their defaults."""
    values = {
        "name": manifest.name,
        "corpus": manifest.corpus_section,
        "skip_speakers": manifest.skipped or None,
        "language": manifest.settings["language"],
    }
    return validate_config(SweepSettings, values)


def _build_trial_spec(source: ExportSource, recipe: Recipe, settings: SweepSettings, watcher: Watcher) -> TrialSpec:
    """Return a trial that trains on every trainable recording of the speaker, and has no test set."""
    speaker = source.trial.speaker
    watcher.stage("Checking the recordings")
    validator = TargetValidator([load_model_info(str(source.fetch_base_model()))], settings.language)
    with error_context(_CORPUS_ERROR_CONTEXT):
        loader = CorpusLoader(settings.corpus, settings.language, validator.validate)
        corpus = loader.load_speakers(loader.resolve_speakers([speaker]))
    recordings = tuple(recording for recording in corpus.recordings if not recording.untrainable_reason)
    if not recordings:
        raise CorpusError(f"{corpus.path} no longer has a recording of {speaker} to train on. Restore the recordings.")

    arm = Arm(source.trial.arm, [recipe], None, settings.search)
    split = Split(speaker, NO_FOLD, recordings, ())
    extra_data = ExtraData(SweepConfig(source.store.path, settings, [arm]), loader, corpus, ignore_progress)
    training = extra_data.build_training(arm, split, source.trial.seed or 0)

    untrainable_count = len(corpus.recordings) - len(recordings)
    excluded_count = untrainable_count + len(corpus.speakers[speaker].left_out)
    if excluded_count:
        watcher.note(
            f"{format_count(excluded_count, 'utterance')} cannot be trained on. 'dyssweep corpus' lists the reasons."
        )
    return TrialSpec(split, source.checkpoint, settings.language, ScoringSpec(source.metadata.decode_options), training)


def _train_adapter(spec: TrialSpec, source: ExportSource, gpu_fraction: float, watcher: Watcher) -> dict[str, bytes]:
    """Run the warm start of `spec`, if it has one, and then `spec`. Return the files of the final adapter."""
    watcher.stage("Loading the model")
    model_directory = source.fetch_base_model()

    import torch

    from dyssweep.training.worker import Worker

    worker = Worker(model_directory, "cuda" if gpu_fraction else "cpu")
    trial_specs = [spec]
    records = {spec.key: spec.to_record(source.trial.arm)}
    if spec.warm_start:
        trial_specs.insert(0, spec.warm_start)
        records[spec.warm_start.key] = spec.warm_start.to_record(WARM_START_ARM)
    estimator = TimeEstimator()
    cost_model = create_cost_model(worker.recognizer.config)
    for trial_spec in trial_specs:
        estimator.set_cost(trial_spec.key, cost_model.count_trial_operations(trial_spec))

    def report_progress(running_spec: TrialSpec, stage: str, fraction: float) -> None:
        estimator.set_progress(running_spec.key, fraction)
        watcher.trial_progressed(records[running_spec.key], stage, fraction, estimator)

    allocation = Allocation(workers=1, cpus=torch.get_num_threads(), gpus=gpu_fraction)
    watcher.trials_started(len(trial_specs), len(trial_specs), allocation)
    outputs: dict[str, dict[str, bytes]] = {}
    for trial_spec in trial_specs:
        recordings = [*trial_spec.speaker_recordings, *trial_spec.extra_recordings]
        audio = {recording.digest: recording.read_bytes() for recording in recordings}
        [(_, output)] = worker.run([trial_spec], audio, report_progress, outputs)
        if isinstance(output, Exception):
            raise output
        outputs[trial_spec.key] = output
        watcher.trial_ended(records[trial_spec.key], TrialResult.model_validate_json(output[RESULT_FILE]), estimator)
    return extract_adapter_files(outputs[spec.key])
