"""Loading the results to report on, with their provenance and the caveats that follow from it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pandas as pd

from dyssweep.alignment.profiles import CorpusProfile
from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.table.combining import combine_results
from dyssweep.common.formatting import format_count, format_items
from dyssweep.config.models import ZERO_SHOT
from dyssweep.config.parameters import shorten_path
from dyssweep.report.recipes import filter_arms, get_trained_recipes, has_warm_start
from dyssweep.report.text.numbers import format_list, format_quoted_list
from dyssweep.search.history import StudyHistory
from dyssweep.storage.records import SweepManifest
from dyssweep.storage.results import CompletedTrials, build_results_table, iter_completed_trials, load_owning_manifest
from dyssweep.storage.results import results as load_results
from dyssweep.storage.sweep_store import SweepStore

# Entries of `TrialResult.environment` that describe scheduling, and normally differ between the trials of one sweep.
_SCHEDULING_ENVIRONMENT_KEYS = frozenset({"threads", "pack", "mode"})


ResultsInput: TypeAlias = pd.DataFrame | Path | str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
"""A table (a DataFrame, its columns or its rows), a results file, a sweep directory, or None for the newest sweep. A
mapping of names to paths or DataFrames combines them."""


@dataclass(frozen=True)
class ResultSource:
    """A results table and its provenance. Only a sweep directory provides the attributes from `manifest` on.

    Attributes:
        results: One row for each scored utterance.
        path: The sweep directory, results file or reference file. None for a DataFrame.
        baseline: The default baseline arm.
        caveats: Sentences on the limitations of the results.
        manifest: The sweep's manifest.
        losses: Each run's training loss at each step, by speaker and arm.
        intervals: The start and end time of each completed trial, in seconds, by trial key.
        reused_seconds: Each completed trial's `TrialResult.reused_seconds`, by trial key.
        unfinished_count: The number of trials in the manifest that have no result.
        searches: The history of each hyperparameter study.
        profiles: The speakers' alignment profiles, if `dyssweep align` has stored them.
    """

    results: pd.DataFrame
    path: Path | None = None
    baseline: str = "baseline"
    caveats: list[str] = field(default_factory=list)
    manifest: SweepManifest | None = None
    losses: dict[tuple[str, str], list[FloatArray]] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    reused_seconds: dict[str, float] = field(default_factory=dict)
    unfinished_count: int = 0
    searches: list[StudyHistory] = field(default_factory=list)
    profiles: CorpusProfile | None = None

    @classmethod
    def load(cls, source: ResultsInput) -> Self:
        """Load results.

        Args:
            source: See `ResultsInput`.
        """
        if isinstance(source, pd.DataFrame):
            return cls(source)
        if source is None or isinstance(source, str | Path):
            if source is not None and Path(source).is_file():
                return cls._load_file(Path(source))
            return cls._load_sweep(SweepStore.open(source))
        is_mapping_of_sources = isinstance(source, Mapping) and all(
            isinstance(value, str | Path | pd.DataFrame) for value in source.values()
        )
        if is_mapping_of_sources and source:
            return cls._load_several(cast("Mapping[str, ResultsInput]", source))
        return cls(pd.DataFrame(source))

    @classmethod
    def _load_several(cls, inputs: Mapping[str, ResultsInput]) -> Self:
        """Combine named sources. Each one's baseline arm takes its name, and the first is the baseline."""
        sources = {str(name): cls.load(source) for name, source in inputs.items()}
        tables = {name: source.results for name, source in sources.items()}
        results = combine_results(tables, {name: source.baseline for name, source in sources.items()})
        caveats = [f"{name}: {caveat}" for name, source in sources.items() for caveat in source.caveats]
        row_count = sum(map(len, tables.values()))
        if len(results) < row_count:
            caveats.append(
                f"{row_count - len(results):,} of {row_count:,} rows are omitted, because not every source tested "
                "their utterances."
            )
        return cls(results, baseline=next(iter(sources)), caveats=caveats)

    @classmethod
    def _load_file(cls, path: Path) -> Self:
        """Load a results file. A sweep's own file, in its directory, gets its baseline, language and caveats."""
        table = load_results(path)
        manifest = load_owning_manifest(path)
        if manifest is None:
            return cls(table, path)

        caveats = []
        if path == SweepStore(path.parent).development_results_path:
            caveats.append("These are development results. Use them for model selection, and report the test results.")
        caveats.extend(_iter_design_caveats(manifest))
        caveats.extend(_iter_corpus_caveats(manifest))
        return cls(table, path, manifest.baseline, caveats)

    @classmethod
    def _load_sweep(cls, store: SweepStore) -> Self:
        manifest = store.load_manifest()
        collector = _TrialMetadataCollector(manifest)
        results = build_results_table(manifest, collector.collect(iter_completed_trials(store, manifest)))

        caveats = []
        unfinished_count = len(manifest.trials) - collector.completed_count
        if unfinished_count:
            caveats.append(
                f"{unfinished_count} of {len(manifest.trials)} trials have no result. All finished runs are compared."
            )
        damaged_count = sum(store.get_trial_status(key) == "damaged" for key in manifest.group_trials_by_key())
        if damaged_count:
            caveats.append(
                f"A file is missing or truncated in {format_count(damaged_count, 'trial')}. "
                "'dyssweep status' names the files, and a launch reruns their trials."
            )
        caveats.extend(_iter_design_caveats(manifest))
        caveats.extend(_iter_environment_caveats(collector.environment_values))
        caveats.extend(_iter_corpus_caveats(manifest))
        return cls(
            results=results,
            path=store.path,
            baseline=manifest.baseline,
            caveats=caveats,
            manifest=manifest,
            losses=dict(collector.losses),
            intervals=collector.intervals,
            reused_seconds=collector.reused_seconds,
            unfinished_count=unfinished_count,
            searches=[StudyHistory(study, store.load_candidates(study)) for study in manifest.searches],
            profiles=CorpusProfile.load(store, manifest),
        )

    @property
    def name(self) -> str:
        """The report's title."""
        if self.manifest:
            return self.manifest.name
        return self.path.name if self.path else "Results"

    @property
    def rotating_fold_count(self) -> int | None:
        """The number of folds if seed k tests only fold k, and otherwise None."""
        if self.manifest is None:
            return None
        split = self.manifest.settings["split"]
        is_rotating = not split["cross_validate"] and split["folds"] > 1
        return split["folds"] if is_rotating else None


