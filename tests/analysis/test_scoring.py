"""Error counts and alignments, checked against a plain dynamic programme and against NIST's sclite."""

import re
import subprocess
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import requires_program
from support.edit_distance import compute_edit_distance
from support.result_tables import build_transcript_table

from dyssweep import Analysis, read_transcripts
from dyssweep.analysis.scoring import (
    ErrorCounts,
    align_pairs,
    compute_edit_distances,
    count_errors,
    remove_unknown_matches,
    score_two_references,
)

WORD_LISTS = st.lists(st.sampled_from(["a", "an", "on"]), max_size=6)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("a b c", "a x c d", ErrorCounts(2, 3, 1, 0, 1, 3, 5)),
        ("a b", "", ErrorCounts(2, 2, 0, 2, 0, 3, 3)),
        ("", "a b c", ErrorCounts(3, 0, 0, 0, 3, 5, 0)),
        ("", "", ErrorCounts(0, 0, 0, 0, 0, 0, 0)),
        (" a\tb ", "a  b", ErrorCounts(0, 2, 0, 0, 0, 0, 3)),
        # Several alignments are equally short here. Stored results depend on which one is chosen.
        ("a b", "b c", ErrorCounts(2, 2, 2, 0, 0, 2, 3)),
        ("a b", "b a", ErrorCounts(2, 2, 0, 1, 1, 2, 3)),
    ],
)
def test_count_errors_matches_worked_examples(reference, hypothesis, expected):
    assert count_errors(reference, hypothesis) == expected


@given(WORD_LISTS, WORD_LISTS)
def test_error_counts_equal_edit_distance(reference_words, hypothesis_words):
    reference = " ".join(reference_words)
    hypothesis = " ".join(hypothesis_words)
    counts = count_errors(reference, hypothesis)
    assert counts.errors == compute_edit_distance(reference_words, hypothesis_words)
    assert counts.character_errors == compute_edit_distance(reference, hypothesis)
    assert counts.insertions - counts.deletions == len(hypothesis_words) - len(reference_words)


@given(WORD_LISTS, WORD_LISTS)
def test_edits_transform_reference_into_hypothesis(reference, hypothesis):
    [edits] = align_pairs([(reference, hypothesis)])
    words = list(reference)
    for edit in reversed(edits):
        if edit.reference_token:
            assert words.pop(edit.reference_index) == edit.reference_token
        if edit.hypothesis_token:
            words.insert(edit.reference_index, edit.hypothesis_token)
    assert words == hypothesis
    assert len(edits) == compute_edit_distance(reference, hypothesis)


def test_alignment_preserves_order_across_batches():
    pairs = [("x" * length, "") for length in range(100)]
    assert list(compute_edit_distances(iter(pairs))) == list(range(100))
    assert [len(edits) for edits in align_pairs(iter(pairs))] == list(range(100))
    assert list(align_pairs([])) == []


@given(st.lists(st.sampled_from(["a", "b", "unk"]), max_size=6), st.lists(st.sampled_from("abc"), max_size=6))
def test_unknown_word_matches_any_one_word_or_none(reference_words, hypothesis_words):
    alternatives = [["a", "b", "c", ""] if word == "unk" else [word] for word in reference_words]
    expansions = [" ".join(words).split() for words in product(*alternatives)]
    best_expansion = min(expansions, key=lambda words: (compute_edit_distance(words, hypothesis_words), -len(words)))
    errors = compute_edit_distance(best_expansion, hypothesis_words)
    length = len(best_expansion)

    reference = " ".join(reference_words)
    hypothesis = " ".join(hypothesis_words)
    [score] = score_two_references([((reference, reference), hypothesis)])
    assert score == (min(errors, length), length)

    known_reference, remaining_hypothesis = remove_unknown_matches(reference, hypothesis)
    assert known_reference.split() == [word for word in reference_words if word != "unk"]
    assert compute_edit_distance(known_reference.split(), remaining_hypothesis.split()) <= errors
    assert len(remaining_hypothesis.split()) >= len(hypothesis_words) - reference_words.count("unk")


def run_sclite(directory, table):
    """Write `reference.trn` and `hypothesis.trn`, and return each row's hits, substitutions, deletions, insertions."""
    for column in ("reference", "hypothesis"):
        lines = table[column] + " (" + table.utterance + ")\n"
        (directory / f"{column}.trn").write_text("".join(lines))
    command = "sctk sclite -r reference.trn trn -h hypothesis.trn trn -i spu_id -o pralign stdout"
    output = subprocess.run(command.split(), cwd=directory, capture_output=True, text=True, check=True).stdout
    scores_by_id = dict(re.findall(r"id: \((.*)\)\nScores: \(#C #S #D #I\) (.*)", output))
    return [tuple(map(int, scores_by_id[utterance.lower()].split())) for utterance in table.utterance]


@requires_program("sctk")
def test_speaker_totals_match_sclite(tmp_path):
    table = build_transcript_table(speaker_count=3, prompt_count=100, seed_count=1, error_rates={"baseline": 0.2})
    table[["hits", "substitutions", "deletions", "insertions"]] = run_sclite(tmp_path, table)
    expected = table.groupby("speaker").sum(numeric_only=True)

    transcripts = read_transcripts(tmp_path / "reference.trn", {"baseline": tmp_path / "hypothesis.trn"})
    rates = Analysis(transcripts, normalize=False).rates()
    assert rates.words.tolist() == (expected.hits + expected.substitutions + expected.deletions).tolist()
    expected_errors = expected.substitutions + expected.deletions + expected.insertions
    assert (rates.wer * rates.words).round().tolist() == expected_errors.tolist()


@requires_program("sctk")
def test_sclite_counts_more_errors_only_where_its_weighted_cost_is_lower(tmp_path):
    table = build_transcript_table(
        speaker_count=1, prompt_count=3000, seed_count=1, error_rates={"baseline": 1.0}, vocabulary=list("abcde")
    )
    table.loc[0, ["reference", "hypothesis"]] = "a b c d e", "x y z a b"
    extra_errors = []
    for row, sclite_counts in zip(table.itertuples(), run_sclite(tmp_path, table), strict=True):
        hits, substitutions, deletions, insertions = sclite_counts
        counts = count_errors(row.reference, row.hypothesis)
        assert counts.words == hits + substitutions + deletions
        sclite_cost = 4 * substitutions + 3 * (deletions + insertions)
        assert sclite_cost <= 4 * counts.substitutions + 3 * (counts.deletions + counts.insertions)
        extra_errors.append(substitutions + deletions + insertions - counts.errors)
    assert extra_errors[0] == 1
    assert min(extra_errors) == 0
