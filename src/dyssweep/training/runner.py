"""Training and scoring one pack of trials, and serialising their results."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from operator import attrgetter

import torch

from dyssweep.common.hashing import hash_bytes
from dyssweep.config.compatibility import validate_recipe_for_model
from dyssweep.config.models import Recipe
from dyssweep.corpus.recordings import Recording
from dyssweep.engine.adapter import WEIGHTS_FILE, Adapter, AdapterSpec, PeftConfig
from dyssweep.engine.base import Recognizer, Transcript
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.device import DTYPES, resolve_precision
from dyssweep.engine.optimizer import Schedule
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.trainer import AdapterRun, Trainer
from dyssweep.errors import DamagedFileError, DivergenceError, error_context
from dyssweep.storage.records import (
    ADAPTER_CARD_FILE,
    AdapterMetadata,
    TrialResult,
    UtteranceResult,
)
from dyssweep.storage.trial_store import ADAPTER_DIRECTORY, RESULT_FILE
from dyssweep.training.cost import create_cost_model
from dyssweep.training.dataset import ExampleLoader
from dyssweep.training.reuse import FileContents, SourceIndex, extract_adapter_files
from dyssweep.training.rows import TranscriptScorer, get_audio_digest, get_target_text
from dyssweep.training.sampler import RandomGenerators, iter_batches
from dyssweep.training.spec import TrainingSpec, TrialSpec

TrialProgressCallback = Callable[[TrialSpec, str, float], None]
"""Called with a trial, its stage ("training" or "scoring"), and the completed fraction of its work."""
TrialFiles = Mapping[str, FileContents]
"""The files of completed trials, by key."""
TrialOutput = dict[str, bytes] | Exception
"""The files of a trial's result by relative path, or the error with which it failed."""
_RECORDED_PACKAGES = (
    "dyssweep",
    "torch",
    "transformers",
    "peft",
    "audiomentations",
    "babel",
    "librosa",
    "num2words",
    "numpy",
    "python-stretch",
    "scipy",
    "soundfile",
    "soxr",
    "unicode-rbnf",
)
"""The packages that can alter a result, through the model, the audio, an augmentation or text normalisation."""
_PACKAGE_VERSIONS = {name: version(name) for name in _RECORDED_PACKAGES}
_NON_FINITE_OUTPUT_MESSAGE = "The adapted model's output is not finite. Lower train.learning_rate."
_get_token_rate = attrgetter("tokens_per_second")


