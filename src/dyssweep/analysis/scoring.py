"""Alignment of hypotheses with references through jiwer, and error counts, including the SAP challenge's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, starmap
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from dyssweep.analysis.readings import match_readings
from dyssweep.common.markup import remove_markup
from dyssweep.common.scripts import has_unspaced_script, join_tokens, split_tokens
from dyssweep.common.text import normalize_text
from dyssweep.corpus.sap_markup import UNKNOWN_WORD, has_unknown_words, parse_markup

if TYPE_CHECKING:
    from jiwer import AlignmentChunk

SCORING_VERSION = 2
"""Raise this whenever a change to normalisation or to `score_transcript` alters a score."""

UNITS_BY_METRIC = {"wer": "word", "cer": "character", "mer": "token"}
"""What each error rate counts. A token is a word, or a character of an unspaced script."""

TokenPair = tuple[Sequence[str], Sequence[str]]
"""A reference and a hypothesis, each as a list of words, or as a string of characters."""

Tokenizer = Callable[[str], Sequence[str]]
"""Splits a text into tokens (`split_tokens`), or leaves it as a sequence of characters (`str`)."""

# Large enough to amortise a call to jiwer, and small enough that its output seldom triggers the garbage collector.
_BATCH_SIZE = 32


@dataclass(frozen=True)
class ErrorCounts:
    """One utterance's error counts and reference lengths. The attributes are named as the result columns."""

    errors: int
    words: int
    substitutions: int
    deletions: int
    insertions: int
    character_errors: int
    characters: int


class ScoredTranscript(NamedTuple):
    """A reference and a hypothesis as they were scored, and the counts that `count_errors` gives for them."""

    reference: str
    hypothesis: str
    counts: ErrorCounts


class Edit(NamedTuple):
    """One substitution, deletion or insertion.

    Attributes:
        reference_index: The index of the reference token. An insertion precedes the token at this index.
        reference_token: The reference token, or "" for an insertion.
        hypothesis_token: The hypothesis token, or "" for a deletion.
    """

    reference_index: int
    reference_token: str
    hypothesis_token: str


def score_transcript(
    reference: str,
    hypothesis: str,
    sap_transcript: str = "",
    language: str = "en",
    normalizer: Callable[[str], str] | None = None,
) -> ScoredTranscript:
    """Score one utterance. The arguments are those of `prepare_texts`."""
    texts = prepare_texts(reference, hypothesis, sap_transcript, language, normalizer)
    return ScoredTranscript(*texts, count_errors(*texts))


def prepare_texts(
    reference: str,
    hypothesis: str,
    sap_transcript: str = "",
    language: str = "en",
    normalizer: Callable[[str], str] | None = None,
) -> tuple[str, str]:
    """Return the reference and the hypothesis as they are scored. The reference does not depend on the hypothesis.

    Args:
        reference: The unnormalised reference.
        hypothesis: The unnormalised hypothesis.
        sap_transcript: The reference with SAP markup, or "". Hypothesis words at its unknown words are removed.
        language: The language tag of the texts.
        normalizer: Replaces `normalize_text`. A numeral then has only the form that it returns.
    """
    is_partly_unknown = has_unknown_words(sap_transcript)
    if is_partly_unknown:
        reference = parse_markup(sap_transcript).without_disfluencies
    if normalizer:
        reference, hypothesis = (
            join_tokens(normalizer(remove_markup(text)).split()) for text in (reference, hypothesis)
        )
    else:
        reference, hypothesis = normalize_text(reference, language), match_readings(reference, hypothesis, language)
    return remove_unknown_matches(reference, hypothesis) if is_partly_unknown else (reference, hypothesis)


def name_token_metric(references: Iterable[str]) -> str:
    """Return the name of the error rate over the tokens of the normalised `references`.

    Returns:
        `wer` if the tokens are words, `cer` if they are the characters of unspaced scripts, and `mer` (mixed error
        rate) if there are both.
    """
    references = list(references)
    if not any(map(has_unspaced_script, references)):
        return "wer"
    return "cer" if all(len(token) == 1 for text in references for token in split_tokens(text)) else "mer"


