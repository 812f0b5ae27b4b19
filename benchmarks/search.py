"""Compare a hyperparameter search with the full grid: the trials that it saves, and the WER of its best candidate.

    python benchmarks/search.py [CORPUS [SPEAKER ...]]

The whole grid is trained once. A trial is a pure function of its recipe, so studies are then replayed on those results.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import dyssweep
from dyssweep.search.controller import StudyController
from dyssweep.search.outcomes import summarize_result
from dyssweep.storage.events import StudyCompleted

SWEEP_FILE = Path(__file__).with_suffix(".yaml")
# The values of search.candidates and search.stop_early.
SEARCH_SETTINGS = [(10, True), (15, True), (27, True), (15, False)]
SEED_COUNT = 100
RANDOM_SEARCH_REPEATS = 20


def replay_study(study, seed, outcomes):
    """Return the best candidate's WER and the trial count. `seed` also shuffles the order of speakers."""
    order = np.random.default_rng(seed).permutation(len(study.templates))
    shuffled = replace(
        study,
        templates=[study.templates[index] for index in order],
        settings=study.settings.model_copy(update={"seed": seed}),
    )
    controller = StudyController(shuffled, [], outcomes)
    [completion] = [action for action in controller.advance(propose=True) if isinstance(action, StudyCompleted)]
    best_candidate = controller.candidates[completion.choice.number - 1]
    return best_candidate.score, sum(len(candidate.trials) for candidate in controller.candidates)


def print_grid(candidates, scores):
    scores_by_value = defaultdict(list)
    for index in np.argsort(scores, kind="stable"):
        print(f"{scores[index]:6.1%}", *candidates[index].values.values())
        for name, value in candidates[index].values.items():
            scores_by_value[name, str(value)].append(scores[index])
    for (name, value), value_scores in sorted(scores_by_value.items()):
        print(f"{name} = {value}: median {np.median(value_scores):.1%}, best {min(value_scores):.1%}")


def compare_with_grid(study, outcomes, grid_scores, rng):
    """Return the table cells for `study`. Regret is the mean excess WER over the grid's best, in points."""
    scores, trial_counts = np.array([replay_study(study, seed, outcomes) for seed in range(SEED_COUNT)]).T
    # Random search with the same number of trials, and no pruning.
    random_scores = [
        rng.choice(grid_scores, round(trial_count / len(study.templates)), replace=False).min()
        for trial_count in np.tile(trial_counts, RANDOM_SEARCH_REPEATS)
    ]
    best_score, _, third_score = np.sort(grid_scores)[:3]
    return [
        f"{trial_counts.mean():.0f}",
        f"{1 - trial_counts.mean() / len(outcomes):.0%}",
        f"{np.mean(scores == best_score):.0%}",
        f"{np.mean(scores <= third_score):.0%}",
        f"{100 * (scores.mean() - best_score):.1f}",
        f"{100 * (np.mean(random_scores) - best_score):.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="?", help="default: the synthetic demo corpus")
    parser.add_argument("speakers", nargs="*")
    arguments = parser.parse_args()
    overrides = []
    if arguments.corpus:
        overrides += ["corpus.kind=auto", f"corpus.path={arguments.corpus}"]
    if arguments.speakers:
        overrides.append(f"speakers=[{','.join(arguments.speakers)}]")

    directory = dyssweep.launch(SWEEP_FILE, overrides=overrides).folder
    plan = dyssweep.plan(SWEEP_FILE, out=directory, overrides=overrides)
    candidates = plan.store.load_candidates(plan.studies[0].record)
    keys = [trial.key for candidate in candidates for trial in candidate.trials]
    outcomes = {key: summarize_result(plan.store.load_result(key)) for key in keys}
    scores = np.array([np.inf if candidate.score is None else candidate.score for candidate in candidates])
    print_grid(candidates, scores)

    print(f"\nThe grid: {len(outcomes)} trials, best {scores.min():.1%}, median {np.median(scores):.1%}")
    print("| Candidates | Pruning | Trials | Saved | Finds the best | In the top 3 | Regret | Regret, random search |")
    print("|" + " --: |" * 8)
    rng = np.random.default_rng(0)
    for candidate_count, stop_early in SEARCH_SETTINGS:
        override = f"arms.best.search={{scope: shared, candidates: {candidate_count}, stop_early: {stop_early}}}"
        [study] = dyssweep.plan(SWEEP_FILE, out=directory, overrides=[*overrides, override]).studies
        print("", candidate_count, stop_early, *compare_with_grid(study, outcomes, scores, rng), "", sep=" | ")


if __name__ == "__main__":
    main()