class PackRunner:
    """Runs `specs`, which have the same `TrialSpec.pack_key`, together.

    Args:
        specs: One trial, or a pack of them.
        recognizer: Their base model.
        loader: Loads their audio.
        on_progress: Called after each step and each scored recording.
    """

    def __init__(
        self,
        specs: Sequence[TrialSpec],
        recognizer: Recognizer,
        loader: ExampleLoader,
        on_progress: TrialProgressCallback,
    ) -> None:
        self._specs, self._recognizer, self._loader, self._on_progress = specs, recognizer, loader, on_progress
        self._language, self._scoring = specs[0].language, specs[0].scoring
        self._cost_model = create_cost_model(recognizer.config)
        self._total_costs = list(map(self._cost_model.count_trial_operations, specs))
        self._step_costs = list(map(self._cost_model.count_step_operations, specs))
        self._scoring_costs = list(map(self._cost_model.count_scoring_operations, specs))
        self._spent_costs = [0] * len(specs)
        self._transcripts: list[dict[str, Transcript]] = [{} for _ in specs]  # by `get_audio_digest`
        self._results = [
            TrialResult(started=time.time(), finished=0, environment={}, losses=[], copies_left_out=0, rows=[])
            for _ in specs
        ]

    def run(self, dependencies: TrialFiles, planned_trial_count: int) -> list[TrialOutput]:
        """Return each trial's output. A divergence is the output of its own trial; any other error is raised.

        Args:
            dependencies: The trials' warm starts, or else a source in `SourceIndex` for every trial.
            planned_trial_count: The number of trials that this process expects to run in the whole sweep.
        """
        source_keys = list(filter(None, map(SourceIndex(dependencies).find_source, self._specs)))
        trainings = [spec.training for spec in self._specs if spec.training]
        pack = self._reuse(source_keys, dependencies) if source_keys else None
        self._validate()
        if trainings and not source_keys:
            pack = self._train(trainings, dependencies, planned_trial_count)
        self._score(pack)
        return [self._create_output(index, pack) for index in range(len(self._specs))]

    def _reuse(self, source_keys: Sequence[str], dependencies: TrialFiles) -> AdapterPack | None:
        """Take each trial's training record and any valid transcripts from its source, and return the adapters."""
        adapters = []
        for index, (spec, key) in enumerate(zip(self._specs, source_keys, strict=True)):
            source = TrialResult.model_validate_json(dependencies[key][RESULT_FILE])
            result = self._results[index]
            result.environment, result.losses = source.environment, source.losses
            result.copies_left_out, result.reused_seconds = source.copies_left_out, source.work_seconds
            self._total_costs[index] = self._cost_model.count_trial_operations(spec, is_reused=True)
            if key.startswith(spec.decoder_key):
                # A corrected reference may raise the token limit that cut off a stored transcript.
                raised_digests = {
                    get_audio_digest(recording)
                    for recording in spec.scored_recordings
                    if self._fit_decoding(recording) != self._scoring.decoding
                }
                for row in (*source.rows, *source.development_rows):
                    if not (row.looped and row.audio_digest in raised_digests):
                        self._transcripts[index][row.audio_digest] = Transcript(row.raw_hypothesis, row.looped)
            if spec.training:
                adapter_files = extract_adapter_files(dependencies[key])
                if hash_bytes(adapter_files[WEIGHTS_FILE]) != source.weights_digest:
                    raise DamagedFileError(f"The weights in trials/{key} are altered. Delete it, and launch again.")
                adapters.append(Adapter.from_files(adapter_files))
        return AdapterPack(adapters, self._recognizer.weights) if adapters else None

    def _list_undecoded(self) -> list[tuple[Recording, int]]:
        """Return each scored recording that has no transcript, with the index of its trial."""
        return [
            (recording, index)
            for index, spec in enumerate(self._specs)
            if not self._results[index].diverged
            for recording in spec.scored_recordings
            if get_audio_digest(recording) not in self._transcripts[index]
        ]

    def _validate(self) -> None:
        self._recognizer.get_vocabulary(self._scoring.decoding, self._language)  # fails before training, not after
        for spec in self._specs:
            if spec.recipe:  # a study's candidates, unlike arms, are not known when the sweep is planned
                validate_recipe_for_model(spec.checkpoint.name, self._recognizer.config["model_type"], spec.recipe)

    def _fit_decoding(self, recording: Recording) -> DecodeOptions:
        """Return decoding options under which a perfect transcript of `recording` fits. All arms get the same limit."""
        text = get_target_text(recording, self._language)
        return self._recognizer.fit_decode_options(self._scoring.decoding, text, recording.seconds)

    def _train(
        self, trainings: Sequence[TrainingSpec], warm_starts: TrialFiles, planned_trial_count: int
    ) -> AdapterPack:
        recipe, checkpoint = trainings[0].recipe, self._specs[0].checkpoint
        precision = resolve_precision(recipe.train.precision, self._recognizer.device)
        config = {
            **create_adapter_config(self._recognizer, recipe),
            "base_model_name_or_path": checkpoint.name,
            "revision": None if checkpoint.is_local else checkpoint.revision,
        }
        create_adapter = cache(lambda seed: Adapter.create(config, self._recognizer.weights, seed))
        runs, draws = [], []
        for spec, training in zip(self._specs, trainings, strict=True):
            settings = training.recipe.train
            generators = RandomGenerators.create(
                spec.split.speaker, training.seed, spec.split.fold, settings.reroll, training.purpose
            )
            if spec.warm_start:
                adapter_files = extract_adapter_files(warm_starts[spec.warm_start.key])
                adapter = Adapter(config, Adapter.from_files(adapter_files).weights)
            else:
                adapter = create_adapter(generators.adapter_seed)
            schedule = settings.model_dump(include={"steps", "learning_rate", "warmup_fraction", "weight_decay"})
            runs.append(AdapterRun(adapter, Schedule(**schedule), generators.adapter_seed))
            draws.append(iter_batches(spec.split.train, training, generators))

        tokens_by_text: dict[str, list[int]] = {}

        def get_tokens(recording: Recording) -> list[int]:
            if recording.text not in tokens_by_text:
                with error_context(recording.id):
                    text = get_target_text(recording, self._language)
                    tokens_by_text[recording.text] = self._recognizer.encode_text(text, self._language)
            return tokens_by_text[recording.text]

        def on_step() -> None:
            for index in range(len(runs)):
                self._advance(index, "training", self._step_costs[index])

        dtype = DTYPES[precision]
        steps = self._loader.iter_steps(zip(*draws, strict=True), get_tokens, dtype if is_compact(recipe) else None)
        trainer = Trainer(self._recognizer, runs, self._language, dtype)
        trained = trainer.train(steps, planned_steps=planned_trial_count * recipe.train.steps, on_step=on_step)
        for index, (result, divergence) in enumerate(zip(self._results, trained.divergences, strict=True)):
            result.environment |= {"precision": precision, "pack": str(len(runs)), "mode": str(trained.mode)}
            result.copies_left_out = len(self._loader.skipped_variants.get(index, ()))
            if divergence:
                result.diverged = divergence
            else:
                result.losses = trained.losses[index]
        strength, base_weights = recipe.adapter.strength, self._recognizer.weights
        if strength == 1:
            return trained.pack
        adapters = map(trained.pack.get_adapter, range(len(runs)))
        return AdapterPack([adapter.scale_update(strength, base_weights) for adapter in adapters], base_weights)

    def _score(self, pack: AdapterPack | None) -> None:
        """Score the adapters, or the base model if there is no pack."""
        indices = [index for index, result in enumerate(self._results) if not result.diverged]
        for index in indices:
            self._advance(index, "scoring", 0)
        # Recordings of similar duration end together, which saves decoding steps.
        requests_by_options = defaultdict(list)
        for recording, index in sorted(self._list_undecoded(), key=lambda request: request[0].seconds):
            requests_by_options[self._fit_decoding(recording)].append((recording, index))
        for options in sorted(requests_by_options, key=_get_token_rate):
            self._decode(requests_by_options[options], pack, options)
        for index, (spec, result) in enumerate(zip(self._specs, self._results, strict=True)):
            if not result.diverged:
                result.rows = self._create_rows(index, spec.split.test)
                result.development_rows = self._create_rows(index, spec.split.development)

    def _decode(
        self, requests: Sequence[tuple[Recording, int]], pack: AdapterPack | None, options: DecodeOptions
    ) -> None:
        """Transcribe each recording of `requests` with the adapter of the trial at its index."""
        clips = self._loader.load_clips([recording for recording, _ in requests])
        recordings = zip(clips, (index for _, index in requests), strict=True)
        transcripts = self._recognizer.transcribe(recordings, pack, self._language, options)
        for (recording, index), transcript in zip(requests, transcripts, strict=True):
            self._transcripts[index][get_audio_digest(recording)] = transcript
            self._advance(index, "scoring", self._scoring_costs[index])
            if not transcript.is_finite:
                self._results[index].diverged = _NON_FINITE_OUTPUT_MESSAGE

    def _create_rows(self, index: int, recordings: Sequence[Recording]) -> list[UtteranceResult]:
        scorer = TranscriptScorer(self._language, self._scoring.normalizer, self._recognizer.directory)
        transcripts, seen = self._transcripts[index], self._specs[index].split.seen
        return [
            scorer.create_row(recording, transcripts[get_audio_digest(recording)], seen.get(recording.id, ""))
            for recording in recordings
        ]

    def _create_output(self, index: int, pack: AdapterPack | None) -> TrialOutput:
        """Serialise one trial. Divergence is a stored result for a study's candidate, and otherwise an error."""
        spec, result, files = self._specs[index], self._results[index], {}
        if spec.purpose != "search":
            if result.diverged:
                return DivergenceError(result.diverged)
            if pack:
                # The adapter's own token limit must suit this speaker's language and rate of speech.
                options = max(map(self._fit_decoding, spec.speaker_recordings), key=_get_token_rate)
                metadata = AdapterMetadata(
                    revision=spec.checkpoint.revision,
                    language=spec.language,
                    **asdict(options),
                    training_audio=tuple(sorted(map(get_audio_digest, spec.split.train))),
                )
                adapter_files = pack.get_adapter(index).to_files()
                adapter_files[ADAPTER_CARD_FILE] = metadata.model_dump_json(indent=2).encode()
                result.weights_digest = hash_bytes(adapter_files[WEIGHTS_FILE])
                files = {f"{ADAPTER_DIRECTORY}/{name}": content for name, content in adapter_files.items()}
        result.finished, result.device_share = time.time(), self._recognizer.device_share
        environment = {"device": self._recognizer.device.type, "threads": str(torch.get_num_threads())}
        # A reused trial keeps the environment in which it was trained.
        result.environment = environment | _PACKAGE_VERSIONS | result.environment
        return files | {RESULT_FILE: result.model_dump_json().encode()}

    def _advance(self, index: int, stage: str, cost: int) -> None:
        self._spent_costs[index] += cost
        self._on_progress(self._specs[index], stage, self._spent_costs[index] / self._total_costs[index])


def create_adapter_config(recognizer: Recognizer, recipe: Recipe) -> PeftConfig:
    """Return the PEFT configuration for the adapter of `recipe` on `recognizer`."""
    return recognizer.create_adapter_config(AdapterSpec(**recipe.adapter.model_dump(exclude={"strength"})))


def is_compact(recipe: Recipe) -> bool:
    """Return whether `recipe` trains on the compact window rather than all 30 s."""
    return recipe.adapter.resolve_window(recipe.train.window) == "compact"
