"""Planning a sweep: expanding its file into trials, and validating all that can be validated before training."""

import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dyssweep.audio.io import WINDOW_SECONDS
from dyssweep.augment.variants import list_variants
from dyssweep.common.formatting import format_short_repr
from dyssweep.common.progress import ProgressCallback, ignore_progress
from dyssweep.config.compatibility import validate_language_for_model, validate_recipe_for_model
from dyssweep.config.limits import MAX_TRIALS
from dyssweep.config.loader import SweepConfig, load_sweep
from dyssweep.config.models import DecodeSettings
from dyssweep.config.yaml_io import format_flow_yaml
from dyssweep.corpus.loader import Speaker
from dyssweep.corpus.splits import SpeakerFolds, Split
from dyssweep.corpus.types import is_synthetic
from dyssweep.engine.gpu.detection import Gpu
from dyssweep.errors import ConfigError, DependencyError, error_context, format_parameter
from dyssweep.hub import ModelInfo, load_model_info
from dyssweep.planning.data import SweepData
from dyssweep.planning.decoding import UntrainedArm, describe_vocabularies, list_untrained_arms, load_scoring_specs
from dyssweep.planning.gpu_checks import list_cluster_gpus, list_training_stages, validate_gpu_memory
from dyssweep.planning.model_checks import validate_model_loads
from dyssweep.planning.notes import collect_notes
from dyssweep.planning.resume import ResumeState, load_resume_state
from dyssweep.planning.trials import TrialMatrix, build_trial_matrix
from dyssweep.runtime.resources import (
    CPU_ADVICE,
    Allocation,
    ResourceRequest,
    allocate_workers,
    detect_machine_resources,
    estimate_worker_bytes,
)
from dyssweep.search.spec import StudySpec
from dyssweep.storage.records import ClusterTarget, LaunchArguments, SerializedRecipe, SpeakerCoverage, SweepManifest
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.storage.trial_store import RUNS_DIRECTORY
from dyssweep.training.spec import TrialSpec

_ADDRESS_PATTERN = re.compile(r"(https?://)?[^\s/@?#]*[^\s/@?#:](/[^\s?#]*)?")
"""An optional scheme, a host and port with no credentials, and an optional path."""


@dataclass(frozen=True)
class Plan:
    """The trials that a sweep file defines, and where they would run.

    Attributes:
        store: The sweep directory, which may not exist yet.
        manifest: The experimental design, in which no study has a winner yet.
        trials: The trials of the arms that have no search, by key.
        studies: The studies of the other arms.
        splits: One split for each speaker and tested fold.
        resource_request: The resources that each worker needs.
        target: The workers on this machine, or the cluster, which sizes its workers itself.
        speakers: The sweep's speakers, followed by those loaded only for warm starts or as extra audio.
    """

    store: SweepStore
    manifest: SweepManifest
    trials: dict[str, TrialSpec]
    studies: list[StudySpec]
    splits: list[Split]
    resource_request: ResourceRequest
    target: Allocation | ClusterTarget
    speakers: list[Speaker]

    __repr__ = format_short_repr

    def load_resume_state(self, failures: Mapping[str, str] | None = None) -> ResumeState:
        """Compare the plan with the results in its sweep directory, and return what remains to run.

        Args:
            failures: The error messages, by key, of failed trials that must not be retried.
        """
        return load_resume_state(self.store, self.manifest, self.trials.values(), self.studies, failures or {})


