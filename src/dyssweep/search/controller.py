"""Hyperparameter search by TPE sampling with median pruning, as a deterministic state machine with no I/O.

A candidate is evaluated in stages, each of which adds trials. After every stage but the last, the median stopping rule
prunes it if its development WER is above the median of the earlier candidates at the same stage.

Each proposal and each pruning decision depends only on a fixed set of earlier candidates, and waits for them. So the
order in which trials end has no effect, and a study is resumed by replaying its stored proposals.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any, Literal

from dyssweep.config.parameters import ParameterValues
from dyssweep.errors import DyssweepError
from dyssweep.search.outcomes import DevelopmentCounts, TrialFailure, TrialOutcomes
from dyssweep.search.spec import StudySpec
from dyssweep.storage.events import CandidateUpdated, StudyCompleted, TrialFailed
from dyssweep.storage.records import Candidate, StudyChoice
from dyssweep.training.spec import TrialSpec

STARTUP_CANDIDATE_COUNT = 8
"""The number of initial candidates that are sampled at random, like `n_startup_trials` of Optuna's `TPESampler`."""

MIN_CANDIDATES_FOR_PRUNING = 3
"""A candidate is not pruned at a stage unless at least this many earlier candidates have completed that stage."""

MIN_DEFAULT_CONCURRENCY = 4
"""If `search.at_once` is unset, at least this many candidates may run concurrently."""

DEFAULT_CONCURRENCY_DIVISOR = 3
"""If `search.at_once` is unset, the concurrency grows to the number of candidates so far divided by this."""

_WER_DECIMALS = 12
"""Mean WERs that are equal to this many decimals are tied, so that floating-point error never selects the winner."""

StudyAction = CandidateUpdated | StudyCompleted | TrialFailed | TrialSpec
"""An event to store, or a trial to run unless it already has an outcome."""


