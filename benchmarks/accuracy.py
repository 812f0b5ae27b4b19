"""Test whether training on the compact window changes WER, with the full window as the baseline.

    python benchmarks/accuracy.py [CORPUS ...] [--checks NAME ...] [--out runs/accuracy]

The demo corpus is always included. Finished trials are kept, so a second call only prints the table. Differences are
in WER points. The capped difference counts at most one error for each word of a recording, as `--cap` does.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import dyssweep

SWEEP_FILE = Path(__file__).with_suffix(".yaml")
DEMO_OVERRIDES = ["speakers=[synthetic-mild, synthetic-moderate, synthetic-severe, synthetic-profound]"]
KEY_COLUMNS = ["speaker", "arm", "seed", "fold", "utterance", "prompt"]
RANDOM_AUGMENTATIONS = (
    "{tempo: {range: [0.8, 1.2]}}, {pitch: {range: [-2, 2], probability: 0.5}}, {gain: {range: [-12, 12]}}, "
    "{reverb: {range: [0.2, 0.6], probability: 0.3}}, {noise: {range: [10, 30], probability: 0.5}}, "
    "{vtlp: {range: [0.9, 1.1], probability: 0.5}}, {specaugment: {}}"
)


class Check(NamedTuple):
    overrides: list[str]
    speaker_counts: tuple[int, ...] = ()
    """The number of speakers from the demo corpus, then from each other corpus. Empty means all speakers."""


CHECKS = {
    "plain": Check(["split.cross_validate=true"]),
    "tempo": Check(["augment=[{tempo: {}}]", "split.cross_validate=true"], (4, 8)),
    "random": Check([f"augment=[{RANDOM_AUGMENTATIONS}]"], (4, 8)),
    "long": Check(["train.steps=200", "train.batch_size=2"], (4,)),
    "base": Check(["model=openai/whisper-base"], (2, 4)),
    "small": Check(["model=openai/whisper-small", "train.steps=12", "split.folds=4"], (1, 1)),
}


def run_check(check, corpora, output_directory):
    """Launch the sweep on each corpus, and return the adapted arms' results with a column of capped errors."""
    corpus_overrides = [DEMO_OVERRIDES]
    corpus_overrides += [["corpus.kind=auto", f"corpus.path={corpus.absolute()}"] for corpus in corpora]
    if check.speaker_counts:
        corpus_overrides = corpus_overrides[: len(check.speaker_counts)]
    tables = []
    for index, overrides in enumerate(corpus_overrides):
        options = {"out": output_directory / f"corpus-{index}", "overrides": [*overrides, *check.overrides]}
        if check.speaker_counts:
            speakers = list(dict.fromkeys(split.speaker for split in dyssweep.plan(SWEEP_FILE, **options).splits))
            options["overrides"].append(f"speakers={speakers[: check.speaker_counts[index]]}")
        outcome = dyssweep.launch(SWEEP_FILE, **options)
        if outcome.failed:
            raise SystemExit(f"Trials failed: {outcome.failed}")
        tables.append(dyssweep.results(outcome.folder).query("arm != 'zero-shot'"))
    table = pd.concat(tables, ignore_index=True)[[*KEY_COLUMNS, "errors", "words", "looped"]]
    return table.assign(capped=table[["errors", "words"]].min(axis=1))


def create_interaction_table(plain, augmented):
    """Return a table whose difference between arms is the interaction of the augmentation with the window."""
    swapped = plain.assign(arm=plain["arm"].map({"full": "compact", "compact": "full"}))
    merged = augmented.merge(swapped[[*KEY_COLUMNS, "errors", "capped"]], on=KEY_COLUMNS, suffixes=("", "_plain"))
    sums = {column: merged[column] + merged[f"{column}_plain"] for column in ("errors", "capped")}
    return merged[[*KEY_COLUMNS, "words"]].assign(**sums)


def print_row(name, table, include_rates=True):
    comparison = dyssweep.pooled(table, "full").iloc[0]
    capped_table = table[[*KEY_COLUMNS, "words"]].assign(errors=table["capped"])
    capped_comparison = dyssweep.pooled(capped_table, "full").iloc[0]
    word_count = table.query("arm == 'full'")["words"].sum()
    rates = [f"{comparison[column]:.1%}" if include_rates else "" for column in ("baseline_wer", "wer")]
    differences = [format_difference(comparison), format_difference(capped_comparison)]
    print("", name, comparison["speakers"], word_count, *rates, *differences, "", sep=" | ", flush=True)


def format_difference(comparison):
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*100 * comparison[["delta", "ci_low", "ci_high"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"))
    arguments = parser.parse_args()
    print("| Check | Speakers | Words | Full | Compact | Difference | Capped |\n| --- |" + " --: |" * 6)
    tables = {}
    for name in arguments.checks:
        table = run_check(CHECKS[name], arguments.corpora, arguments.out)
        tables[name] = table
        table.to_csv(arguments.out / f"{name}.csv", index=False)
        print_row(name, table)
        if name in ("tempo", "random") and "plain" in tables:
            print_row(f"{name} minus plain", create_interaction_table(tables["plain"], table), include_rates=False)


if __name__ == "__main__":
    main()
