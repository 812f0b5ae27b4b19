"""WER on unseen prompts for TORGO's eight speakers with dysarthria, with paired tests.

python benchmarks/torgo.py TORGO OUTPUT_DIRECTORY [--experiments recipe small parakeet] [--set key=value ...]

`recipe` compares the default adapter with one on the whole encoder, on whisper-base with 60 recordings. `small` and
`parakeet` train the default recipe on all of a speaker's recordings outside the test fold, which takes many hours on
a CPU. A trial whose result is already in OUTPUT_DIRECTORY is not run again.
"""

import argparse
from itertools import combinations
from pathlib import Path

import dyssweep
from dyssweep.config.models import ZERO_SHOT

SPEAKERS = {"development": ["F04", "F03", "M01", "M04"], "held-out": ["M03", "F01", "M02", "M05"]}
"""Recipes are selected on the development speakers only."""
ENCODER_ADAPTER = {"part": "encoder", "targets": ["attention", "mlp"], "strength": 0.75}
EXPERIMENTS = {
    "recipe": {
        "model": "openai/whisper-base",
        "split": {"enrolment": 60},
        "train": {"steps": 90, "batch_size": 4},
        "arms": {"default": {}, "encoder": {"adapter": ENCODER_ADAPTER}},
    },
    "small": {"model": "openai/whisper-small"},
    "parakeet": {"model": "nvidia/parakeet-ctc-0.6b"},
}
TEST_COLUMNS = ["delta", "ci_low", "ci_high", "p_value", "p_adjusted", "verdict"]


def run_experiment(name, corpus, output_directory, overrides):
    """Launch the experiment `name`, and return its results table."""
    sweep = {
        "name": f"torgo-{name}",
        "corpus": {"kind": "torgo", "path": str(corpus)},
        "speakers": [speaker for speakers in SPEAKERS.values() for speaker in speakers],
        "seeds": [0],
        "baseline": "default",
        "arms": {"default": {}},
    }
    outcome = dyssweep.launch(sweep | EXPERIMENTS[name], out=output_directory / name, overrides=overrides)
    if outcome.failed:
        raise SystemExit(f"Trials of {name} failed: {outcome.failed}")
    return dyssweep.results(outcome.folder)


def print_table(title, table):
    print(f"\n{title}\n{table.round(3).to_string()}")


def print_results(name, results):
    """Print each speaker's WER by arm, and the tests of each pair of arms."""
    groups = {speaker: group for group, speakers in SPEAKERS.items() for speaker in speakers}
    is_sentence = results["reference"].str.contains(" ")
    for part, rows in {"all": results, "sentences": results[is_sentence], "words": results[~is_sentence]}.items():
        counts = rows.groupby(["speaker", "arm"])[["errors", "words"]].sum()
        rates = (counts["errors"] / counts["words"]).unstack("speaker")
        print_table(f"{name}: WER, {part}", rates.assign(mean=rates.mean(axis="columns")))
    for baseline, arm in combinations(sorted(set(results["arm"]), key=lambda arm: (arm != ZERO_SHOT, arm)), 2):
        analysis = dyssweep.Analysis(results[results["arm"].isin([baseline, arm])], baseline)
        print_table(f"{name}: {arm} against {baseline}", analysis.comparisons().set_index("speaker")[TEST_COLUMNS])
        print_table("The mean over speakers", analysis.pooled(groups).set_index("group")[TEST_COLUMNS])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--set", action="append", default=[], help="an override, as for `dyssweep launch`")
    arguments = parser.parse_args()
    for name in arguments.experiments:
        print_results(name, run_experiment(name, arguments.corpus, arguments.output_directory, arguments.set))


if __name__ == "__main__":
    main()