class StudyController:
    """Decides which candidates of a study are proposed, pruned and selected. The caller runs their trials.

    Args:
        study: The study to control.
        stored_proposals: The values of the candidates that earlier launches proposed, in order.
        outcomes: The outcomes of the trials that have ended. The caller adds to this mapping between calls to
            `advance`.

    Attributes:
        candidates: The candidates so far, in order of proposal.
    """

    def __init__(
        self, study: StudySpec, stored_proposals: Iterable[Mapping[str, Any]], outcomes: TrialOutcomes
    ) -> None:
        self.study = study
        self.candidates: list[Candidate] = []
        self._stored_proposals = [dict(values) for values in stored_proposals]
        self._outcomes = outcomes
        self._is_complete = False
        self._revived_number: int | None = None
        # Both are keyed by candidate number. `_running_trials` has the trials of every stage of each running candidate.
        self._running_trials: dict[int, list[TrialSpec]] = {}
        self._character_error_rates: dict[int, float] = {}

    def advance(self, *, propose: bool = False) -> Iterator[StudyAction]:
        """Yield every action that the current outcomes allow.

        Args:
            propose: Whether to sample new candidates. If false, only the stored proposals are replayed.
        """
        for number in list(self._running_trials):
            yield from self._update_candidate(self.candidates[number - 1], always_notify=False)
        yield from self._add_candidates(propose)
        while not self._is_complete and self._have_all_candidates_ended():
            states = {candidate.state for candidate in self.candidates}
            if "stopped" in states and "scored" not in states:
                yield from self._revive_best_pruned_candidate()
            else:
                self._is_complete = True
                yield from self._select_winner()

    def _have_all_candidates_ended(self) -> bool:
        return len(self.candidates) >= self.study.record.candidates and not self._running_trials

    def _add_candidates(self, propose: bool) -> Iterator[StudyAction]:
        while len(self.candidates) < self.study.record.candidates:
            index = len(self.candidates)
            if index < len(self._stored_proposals):
                values = self._stored_proposals[index]
            elif propose and self._can_propose():
                values = self._sample_values()
            else:
                return
            candidate = Candidate(number=index + 1, values=values)
            self.candidates.append(candidate)
            try:
                self._running_trials[candidate.number] = self.study.build_development_trials(values)
            except DyssweepError as error:
                candidate.state = "failed"
                candidate.problem = str(error)
            yield from self._update_candidate(candidate, always_notify=True)

    def _count_prerequisites(self) -> int:
        """Return how many of the first candidates must have ended before the next one is proposed.

        The candidates after those, including the new one, are at most `search.at_once`. If that is unset, the startup
        candidates all run concurrently.
        """
        candidate_count = len(self.candidates)
        concurrency = self.study.settings.at_once
        if concurrency is None:
            if candidate_count < STARTUP_CANDIDATE_COUNT:
                return 0
            concurrency = max(MIN_DEFAULT_CONCURRENCY, candidate_count // DEFAULT_CONCURRENCY_DIVISOR)
        return max(0, candidate_count + 1 - concurrency)

    def _can_propose(self) -> bool:
        prerequisite_count = self._count_prerequisites()
        return all(number > prerequisite_count for number in self._running_trials)

    def _sample_values(self) -> ParameterValues:
        """Sample the next candidate. TPE observes only its prerequisites, even if later candidates have ended."""
        from dyssweep.search.optuna_sampler import propose_values  # Optuna is slow to import

        is_startup = len(self.candidates) < STARTUP_CANDIDATE_COUNT
        observed_count = 0 if is_startup else self._count_prerequisites()
        observed = self.candidates[:observed_count]
        pending = self.candidates[observed_count:]
        return propose_values(self.study.record.ranges, observed, pending, self.study.settings.seed)

    def _update_candidate(self, candidate: Candidate, *, always_notify: bool) -> Iterator[StudyAction]:
        """Advance `candidate`, then yield its new state if it changed, followed by its newly scheduled trials."""
        previous_stage_count = len(candidate.stages)
        previous_trial_count = len(candidate.trials)
        self._advance_stages(candidate)
        new_trials = self._running_trials.get(candidate.number, [])[previous_trial_count : len(candidate.trials)]
        has_ended = candidate.state != "running"
        if has_ended:
            self._running_trials.pop(candidate.number, None)
        if always_notify or has_ended or new_trials or len(candidate.stages) > previous_stage_count:
            yield CandidateUpdated(self.study.record.key, candidate.model_copy(deep=True))
        yield from new_trials

    def _advance_stages(self, candidate: Candidate) -> None:
        """Schedule and score the stages of `candidate`, until it ends or must wait."""
        while candidate.state == "running":
            stage_trial_count = self.study.record.stages[len(candidate.stages)]
            if len(candidate.trials) >= stage_trial_count:
                if any(trial.key not in self._outcomes for trial in candidate.trials):
                    return
                self._score_stage(candidate)
                continue
            match self._apply_median_rule(candidate):
                case "wait":
                    return
                case "prune":
                    candidate.state = "stopped"
                case "continue":
                    self._schedule_trials(candidate, stage_trial_count)

    def _apply_median_rule(self, candidate: Candidate) -> Literal["continue", "prune", "wait"]:
        """Compare the WER at the candidate's latest stage with the median of the earlier candidates at that stage.

        They have all had the same speakers, seeds and folds, so a speaker's difficulty does not affect the comparison.
        The decision waits for any earlier candidate that is running and has not yet completed the stage.
        """
        stage_count = len(candidate.stages)
        if stage_count == 0 or candidate.number == self._revived_number:
            return "continue"
        earlier_rates = []
        for earlier in self.candidates[: candidate.number - 1]:
            if len(earlier.stages) >= stage_count:
                earlier_rates.append(earlier.stages[stage_count - 1])
            elif earlier.state == "running":
                return "wait"
        if len(earlier_rates) >= MIN_CANDIDATES_FOR_PRUNING and candidate.stages[-1] > median(earlier_rates):
            return "prune"
        return "continue"

    def _schedule_trials(self, candidate: Candidate, trial_count: int) -> None:
        templates = self.study.templates[:trial_count]
        specs = self._running_trials[candidate.number][:trial_count]
        candidate.trials = [
            template.placeholder.model_copy(update={"key": spec.key})
            for template, spec in zip(templates, specs, strict=True)
        ]

    def _score_stage(self, candidate: Candidate) -> None:
        """Append the mean of the speakers' WERs to `candidate.stages`. One failed trial fails the candidate."""
        counts_by_speaker: dict[str, list[DevelopmentCounts]] = defaultdict(list)
        for trial in candidate.trials:
            outcome = self._outcomes[trial.key]
            if isinstance(outcome, TrialFailure):
                candidate.state = "failed"
                candidate.problem = f"{trial.speaker}: {outcome.message}"
                return
            counts_by_speaker[trial.speaker].append(outcome)
        wer_by_speaker = {speaker: _compute_wer(counts) for speaker, counts in counts_by_speaker.items()}
        candidate.stages.append(fmean(wer_by_speaker.values()))
        if len(candidate.stages) == len(self.study.record.stages):
            candidate.state = "scored"
            candidate.speakers = wer_by_speaker
            self._character_error_rates[candidate.number] = fmean(map(_compute_cer, counts_by_speaker.values()))

    def _revive_best_pruned_candidate(self) -> Iterator[StudyAction]:
        """Resume the pruned candidate with the most stages and then the lowest WER, and exempt it from pruning.

        This is needed when every candidate that was not pruned has failed at a later stage.
        """
        pruned = [candidate for candidate in self.candidates if candidate.state == "stopped"]
        best = min(pruned, key=lambda candidate: (-len(candidate.stages), candidate.stages[-1]))
        best.state = "running"
        self._revived_number = best.number
        self._running_trials[best.number] = self.study.build_development_trials(best.values)
        yield from self._update_candidate(best, always_notify=True)

    def _select_winner(self) -> Iterator[StudyAction]:
        """Yield the study's choice and its test trials. With no scored candidate, fail the test trials instead."""
        study = self.study
        scored = [candidate for candidate in self.candidates if candidate.state == "scored"]
        if not scored:
            failed = next(candidate for candidate in self.candidates if candidate.problem)
            message = f"Every candidate of its study failed. Candidate {failed.number}: {failed.problem}"
            for template in study.templates:
                yield TrialFailed(template.placeholder.key, message)
            return
        winner = min(scored, key=self._get_ranking_key)
        test_trials = study.build_test_trials(winner.values)
        recipe = study.build_recipe(winner.values).model_dump(mode="json")
        keys = {template.placeholder.key: spec.key for template, spec in zip(study.templates, test_trials, strict=True)}
        yield StudyCompleted(study.record.key, StudyChoice(number=winner.number, recipe=recipe, keys=keys))
        yield from test_trials

    def _get_ranking_key(self, candidate: Candidate) -> tuple[float, float, int]:
        """Rank by WER, then by character error rate, then by order of proposal."""
        wer = round(candidate.stages[-1], _WER_DECIMALS)
        return wer, self._character_error_rates[candidate.number], candidate.number


def _compute_wer(trials: Sequence[DevelopmentCounts]) -> float:
    word_count = sum(counts.words for counts in trials)
    return sum(counts.errors for counts in trials) / max(word_count, 1)


def _compute_cer(trials: Sequence[DevelopmentCounts]) -> float:
    character_count = sum(counts.characters for counts in trials)
    return sum(counts.character_errors for counts in trials) / max(character_count, 1)
