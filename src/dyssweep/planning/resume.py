"""Computing the pending work of a plan, from the files in its sweep directory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dyssweep.config.models import Recipe
from dyssweep.config.parameters import ParameterValues
from dyssweep.errors import DyssweepError
from dyssweep.search.controller import StudyController
from dyssweep.search.outcomes import DevelopmentCounts, TrialFailure, TrialOutcome, summarize_result
from dyssweep.search.spec import StudySpec
from dyssweep.storage.events import StudyCompleted
from dyssweep.storage.records import Candidate, SweepManifest
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.training.reuse import SourceIndex
from dyssweep.training.spec import TrialSpec

_COMPLETED_TEST_TRIAL = DevelopmentCounts(0, 0, 0, 0)
"""The outcome that marks a test trial as completed. Its result is not loaded, because no study reads it."""


@dataclass(frozen=True)
class PendingWork:
    """The trials and studies that a launch must run. It is falsy if there are none.

    Attributes:
        trials: The test trials that have no result. Their warm starts are not listed.
        studies: Each study that has no winner, with the values of its stored proposals.
        outcomes: The outcomes, by key, of the trials that must not be run again if a study requests them.
        stored_trials: The directories, by key, of the completed trials that these need: warm starts, and the sources
            of adapters and transcripts to reuse.
    """

    trials: list[TrialSpec]
    studies: list[tuple[StudySpec, list[ParameterValues]]] = field(default_factory=list)
    outcomes: dict[str, TrialOutcome] = field(default_factory=dict)
    stored_trials: dict[str, Path] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.trials or self.studies)

    @cached_property
    def reusing_keys(self) -> set[str]:
        """The keys of the `trials` that reuse the work of a stored trial, or the adapter of an earlier one of them."""
        index = SourceIndex(self.stored_trials)
        keys = set()
        for trial in self.trials:
            if index.find_source(trial):
                keys.add(trial.key)
            elif trial.training:
                index.add(trial.key)
        return keys

    @property
    def representative_trials(self) -> list[TrialSpec]:
        """Trials that use all the required models and recordings.

        Any trial that may run is one of these, or differs from one only in its recipe.
        """
        study_trials = []
        for study, _ in self.studies:
            for template in study.templates:
                study_trials += [template.development_spec, template.test_spec]
        return [*self.trials, *study_trials, *self.warm_starts, *_list_warm_starts(study_trials)]

    @property
    def recipes(self) -> Iterator[Recipe]:
        """Recipes that together name every file that an augmentation may read."""
        for trial in self.trials:
            if trial.recipe:
                yield trial.recipe
        for space in dict.fromkeys(study.space for study, _ in self.studies):
            yield from space.sample_recipes()

    @property
    def max_trial_count(self) -> int:
        """An upper bound on the number of trials to run, not counting the warm starts of candidates."""
        # Each template yields one trial for each candidate, and one to test the winner.
        study_trial_count = sum((study.record.candidates + 1) * len(study.templates) for study, _ in self.studies)
        return len(self.trials) + len(self.warm_starts) + study_trial_count

    @property
    def warm_starts(self) -> list[TrialSpec]:
        """The distinct warm starts that must be trained for `trials`."""
        warm_starts = _list_warm_starts(trial for trial in self.trials if trial.key not in self.reusing_keys)
        return list({trial.key: trial for trial in warm_starts if trial.key not in self.stored_trials}.values())


@dataclass(frozen=True)
class ResumeState:
    """The progress of a plan.

    Attributes:
        manifest: The plan's manifest, with the winner of each study that has one.
        candidates: Each study's candidates, recomputed from the stored results, by study key.
        pending: The remaining work.
    """

    manifest: SweepManifest
    candidates: dict[str, list[Candidate]]
    pending: PendingWork


def load_resume_state(
    store: SweepStore,
    manifest: SweepManifest,
    trials: Iterable[TrialSpec],
    studies: Iterable[StudySpec],
    failures: Mapping[str, str],
) -> ResumeState:
    """Replay each study against the stored results, and list the trials that have no result. Nothing is written.

    Args:
        store: The sweep directory, which need not exist.
        manifest: The planned manifest, in which no study has a winner.
        trials: The trials of the arms that have no search.
        studies: The studies of the other arms.
        failures: The error messages, by key, of failed trials that must not be retried. Other failed trials are
            pending.
    """
    test_trials = {trial.key: trial for trial in trials}
    outcomes: dict[str, TrialOutcome] = {key: TrialFailure(message) for key, message in failures.items()}
    candidates = {}
    pending_studies = []
    pending_study_trials: list[TrialSpec] = []
    for study in studies:
        proposals = [candidate.values for candidate in store.load_candidates(study.record)]
        development_trials = _build_candidate_trials(study.build_development_trials, proposals)
        outcomes |= _load_outcomes(store, (trial.key for trial in development_trials))
        controller = StudyController(study, proposals, outcomes)
        actions = list(controller.advance())
        candidates[study.record.key] = controller.candidates
        completion = next((action for action in actions if isinstance(action, StudyCompleted)), None)
        if completion:
            manifest = manifest.apply_choice(completion.key, completion.choice)
            for action in actions:
                if isinstance(action, TrialSpec) and action.purpose == "test":
                    test_trials[action.key] = action
        elif study.templates[0].placeholder.key not in failures:
            pending_studies.append((study, proposals))
            candidate_test_trials = _build_candidate_trials(study.build_test_trials, proposals)
            outcomes |= _mark_completed_tests(store, (trial.key for trial in candidate_test_trials))
            pending_study_trials += development_trials + candidate_test_trials
            for template in study.templates:
                pending_study_trials += [template.development_spec, template.test_spec]

    if pending_studies:
        # A new proposal may repeat a recipe that another arm or an earlier study has already run.
        outcomes |= _mark_completed_tests(store, (key for key in test_trials if key not in outcomes))
        outcomes |= _load_outcomes(store, store.load_candidate_trial_keys() - outcomes.keys())
    pending_trials = [
        trial for key, trial in test_trials.items() if key not in failures and not _is_completed(store, key)
    ]
    stored_trials = _find_stored_trials(store, pending_trials + pending_study_trials)
    return ResumeState(manifest, candidates, PendingWork(pending_trials, pending_studies, outcomes, stored_trials))


def _build_candidate_trials(
    build_trials: Callable[[ParameterValues], list[TrialSpec]], proposals: Sequence[ParameterValues]
) -> list[TrialSpec]:
    trials = []
    for values in proposals:
        # Values that are invalid in combination have no trials. The controller records the error in the candidate.
        with suppress(DyssweepError):
            trials += build_trials(values)
    return trials


def _is_completed(store: SweepStore, key: str) -> bool:
    return store.get_trial_status(key) == "done"


def _load_outcomes(store: SweepStore, keys: Iterable[str]) -> dict[str, TrialOutcome]:
    return {key: summarize_result(store.load_result(key)) for key in keys if _is_completed(store, key)}


def _mark_completed_tests(store: SweepStore, keys: Iterable[str]) -> dict[str, TrialOutcome]:
    return {key: _COMPLETED_TEST_TRIAL for key in keys if _is_completed(store, key)}


def _list_warm_starts(trials: Iterable[TrialSpec]) -> list[TrialSpec]:
    return [trial.warm_start for trial in trials if trial.warm_start]


def _find_stored_trials(store: SweepStore, trials: Sequence[TrialSpec]) -> dict[str, Path]:
    """Return the directory, by key, of each trial's best intact source, or else of its completed warm start."""
    index = SourceIndex(store.list_trial_keys() if trials else ())
    keys = set()
    for trial in trials:
        source_key = next((key for key in index.iter_sources(trial) if _is_completed(store, key)), None)
        if source_key:
            keys.add(source_key)
        elif trial.warm_start and _is_completed(store, trial.warm_start.key):
            keys.add(trial.warm_start.key)
    return {key: store.get_trial_directory(key).absolute() for key in sorted(keys)}
