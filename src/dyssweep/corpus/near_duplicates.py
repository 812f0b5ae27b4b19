"""Finding and grouping the normalised sentences that are similar as a whole."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dyssweep.common.scripts import has_unspaced_script, split_tokens

if TYPE_CHECKING:  # SciPy is imported lazily, because Ray workers import this module without calling it
    from scipy.sparse import csr_array

_MIN_SUBSTRING_WORDS = 3  # any two words are likely to be adjacent in some longer sentence
_MIN_SUBSTRING_CHARACTERS = 5  # the same, for an unspaced script
_MIN_NEAR_SUBSET_TERMS = 7  # a sentence this long is contained in another even if one word was misread
_MAX_PAIRS_PER_BLOCK = 500_000
_FIRST_IDEOGRAPH = "\u3400"  # the unspaced scripts below this code point are alphabets and syllabaries

Indices = NDArray[np.intp]


def extract_terms(sentence: str) -> set[str]:
    """Return the units by which `sentence` is compared: its words and Han characters.

    Kana, Thai and other small alphabets give pairs of adjacent characters, since unrelated sentences share most of
    their single characters.
    """
    tokens = split_tokens(sentence)
    if not has_unspaced_script(sentence):
        return set(tokens)
    return {
        token + next_token if token < _FIRST_IDEOGRAPH and has_unspaced_script(token) else token
        for token, next_token in pairwise([*tokens, ""])
    }


def label_components(node_count: int, first_nodes: Indices, second_nodes: Indices) -> Indices:
    """Return the connected component of each node, in a graph with the edges `zip(first_nodes, second_nodes)`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first_nodes), bool), (first_nodes, second_nodes)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


class SentenceIndex:
    """Compares `sentences` with one another, in memory that is linear in their number.

    Two sentences are near-duplicates if any of these holds:

    - The Dice coefficient of their term sets exceeds `overlap`.
    - The smaller set has at least `_MIN_NEAR_SUBSET_TERMS` terms, and the other lacks at most one of them.
    - One has at least `_MIN_SUBSTRING_WORDS` words, which occur consecutively in the other.
    """

    def __init__(self, sentences: Sequence[str], overlap: float) -> None:
        self._sentences = sentences
        self._overlap = overlap
        self._term_matrix = _create_term_matrix(sentences)
        self._term_counts = np.diff(self._term_matrix.indptr)

    def label_groups(self) -> Indices:
        """Return each sentence's connected component under the near-duplicate relation.

        Sentences that are already connected are not compared, so those of one template take nearly linear time.
        """
        labels = pending = np.arange(len(self._sentences))
        while len(pending):
            is_in_largest = labels[pending] == np.bincount(labels[pending]).argmax()
            block_size = max(1, _MAX_PAIRS_PER_BLOCK // len(pending))
            if is_in_largest.sum() > block_size:
                rows, columns = pending[is_in_largest], pending[~is_in_largest]
            else:
                rows, columns = pending[:block_size], pending
            for first_indices, second_indices in self.iter_pairs(rows, columns):
                labels = label_components(len(labels), labels[first_indices], labels[second_indices])[labels]
            pending = np.setdiff1d(pending, rows, assume_unique=True)
        return labels

    def iter_pairs(self, rows: Indices, columns: Indices) -> Iterator[tuple[Indices, Indices]]:
        """Yield the near-duplicate pairs of one of `rows` and one of `columns`, in blocks of two index arrays."""
        if not len(columns):
            return
        column_matrix = self._term_matrix[columns].T.tocsr()
        block_size = max(1, _MAX_PAIRS_PER_BLOCK // len(columns))
        for start in range(0, len(rows), block_size):
            intersections = (self._term_matrix[rows[start : start + block_size]] @ column_matrix).tocoo()
            shared_counts = intersections.data
            first_indices, second_indices = rows[start + intersections.row], columns[intersections.col]
            first_sizes, second_sizes = self._term_counts[first_indices], self._term_counts[second_indices]
            smaller_sizes = np.minimum(first_sizes, second_sizes)

            is_similar = 2 * shared_counts > self._overlap * (first_sizes + second_sizes) + 1e-9
            lacks_one_term = shared_counts >= smaller_sizes - 1
            is_similar |= lacks_one_term & (smaller_sizes >= _MIN_NEAR_SUBSET_TERMS)
            for index in np.flatnonzero(~is_similar & (shared_counts == smaller_sizes)):
                is_similar[index] = self._is_substring_pair(first_indices[index], second_indices[index])
            yield first_indices[is_similar], second_indices[is_similar]

    def _is_substring_pair(self, first_index: int, second_index: int) -> bool:
        shorter, longer = sorted((self._sentences[first_index], self._sentences[second_index]), key=len)
        if has_unspaced_script(shorter):
            return len(split_tokens(shorter)) >= _MIN_SUBSTRING_CHARACTERS and shorter in longer
        return shorter.count(" ") + 1 >= _MIN_SUBSTRING_WORDS and f" {shorter} " in f" {longer} "


def _create_term_matrix(sentences: Sequence[str]) -> "csr_array":
    """Return the binary bag-of-terms matrix of `sentences`, as [sentence, term]."""
    from scipy.sparse import csr_array

    columns_by_term: dict[str, int] = {}
    columns: list[int] = []
    row_starts = [0]
    for sentence in sentences:
        columns += [columns_by_term.setdefault(term, len(columns_by_term)) for term in extract_terms(sentence)]
        row_starts.append(len(columns))
    values = np.ones(len(columns), np.int32)
    return csr_array((values, columns, row_starts), shape=(len(sentences), len(columns_by_term)))
