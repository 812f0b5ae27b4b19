"""Summary statistics of a study's candidates, for the report and MLflow."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dyssweep.storage.records import Candidate, StudyRecord


@dataclass
class StudyHistory:
    """A study's `record` and its stored `candidates`, in order of proposal."""

    record: StudyRecord
    candidates: list[Candidate]

    @property
    def ended_candidates(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.state != "running"]

    @property
    def state(self) -> Literal["chosen", "unfinished", "failed"]:
        """`chosen` if there is a winner, and `failed` if every candidate has ended and none was scored."""
        if self.record.choice:
            return "chosen"
        if len(self.ended_candidates) == self.record.candidates and self.counts["scored"] == 0:
            return "failed"
        return "unfinished"

    @property
    def winner(self) -> Candidate | None:
        choice = self.record.choice
        if choice is None:
            return None
        return next((candidate for candidate in self.candidates if candidate.number == choice.number), None)

    @property
    def counts(self) -> dict[str, int]:
        """Counts over the candidates that have ended.

        `scored`, `stopped` and `failed` count candidates by state. `trials` counts their trials, and
        `trials_unstopped` is what that count would have been without pruning.
        """
        candidates = self.ended_candidates
        states = [candidate.state for candidate in candidates]
        trial_count = sum(len(candidate.trials) for candidate in candidates)
        pruned_trial_count = sum(
            self.record.stages[-1] - len(candidate.trials) for candidate in candidates if candidate.state == "stopped"
        )
        return {
            "scored": states.count("scored"),
            "stopped": states.count("stopped"),
            "failed": states.count("failed"),
            "trials": trial_count,
            "trials_unstopped": trial_count + pruned_trial_count,
        }

    @property
    def running_best_scores(self) -> dict[int, float]:
        """The lowest score up to each ended candidate, by number, starting at the first scored candidate.

        The WER of a pruned candidate is ignored, because it was measured on fewer trials.
        """
        best_scores = {}
        best_score = math.inf
        for candidate in self.ended_candidates:
            if candidate.score is not None:
                best_score = min(best_score, candidate.score)
            if math.isfinite(best_score):
                best_scores[candidate.number] = best_score
        return best_scores

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each parameter's fANOVA importance. Empty if there is too little data to estimate them."""
        from dyssweep.search.optuna_sampler import compute_importances  # Optuna is slow to import

        return compute_importances(self.record.ranges, self.candidates)