def count_errors(reference: str, hypothesis: str) -> ErrorCounts:
    """Count word and character errors, with no normalisation except of whitespace. Either text may be empty."""
    reference_words = split_tokens(reference)
    hypothesis_words = split_tokens(hypothesis)
    reference_characters = join_tokens(reference_words)
    [edits] = align_pairs([(reference_words, hypothesis_words)])
    [character_errors] = compute_edit_distances([(reference_characters, join_tokens(hypothesis_words))])
    deletions = sum(edit.hypothesis_token == "" for edit in edits)
    insertions = sum(edit.reference_token == "" for edit in edits)
    return ErrorCounts(
        errors=len(edits),
        words=len(reference_words),
        substitutions=len(edits) - deletions - insertions,
        deletions=deletions,
        insertions=insertions,
        character_errors=character_errors,
        characters=len(reference_characters),
    )


def align_pairs(pairs: Iterable[TokenPair]) -> Iterator[list[Edit]]:
    """Yield a shortest list of edits, in reference order, for each of `pairs`.

    Pass many pairs in one call: they are consumed lazily and aligned in batches.
    """
    for (reference, hypothesis), chunks in _iter_alignments(pairs):
        edits = []
        for chunk in chunks:
            if chunk.type == "substitute":
                for offset in range(chunk.ref_end_idx - chunk.ref_start_idx):
                    index = chunk.ref_start_idx + offset
                    edits.append(Edit(index, reference[index], hypothesis[chunk.hyp_start_idx + offset]))
            elif chunk.type == "delete":
                for index in range(chunk.ref_start_idx, chunk.ref_end_idx):
                    edits.append(Edit(index, reference[index], ""))
            elif chunk.type == "insert":
                for token in hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]:
                    edits.append(Edit(chunk.ref_start_idx, "", token))
        yield edits


def compute_edit_distances(pairs: Iterable[TokenPair]) -> Iterator[int]:
    """Yield the Levenshtein distance of each of `pairs`, from the library that jiwer aligns with."""
    return starmap(Levenshtein.distance, pairs)


def score_two_references(
    utterances: Iterable[tuple[tuple[str, str], str]], tokenize: Tokenizer = split_tokens
) -> Iterator[tuple[float, float]]:
    """Score as the SAP challenge does, against whichever of two references gives the lower capped error rate.

    Args:
        utterances: Normalised `((with_disfluencies, without_disfluencies), hypothesis)` texts. `UNKNOWN_WORD` in a
            reference matches one word or none.
        tokenize: Selects words or characters as the unit.

    Yields:
        The error count, capped at the reference's length, and that length. On a tie, the means over both references.
    """
    for references, hypothesis in utterances:
        pairs = _build_token_pairs(references, hypothesis, tokenize)
        scores = [
            (min(distance, len(reference)), len(reference))
            for (reference, _), distance in zip(pairs, compute_edit_distances(pairs), strict=True)
        ]
        yield scores[0] if len(scores) == 1 else _select_lower_rate(*scores)


def remove_unknown_matches(reference: str, hypothesis: str) -> tuple[str, str]:
    """Return `reference` without its unknown words, and `hypothesis` without the words that are aligned to them."""
    reference_words = split_tokens(reference)
    hypothesis_words = split_tokens(hypothesis)
    matched_indices = set(_match_unknown_words(reference_words, hypothesis_words).values())
    known_words = [word for word in reference_words if word != UNKNOWN_WORD]
    unmatched_words = [word for index, word in enumerate(hypothesis_words) if index not in matched_indices]
    return join_tokens(known_words), join_tokens(unmatched_words)