class _TrialMetadataCollector:
    """Collects losses, times and environments while trial results are streamed, so that each file is read once."""

    def __init__(self, manifest: SweepManifest) -> None:
        self._manifest = manifest
        self.completed_count = 0
        self.losses: dict[tuple[str, str], list[FloatArray]] = defaultdict(list)
        self.intervals: dict[str, tuple[float, float]] = {}
        self.reused_seconds: dict[str, float] = {}
        self.environment_values: dict[str, set[str]] = defaultdict(set)

    def collect(self, completed_trials: CompletedTrials) -> CompletedTrials:
        """Yield `completed_trials` unchanged, and record each trial's metadata."""
        for trial, result in completed_trials:
            self.completed_count += 1
            self.intervals[trial.key] = (result.started, result.finished)
            self.reused_seconds[trial.key] = result.reused_seconds
            if result.losses:
                self.losses[trial.speaker, trial.arm].append(np.array(result.losses))

            ignored_keys = _SCHEDULING_ENVIRONMENT_KEYS
            recipe = self._manifest.get_recipe(trial.arm, trial.speaker)
            if recipe.get("train", {}).get("precision") != "auto":
                ignored_keys |= {"precision"}  # an explicit precision is part of the design, and not a confound
            for key, value in result.environment.items():
                if key not in ignored_keys:
                    self.environment_values[key].add(value)
            yield trial, result


def _iter_design_caveats(manifest: SweepManifest) -> Iterator[str]:
    """Yield the caveats that follow from the sweep's arms and searches."""
    arm_groups = [tuple(trial.arm for trial in trials) for trials in manifest.group_trials_by_key().values()]
    for arms in dict.fromkeys(arm_groups):
        if len(arms) > 1:
            yield f"The arms {format_items(arms)} have identical recipes, so they share their results."

    unfinished_studies = [str(study) for study in manifest.searches if not study.choice]
    if unfinished_studies:
        yield f"These studies have no winner yet, and therefore no test results: {format_list(unfinished_studies)}."

    recipes = get_trained_recipes(manifest)
    zero_shot_model = manifest.arms[ZERO_SHOT]["model"]
    if filter_arms(recipes, lambda recipe: recipe["model"] != zero_shot_model):
        yield f"The arms use several base models, and '{ZERO_SHOT}' is {shorten_path(zero_shot_model)}."

    warm_start_arms = filter_arms(recipes, has_warm_start)
    if warm_start_arms:
        yield (
            f"For {format_quoted_list(warm_start_arms)}, the warm start does not depend on the seed, so the confidence "
            "intervals exclude its between-run variance."
        )


def _iter_environment_caveats(environment_values: Mapping[str, set[str]]) -> Iterator[str]:
    """Yield a caveat if any key of the trials' environments has more than one value."""
    differences = [
        f"{key} ({', '.join(sorted(values))})" for key, values in environment_values.items() if len(values) > 1
    ]
    if differences:
        yield (
            f"The trials did not all run with the same {format_items(differences)}, which may confound the "
            "comparisons. To rule that out, launch into a new sweep directory."
        )


def _iter_corpus_caveats(manifest: SweepManifest) -> Iterator[str]:
    """Yield the caveats that follow from the corpus and its split."""
    if manifest.settings["split"]["by"] == "recording":
        yield "The folds are split by recording, so a repeated prompt can occur in both the training and test sets."
    yield from manifest.notes
    if manifest.synthetic:
        yield "The speech is synthetic, so these results are not evidence about dysarthric speech."