def plan(
    sweep_file: Path | str | Mapping[str, Any],
    *,
    out: Path | str | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    local: bool = False,
    address: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Plan:
    """Validate a sweep and return what a launch would run, without writing results or downloading weights.

    Args:
        sweep_file: The sweep's YAML file, or its keys as a dict.
        out: The sweep directory. The default is `runs/NAME`.
        overrides: Assignments to the file's keys, such as `train.steps=100`, or a dict of dotted keys and values.
        local: Whether to run on this machine even if the file names a cluster.
        address: The dashboard address of a Ray cluster to run on, instead of the file's cluster.
        progress: Called as `progress(stage, completed, total)` while the audio files are validated.

    Returns:
        The sweep's trials, studies, splits and resources.

    Raises:
        DyssweepError: If the sweep file, the corpus, a model or the sweep directory is unusable.
    """
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={format_flow_yaml(value)}" for key, value in overrides.items()]
    source = sweep_file if isinstance(sweep_file, Mapping) else Path(sweep_file)
    arguments = LaunchArguments(
        working_directory=str(Path.cwd()),
        sweep_file=str(source) if isinstance(source, Path) else "",
        overrides=[overrides] if isinstance(overrides, str) else list(overrides),
        local=local,
        address=address,
    )
    sweep = load_sweep(source, arguments.overrides)
    cluster = _resolve_cluster(sweep, local, address)
    store = SweepStore(RUNS_DIRECTORY / sweep.settings.name if out is None else Path(out))
    previous_manifest = store.load_previous_manifest(sweep.settings.name)
    sweep_id = previous_manifest.id if previous_manifest else uuid.uuid4().hex

    untrained_arms = list_untrained_arms(sweep)
    scoring_specs = load_scoring_specs(sweep)
    models = _load_models(sweep)
    data = SweepData(sweep, models.values(), progress)
    _validate_trial_count(sweep, data)
    checkpoints = {name: model.checkpoint for name, model in models.items()}
    matrix = build_trial_matrix(sweep, data, checkpoints, untrained_arms, scoring_specs)
    manifest = _build_manifest(sweep_id, sweep, data, matrix, models, untrained_arms)
    manifest.launch = arguments
    manifest.notes += describe_vocabularies(scoring_specs, data.splits, sweep.settings.language)
    if manifest.has_development:
        store.validate_development_results_path()

    speakers = [*data.corpus.speakers.values(), *data.extra_data.additional_speakers]
    request = _build_resource_request(sweep, data, speakers, models)
    with error_context(sweep.path):
        target = cluster or allocate_workers(request, detect_machine_resources())
    sweep_plan = Plan(store, manifest, matrix.specs, matrix.studies, data.splits, request, target, speakers)
    try:
        with error_context(sweep.path):
            validate_gpu_memory(sweep, models, data.splits, _list_target_gpus(target))
    except (ConfigError, DependencyError):
        if sweep_plan.load_resume_state().pending:  # a finished sweep uses no GPU
            raise
    return sweep_plan


def _resolve_cluster(sweep: SweepConfig, local: bool, address: str | None) -> ClusterTarget | None:
    """Return the cluster to run on, or None for this machine."""
    if address is not None:
        if local:
            raise ConfigError(
                f"{format_parameter('local')} and {format_parameter('address')} are mutually exclusive. Keep one."
            )
        if not _ADDRESS_PATTERN.fullmatch(address):
            raise ConfigError(
                f"{format_parameter('address')} takes the address of Ray's dashboard, without credentials, "
                "as in http://127.0.0.1:8265."
            )
        url = address if "://" in address else f"http://{address}"
        return ClusterTarget(address=url.rstrip("/"))
    cluster_file = sweep.settings.cluster
    if local or cluster_file is None:
        return None
    if not cluster_file.is_file():
        raise ConfigError(
            f"{sweep.path}: cluster: there is no file {cluster_file}. "
            f"Check the path, or add {format_parameter('local')}."
        )
    return ClusterTarget(file=cluster_file)


def _list_target_gpus(target: Allocation | ClusterTarget) -> list[Gpu]:
    """Return the known cards that would run the trials. This machine's must work with its build of torch."""
    if isinstance(target, ClusterTarget):
        return list_cluster_gpus(target.file) if target.file else []
    if not target.gpus:
        return []
    from dyssweep.engine.gpu.device_check import list_cuda_gpus

    return list_cuda_gpus(CPU_ADVICE)


def _validate_trial_count(sweep: SweepConfig, data: SweepData) -> None:
    trial_count = sweep.recipe_count * sum(len(data.get_seeds(split)) for split in data.splits)
    if trial_count > MAX_TRIALS:
        raise ConfigError(
            f"{sweep.path}: this makes {trial_count} trials, and the limit is {MAX_TRIALS}. "
            "Split it into several sweeps."
        )


def _load_models(sweep: SweepConfig) -> dict[str, ModelInfo]:
    """Return the arms' models by name, after checking that each can be loaded, and supports its arms' recipes."""
    settings = sweep.settings
    models: dict[str, ModelInfo] = {}
    for arm in sweep.arms:
        name = arm.recipe.model
        if name not in models:
            with error_context(sweep.path, "model"):
                models[name] = load_model_info(name)
                validate_model_loads(models[name])
        with error_context(sweep.path, f"arms.{arm.name}"):
            validate_language_for_model(models[name], settings.language, settings.scoring)
            for recipe in arm.recipes:
                validate_recipe_for_model(name, models[name].config["model_type"], recipe)
    return models


def _build_manifest(
    sweep_id: str,
    sweep: SweepConfig,
    data: SweepData,
    matrix: TrialMatrix,
    models: Mapping[str, ModelInfo],
    untrained_arms: Mapping[str, UntrainedArm],
) -> SweepManifest:
    settings = sweep.settings
    severities = {}
    other_traits = {}
    for name, speaker in data.corpus.speakers.items():
        traits = dict(speaker.traits)
        if "severity" in traits:
            severities[name] = traits.pop("severity")
        if traits:
            other_traits[name] = traits
    split_settings = data.split_settings.model_dump(mode="json", exclude_none=True)
    split_settings["folds"] = max(folds.count for folds in data.folds.values())
    return SweepManifest(
        id=sweep_id,
        name=settings.name,
        baseline=settings.baseline,
        synthetic=is_synthetic(data.corpus.speakers),
        settings=settings.model_dump(mode="json", include={"language", "scoring"}) | {"split": split_settings},
        tracking_uri=settings.tracking.uri,
        experiment=settings.tracking.experiment or settings.name,
        arms=_serialize_arms(sweep, untrained_arms),
        trials=matrix.records,
        searches=[study.record for study in matrix.studies],
        enrolments=matrix.enrolments,
        severities=severities,
        traits=other_traits,
        manifest=str(settings.corpus.location),
        corpus=settings.corpus.model_dump(mode="json", exclude={"path"}, exclude_defaults=True),
        corpus_kind=data.corpus.kind,
        skipped=list(settings.skip_speakers or ()),
        families={name: model.family for name, model in models.items()},
        has_development=any(split.development for split in data.splits),
        notes=collect_notes(data, matrix.studies),
        coverage={name: _compute_coverage(folds) for name, folds in data.folds.items()},
    )


def _compute_coverage(folds: SpeakerFolds) -> SpeakerCoverage:
    prompt_count = len({recording.prompt for recording in folds.testable_recordings})
    return SpeakerCoverage(folds=folds.count, prompts=prompt_count)


def _serialize_arms(sweep: SweepConfig, untrained_arms: Mapping[str, UntrainedArm]) -> dict[str, SerializedRecipe]:
    recipes: dict[str, SerializedRecipe] = {}
    for name, (model, decode) in untrained_arms.items():
        recipes[name] = {"model": model}
        if decode != DecodeSettings():
            recipes[name]["decode"] = decode.model_dump(mode="json")
    for arm in sweep.arms:
        if arm.name in untrained_arms:
            continue
        recipe = arm.space.describe_recipe() if arm.space else arm.recipe.model_dump(mode="json")
        if arm.enrolment != sweep.settings.split.enrolment:
            recipe["enrolment"] = arm.enrolment or "all"
        recipes[arm.name] = recipe
    return recipes


def _build_resource_request(
    sweep: SweepConfig, data: SweepData, speakers: list[Speaker], models: Mapping[str, ModelInfo]
) -> ResourceRequest:
    """Size a worker for the most demanding recipe or warm start, on the longest recording of `speakers`."""
    recipes = list_training_stages([recipe for arm in sweep.arms for recipe in arm.recipes])
    recordings = [recording for speaker in speakers for recording in speaker.recordings]
    cached_count = len(recordings)
    if not any(arm.space or arm.recipe.warm_start for arm in sweep.arms):
        # A worker then caches the features of only one target speaker at a time.
        recording_counts = [len(speaker.recordings) for speaker in data.corpus.speakers.values()]
        cached_count -= sum(recording_counts) - max(recording_counts)
    max_seconds = min(WINDOW_SECONDS, max(recording.seconds for recording in recordings))
    worker_bytes = 0
    for recipe in recipes:
        variant_count = len(list_variants(recipe.augment))
        estimate = estimate_worker_bytes(models[recipe.model].config, recipe, cached_count, variant_count, max_seconds)
        worker_bytes = max(worker_bytes, estimate)
    return ResourceRequest(sweep.settings.resources, worker_bytes, any(recipe.needs_gpu for recipe in recipes))