def _iter_alignments(pairs: Iterable[TokenPair]) -> Iterator[tuple[TokenPair, list["AlignmentChunk"]]]:
    """Yield each of `pairs` with jiwer's alignment of it."""
    # Imported here because it takes a tenth of a second, and a table with precomputed counts does not need it.
    import jiwer

    # The input is already tokenised, so `list` replaces jiwer's text transforms.
    identity_transform: Any = list
    remaining_pairs = iter(pairs)
    while batch := list(islice(remaining_pairs, _BATCH_SIZE)):
        references: list[Any] = [list(reference) for reference, _ in batch]
        hypotheses: list[Any] = [list(hypothesis) for _, hypothesis in batch]
        output = jiwer.process_words(references, hypotheses, identity_transform, identity_transform)
        yield from zip(batch, output.alignments, strict=True)


def _build_token_pairs(references: tuple[str, str], hypothesis: str, tokenize: Tokenizer) -> list[TokenPair]:
    """Pair `hypothesis` with each distinct reference, after resolving the reference's unknown words."""
    hypothesis_tokens = tokenize(hypothesis)
    pairs = []
    for reference in dict.fromkeys(references):
        if UNKNOWN_WORD in reference:
            reference = _resolve_unknown_words(reference, hypothesis)
        pairs.append((tokenize(reference), hypothesis_tokens))
    return pairs


def _select_lower_rate(first: tuple[int, int], second: tuple[int, int]) -> tuple[float, float]:
    """Return the (errors, length) with the lower rate, or their means on a tie. A length of 0 has an infinite rate."""
    first_rate, second_rate = (errors / length if length else inf for errors, length in (first, second))
    if first_rate == second_rate:
        return (first[0] + second[0]) / 2, (first[1] + second[1]) / 2
    return first if first_rate < second_rate else second


def _resolve_unknown_words(reference: str, hypothesis: str) -> str:
    """Replace each unknown word in `reference` with the hypothesis word aligned to it, or remove it if none is."""
    hypothesis_words = split_tokens(hypothesis)
    reference_words = split_tokens(reference)
    matches = _match_unknown_words(reference_words, hypothesis_words)
    resolved_words = []
    for index, word in enumerate(reference_words):
        if index in matches:
            resolved_words.append(hypothesis_words[matches[index]])
        elif word != UNKNOWN_WORD:
            resolved_words.append(word)
    return join_tokens(resolved_words)


def _match_unknown_words(reference: Sequence[str], hypothesis: Sequence[str]) -> dict[int, int]:
    """Map the indices of unknown words in `reference` to the indices of the hypothesis words aligned to them.

    This is Levenshtein's dynamic programme with wildcards, which jiwer lacks. It minimises the number of errors first,
    and the number of unmatched unknown words second.
    """
    if UNKNOWN_WORD not in reference:
        return {}
    # An unmatched unknown word costs 1, so one error outweighs all of them together.
    error_cost = len(reference) + 1
    # Entry j is the (cost, matches) of the best alignment of the reference so far with hypothesis[:j].
    row: list[tuple[int, tuple[tuple[int, int], ...]]] = [
        (error_cost * length, ()) for length in range(len(hypothesis) + 1)
    ]
    for reference_index, reference_word in enumerate(reference):
        deletion_cost = 1 if reference_word == UNKNOWN_WORD else error_cost
        previous_row = row
        row = [(previous_row[0][0] + deletion_cost, ())]
        for hypothesis_index, hypothesis_word in enumerate(hypothesis):
            diagonal_cost, diagonal_matches = previous_row[hypothesis_index]
            if reference_word == UNKNOWN_WORD:
                diagonal_matches = (*diagonal_matches, (reference_index, hypothesis_index))
            elif reference_word != hypothesis_word:
                diagonal_cost += error_cost
            upper_cost, upper_matches = previous_row[hypothesis_index + 1]
            left_cost, left_matches = row[hypothesis_index]
            substitution = (diagonal_cost, diagonal_matches)
            deletion = (upper_cost + deletion_cost, upper_matches)
            insertion = (left_cost + error_cost, left_matches)
            row.append(min(substitution, deletion, insertion))
    _, matches = row[-1]
    return dict(matches)
