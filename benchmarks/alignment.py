"""Measure how accurately each kind of features aligns recordings, and locates the edits spliced into them."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from dyssweep.alignment.feature_spec import resolve_feature_spec
from dyssweep.alignment.path import align_frames, realign_with_drops

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.splices import FALSE_START, compute_iou, generate_self_pairs, generate_word_sequence_pairs, load_waveforms

EDIT_COLUMNS = ("repeat", "foreign", "pause", "missing", FALSE_START)


def evaluate_pairs(extractor, pairs):
    """Return one table row: the word boundary error, each edit's median IoU, and the share dropped from clean pairs."""
    ious_by_edit = defaultdict(list)
    clean_dropped_shares = []
    boundary_errors = []
    for pair in pairs:
        alignment = align_frames(extractor.extract_frames(pair.reference), extractor.extract_frames(pair.sample))
        drop_alignment = realign_with_drops(alignment)
        if pair.span:
            side = "reference" if pair.edit == "missing" else "sample"
            ious_by_edit[pair.edit].append(compute_iou(drop_alignment.dropped[side], pair.span))
            continue
        clean_dropped_shares.append(drop_alignment.dropped_share("sample") + drop_alignment.dropped_share("reference"))
        if pair.word_boundaries is not None:
            frame_centers = alignment.path + 0.5 / extractor.rate
            for boundary in pair.word_boundaries:
                boundary_errors.append(np.linalg.norm(frame_centers - boundary, axis=1).min())

    boundary_cell = f"{1000 * np.mean(boundary_errors):.0f}" if boundary_errors else ""
    iou_cells = [f"{np.median(ious_by_edit[edit]):.2f}" if ious_by_edit[edit] else "" for edit in EDIT_COLUMNS]
    return [boundary_cell, *iou_cells, f"{np.mean(clean_dropped_shares):.1%}"]


def generate_pair_sets(arguments):
    """Return the pairs for each kind of reference."""
    rng = np.random.default_rng(arguments.seed)
    sentence_waveforms = load_waveforms(arguments.sentences, arguments.speakers)
    word_waveforms = load_waveforms(arguments.words)
    recording_range = slice(arguments.first_take, None)
    pair_sets = {"The same recording": list(generate_self_pairs(sentence_waveforms, arguments.pairs, rng))}
    for name, speaker_count in (("Another recording", 1), ("Another speaker", 2)):
        pairs = generate_word_sequence_pairs(
            word_waveforms, arguments.pairs, rng, speaker_count=speaker_count, recording_range=recording_range
        )
        pair_sets[name] = list(pairs)
    return pair_sets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", help="a corpus of sentences by two or more speakers")
    parser.add_argument("words", help="a corpus in which two or more speakers each say six or more words several times")
    parser.add_argument("--speakers", nargs="+", help="the speakers to use from the corpus of sentences")
    parser.add_argument("--first-take", type=int, default=0, help="the index of each word's first recording to use")
    parser.add_argument("--features", nargs="+", default=["mfcc", "whisper"])
    parser.add_argument("--pairs", type=int, default=60, help="the number of pairs for each table cell")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    pair_sets = generate_pair_sets(arguments)
    print(
        "| Reference | Features | Word boundary error (ms) | Repeat | Foreign | Pause | Missing | False start "
        "| Dropped from clean pairs |"
    )
    print("| --- | --- " + "| --: " * 7 + "|")
    for kind in arguments.features:
        extractor = resolve_feature_spec(kind).load_extractor()
        for name, pairs in pair_sets.items():
            print(f"| {name} | {kind} | {' | '.join(evaluate_pairs(extractor, pairs))} |", flush=True)


if __name__ == "__main__":
    main()
