"""The larger designs that a stored sweep can be extended to with no new recordings, and what each would cost."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from statistics import fmean

from dyssweep.analysis.table.pairing import SpeakerGrid
from dyssweep.report.source import ResultSource
from dyssweep.storage.records import SweepManifest, TrialRecord
from dyssweep.storage.trial_store import RUNS_DIRECTORY
from dyssweep.training.spec import ADAPTER_KEY_LENGTH

# No design has more seeds than this, or than twice the current number if that is more.
_MAX_SEED_COUNT = 10


@dataclass(frozen=True)
class Design:
    """The values of a sweep file's `seeds` and `split.cross_validate`."""

    seeds: tuple[int, ...]
    cross_validate: bool

    def count_runs(self, fold_count: int) -> int:
        """Return the number of trials of one trained arm, for a speaker who has `fold_count` folds."""
        return len(self.seeds) * (fold_count if self.cross_validate else 1)

    def count_tested_folds(self, fold_count: int) -> int:
        """Return how many of a speaker's `fold_count` folds are tested."""
        return fold_count if self.cross_validate else len({seed % fold_count for seed in self.seeds})


@dataclass(frozen=True)
class _SpeakerSizes:
    """A speaker's numbers of folds and prompts, in total and among the results so far."""

    folds: int
    prompts: int
    tested_folds: int
    tested_prompts: int


