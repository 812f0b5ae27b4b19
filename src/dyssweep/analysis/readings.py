"""Matching a hypothesis with its reference where a written form, such as a numeral, has several readings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from dyssweep.common.markup import remove_markup
from dyssweep.common.scripts import join_tokens, split_tokens
from dyssweep.common.text import Tokens, find_numerals, normalize_text

_BEAM_WIDTH = 16
_DOTLESS_I_EVIDENCE = "\u0130\u0131"
_MAY_HAVE_ALTERNATIVES = re.compile(f"[\\d\u00bc-\u00be\u2150-\u215e{_DOTLESS_I_EVIDENCE}]|&frac")


class _Edge(NamedTuple):
    """Tokens that may replace the hypothesis tokens from index `start` to `end`."""

    start: int
    end: int
    tokens: Tokens


def has_alternative_readings(text: str) -> bool:
    """Return whether `match_readings` can differ from `normalize_text` for a pair that includes `text`."""
    return _MAY_HAVE_ALTERNATIVES.search(text) is not None


def match_readings(reference: str, hypothesis: str, language: str) -> str:
    """Normalise `hypothesis`, choosing the readings that minimise its edit distance from the normalised `reference`.

    Only the hypothesis is rewritten, so a reference has the same length for every arm. A numeral in the hypothesis may
    take any of its readings. Any reading of a numeral in the reference may be replaced with the canonical one.

    Args:
        reference: The unnormalised reference.
        hypothesis: The unnormalised hypothesis.
        language: The language tag of both.
    """
    normalized_hypothesis = normalize_text(hypothesis, language)
    if not has_alternative_readings(reference + hypothesis):
        return normalized_hypothesis
    normalized_reference = normalize_text(reference, language)
    if normalized_reference == normalized_hypothesis:
        return normalized_hypothesis

    reference_tokens = tuple(split_tokens(normalized_reference))
    hypothesis_tokens = tuple(split_tokens(normalized_hypothesis))
    edges = [
        *_iter_hypothesis_edges(hypothesis, language, hypothesis_tokens, reference_tokens),
        *_iter_reference_edges(reference, language, reference_tokens, hypothesis_tokens),
        *_iter_dotless_i_edges(reference, hypothesis, language, reference_tokens, len(hypothesis_tokens)),
    ]
    if not edges:
        return normalized_hypothesis
    return join_tokens(_find_closest_path(reference_tokens, hypothesis_tokens, edges))


def _iter_hypothesis_edges(hypothesis: str, language: str, tokens: Tokens, reference_tokens: Tokens) -> Iterator[_Edge]:
    """Yield the readings of each numeral that add a word of the reference, or have no other words."""
    vocabulary = set(reference_tokens)
    # A hypothesis with more numerals than this is a decoder loop, whose lattice would be slow to search.
    for start, end, readings in find_numerals(hypothesis, language)[: 2 * len(reference_tokens)]:
        missing_words = vocabulary.difference(tokens[start:end])
        for reading in filter(None, readings):
            if vocabulary.issuperset(reading) or not missing_words.isdisjoint(reading):
                yield _Edge(start, end, reading)


def _iter_reference_edges(reference: str, language: str, tokens: Tokens, hypothesis_tokens: Tokens) -> Iterator[_Edge]:
    """Yield the canonical reading of a numeral of `reference` wherever the hypothesis has another of its readings."""
    indices_by_token = defaultdict(list)
    for index, token in enumerate(hypothesis_tokens):
        indices_by_token[token].append(index)
    for start, end, readings in find_numerals(reference, language):
        for reading in filter(None, readings):
            for index in indices_by_token.get(reading[0], ()):
                if hypothesis_tokens[index : index + len(reading)] == reading:
                    yield _Edge(index, index + len(reading), tokens[start:end])


def _iter_dotless_i_edges(
    reference: str, hypothesis: str, language: str, reference_tokens: Tokens, hypothesis_length: int
) -> Iterator[_Edge]:
    """Match words that are equal under Turkish casing, if the texts have Turkish letters, whatever `language` is."""
    if not any(letter in reference or letter in hypothesis for letter in _DOTLESS_I_EVIDENCE):
        return
    turkish_reference, turkish_hypothesis = (
        split_tokens(normalize_text(remove_markup(text).replace("I", "\u0131"), language))
        for text in (reference, hypothesis)
    )
    if (len(turkish_reference), len(turkish_hypothesis)) != (len(reference_tokens), hypothesis_length):
        return
    spellings = defaultdict(list)
    for turkish_token, token in zip(turkish_reference, reference_tokens, strict=True):
        spellings[turkish_token].append(token)
    for index, turkish_token in enumerate(turkish_hypothesis):
        for token in spellings.get(turkish_token, ()):
            yield _Edge(index, index + 1, (token,))


def _find_closest_path(reference: Tokens, hypothesis: Tokens, edges: Sequence[_Edge]) -> Tokens:
    """Return the path through the hypothesis lattice that is closest to `reference`. A tie prefers the original tokens.

    This is a beam search, which ranks a partial path by completing it with the original tokens. It is exhaustive for
    a lattice of up to `_BEAM_WIDTH` paths.
    """

    def rank_paths(paths: list[Tokens], end: int) -> list[Tokens]:
        distinct_paths = dict.fromkeys(paths)
        return sorted(distinct_paths, key=lambda path: Levenshtein.distance(reference, path + hypothesis[end:]))

    edges_by_end = defaultdict(list)
    for edge in dict.fromkeys(edges):
        edges_by_end[edge.end].append(edge)
    nodes = sorted({0, len(hypothesis), *edges_by_end, *(edge.start for edge in edges)})
    paths_by_node: dict[int, list[Tokens]] = {0: [()]}
    for previous_node, node in pairwise(nodes):
        incoming_edges = [_Edge(previous_node, node, hypothesis[previous_node:node]), *edges_by_end[node]]
        paths = [path + edge.tokens for edge in incoming_edges for path in paths_by_node[edge.start]]
        paths_by_node[node] = rank_paths(paths, node)[:_BEAM_WIDTH] if len(paths) > _BEAM_WIDTH else paths
    return rank_paths(paths_by_node[len(hypothesis)], len(hypothesis))[0]