class DesignSpace:
    """A sweep's current design and its extensions. Each keeps the current trials, so no stored result is discarded.

    Args:
        source: The results of a sweep directory.
        manifest: Its manifest.
        grids: The results of each speaker, or of each part of their test set.

    Attributes:
        current: The design of the latest launch.
        designs: `current`, then its extensions in increasing order of their numbers of trials.
        fold_count: The largest number of folds of any speaker, which is 1 for a fixed test set.
        has_outdated_keys: Whether the sweep was stored with an earlier form of trial key, so that no trial is reused.
    """

    def __init__(self, source: ResultSource, manifest: SweepManifest, grids: Iterable[SpeakerGrid]) -> None:
        self._source = source
        self._manifest = manifest
        self.has_outdated_keys = manifest.launch is None
        split = manifest.settings["split"]
        self.fold_count: int = split["folds"]
        seeds = sorted({trial.seed for trial in manifest.trials if trial.seed is not None})
        self.current = Design(tuple(seeds), split["cross_validate"])
        extensions = sorted(self._iter_extensions(), key=lambda design: design.count_runs(self.fold_count))
        self.designs = [self.current, *extensions]

        tested_folds: dict[str, set[int]] = defaultdict(set)
        tested_prompts: dict[str, set[int]] = defaultdict(set)
        for grid in grids:
            tested_folds[str(grid.speaker)].update(grid.fold_codes.tolist())
            tested_prompts[str(grid.speaker)].update(grid.table.prompt_codes[grid.row_indices].tolist())
        self._sizes = {
            speaker: self._get_speaker_sizes(speaker, len(folds), len(tested_prompts[speaker]))
            for speaker, folds in tested_folds.items()
        }
        self._trials: dict[tuple[str, str], list[TrialRecord]] = defaultdict(list)
        for trial in manifest.trials:
            self._trials[trial.speaker, trial.arm].append(trial)

    def get_fold_count(self, speaker: str) -> int:
        """Return the speaker's number of folds."""
        coverage = self._manifest.coverage.get(speaker)
        return coverage.folds if coverage else self.fold_count

    def count_planned_folds(self, design: Design, speaker: str) -> int:
        """Return the number of the speaker's folds that `design` tests."""
        if design.seeds or design.cross_validate:
            return design.count_tested_folds(self.get_fold_count(speaker))
        # The manifest of a sweep with no trained arm does not record the seeds that selected its folds.
        return len({trial.fold for trial in self._manifest.trials if trial.speaker == speaker})

    def count_planned_runs(self, design: Design, speaker: str, has_seeds: bool) -> int:
        """Return one arm's trials for the speaker in `design`. An arm without seeds runs once in each tested fold."""
        if has_seeds:
            return design.count_runs(self.get_fold_count(speaker))
        return self.count_planned_folds(design, speaker)

    def get_tested_fold_count(self, speaker: str) -> int:
        """Return the number of the speaker's folds that have a result."""
        return self._sizes[speaker].tested_folds

    def get_recorded_prompt_count(self, speaker: str) -> int:
        """Return the number of the speaker's prompts that cross-validation tests."""
        return self._sizes[speaker].prompts

    def compute_prompt_factor(self, design: Design, speaker: str) -> float:
        """Return the speaker's distinct test prompts in `design`, relative to those in the results so far."""
        sizes = self._sizes[speaker]
        added_folds = self.count_planned_folds(design, speaker) - sizes.tested_folds
        if added_folds <= 0:
            return 1
        added_prompts = (sizes.prompts - sizes.tested_prompts) * added_folds / (sizes.folds - sizes.tested_folds)
        return 1 + added_prompts / sizes.tested_prompts

    def count_new_trials(self, design: Design) -> int:
        """Return the number of trials of `design` that have no result, as `launch --dry-run` counts them."""
        return sum(self._count_new_trials_by_arm(design).values())

    def estimate_seconds(self, design: Design) -> float | None:
        """Estimate the elapsed time of the new trials, from the stored trials' durations and their parallelism.

        Returns:
            The time, which includes a search's candidates but no warm start. None if no duration is stored.
        """
        intervals = self._source.intervals
        durations = {key: finished - started for key, (started, finished) in intervals.items()}
        total_duration = sum(durations.values())
        if total_duration <= 0:
            return None
        candidate_factors = self._compute_candidate_factors()
        # Arms with identical recipes have the same keys, and arms that differ only in decoding share their adapters.
        own_seconds = {}
        reused_seconds = defaultdict(list)
        for (speaker, arm), trial_count in self._count_new_trials_by_arm(design).items():
            keys = tuple(trial.key for trial in self._trials[speaker, arm])
            duration = fmean([durations[key] for key in keys if key in durations] or durations.values())
            own_seconds[keys] = trial_count * duration * (1 + candidate_factors[arm])
            reused_duration = fmean(self._source.reused_seconds.get(key, 0) for key in keys)
            reused_seconds[tuple(key[:ADAPTER_KEY_LENGTH] for key in keys)].append(trial_count * reused_duration)
        # If every arm reused an adapter that an earlier launch trained, a new run must train one.
        work_seconds = sum(own_seconds.values()) + sum(map(min, reused_seconds.values()))
        return work_seconds * _measure_union(intervals.values()) / total_duration

    def list_overrides(self, design: Design) -> list[str]:
        """Return the assignments that turn the current design into `design`."""
        overrides = []
        if design.seeds != self.current.seeds:
            overrides.append(f"seeds=[{','.join(map(str, design.seeds))}]")
        if design.cross_validate != self.current.cross_validate:
            overrides.append("split.cross_validate=true")
        return overrides

    def format_command(self, design: Design) -> str | None:
        """Return the shell command that launches `design`, or None if the sweep file's location is not known."""
        launch = self._manifest.launch
        if launch is None or self._source.path is None:
            return None
        working_directory = Path(launch.working_directory)
        if not (working_directory.is_dir() and (working_directory / launch.sweep_file).is_file()):
            return None

        arguments = ["dyssweep", "launch", launch.sweep_file]
        sweep_directory = self._source.path.resolve()
        if sweep_directory.is_relative_to(working_directory):
            sweep_directory = sweep_directory.relative_to(working_directory)
        if sweep_directory != RUNS_DIRECTORY / self._manifest.name:
            arguments += ["--out", str(sweep_directory)]
        if launch.local:
            arguments.append("--local")
        if launch.address:
            arguments += ["--address", launch.address]
        overrides = _merge_overrides(launch.overrides, self.list_overrides(design))
        command = f"{shlex.join(arguments)} {format_set_options(overrides)}".rstrip()
        if Path.cwd() != working_directory:
            return f"cd {shlex.quote(str(working_directory))} && {command}"
        return command

    def _iter_extensions(self) -> Iterator[Design]:
        """Yield more seeds with the current split while that adds folds, and then each cross-validated design."""
        current = self.current
        is_rotating = self.fold_count > 1 and not current.cross_validate
        tested_folds = {seed % self.fold_count for seed in current.seeds}
        seeds_of_untested_folds = [fold for fold in range(self.fold_count) if fold not in tested_folds]
        max_added_count = max(_MAX_SEED_COUNT - len(current.seeds), len(current.seeds)) if current.seeds else 0
        for added_count in range(max_added_count + 1):
            if is_rotating and 0 < added_count <= len(seeds_of_untested_folds):
                yield Design(tuple(sorted([*current.seeds, *seeds_of_untested_folds[:added_count]])), False)
            if is_rotating or added_count:
                added_seeds = islice((seed for seed in count() if seed not in current.seeds), added_count)
                yield Design(tuple(sorted([*current.seeds, *added_seeds])), is_rotating or current.cross_validate)

    def _get_speaker_sizes(self, speaker: str, tested_folds: int, tested_prompts: int) -> _SpeakerSizes:
        fold_count = self.get_fold_count(speaker)
        if speaker in self._manifest.coverage:
            prompt_count = self._manifest.coverage[speaker].prompts
        elif self._manifest.settings["split"]["by"] == "prompt":
            # Folds by prompt differ by at most one prompt, so this is off by less than the number of folds.
            prompt_count = round(tested_prompts * fold_count / tested_folds)
        else:
            prompt_count = tested_prompts  # the other folds may repeat the same prompts
        return _SpeakerSizes(fold_count, max(prompt_count, tested_prompts), tested_folds, tested_prompts)

    def _count_new_trials_by_arm(self, design: Design) -> dict[tuple[str, str], int]:
        stored_keys = self._source.intervals
        if self.has_outdated_keys and (design != self.current or self._source.unfinished_count):
            stored_keys = {}
        counts = {}
        for (speaker, arm), trials in self._trials.items():
            planned_count = self.count_planned_runs(design, speaker, has_seeds=trials[0].seed is not None)
            counts[speaker, arm] = planned_count - sum(trial.key in stored_keys for trial in trials)
        return counts

    def _compute_candidate_factors(self) -> dict[str, float]:
        """Return the number of candidates' trials for each test trial, by arm. It is 0 for an arm with no search."""
        test_trial_counts = Counter(trial.arm for trial in self._manifest.trials)
        factors: dict[str, float] = defaultdict(float)
        for history in self._source.searches:
            arm = history.record.arm
            factors[arm] += sum(len(candidate.trials) for candidate in history.candidates) / test_trial_counts[arm]
        return factors


def format_set_options(overrides: Iterable[str]) -> str:
    """Return `overrides` as options of `dyssweep launch`, quoted for a POSIX shell."""
    return " ".join(f"--set {shlex.quote(assignment)}" for assignment in overrides)


def _merge_overrides(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    """Concatenate assignments, without the earlier ones to a key that a later one replaces, or to its items."""
    keys = {assignment.partition("=")[0] for assignment in later}
    prefixes = tuple(key + separator for key in keys for separator in "=.")
    return [*(assignment for assignment in earlier if not assignment.startswith(prefixes)), *later]


def _measure_union(intervals: Iterable[tuple[float, float]]) -> float:
    """Return the total length of the union of (start, end) `intervals`."""
    length = 0.0
    latest_end = float("-inf")
    for start, end in sorted(intervals):
        length += max(end - max(start, latest_end), 0)
        latest_end = max(latest_end, end)
    return length
