"""Searching a CTC model's output: a prefix beam search, and the choice of the most likely phrase."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.vocabulary import Vocabulary, VocabularyState

MIN_VOCABULARY_BEAMS = 16
"""A hypothesis that is pruned for one letter never returns, so a vocabulary needs a wide search."""
_PHRASE_BATCH_SIZE = 128


class _Prefix(NamedTuple):
    """A hypothesis. Its two scores sum the alignments that end in a blank, and those that end in its last token."""

    tokens: tuple[int, ...]
    state: VocabularyState
    blank_score: float
    token_score: float


def search_prefixes(
    log_probabilities: NDArray[np.float32],
    beam_count: int,
    blank_token: int,
    space_token: int,
    vocabulary: Vocabulary | None = None,
) -> list[int]:
    """Return the most likely tokens for `log_probabilities`, which is [frame, token].

    A space at the start, at the end or after another space does not make a different hypothesis.
    """
    token_count, state = log_probabilities.shape[1], VocabularyState()
    if vocabulary:
        beam_count = max(beam_count, MIN_VOCABULARY_BEAMS)
        state = _get_start_state(vocabulary, space_token)
    compute_biases = cache(vocabulary.compute_biases) if vocabulary else lambda _: np.zeros(token_count)
    prefixes = [_Prefix((space_token,), state, 0.0, -np.inf)]
    for frame in log_probabilities:
        rows, last_tokens = np.arange(len(prefixes)), np.array([prefix.tokens[-1] for prefix in prefixes])
        blank_scores, token_scores = np.array([prefix[2:] for prefix in prefixes]).T
        totals, is_after_space = np.logaddexp(blank_scores, token_scores), last_tokens == space_token
        extensions = totals[:, None] + frame
        extensions[rows, last_tokens] = np.where(is_after_space, -np.inf, blank_scores + frame[last_tokens])
        extensions[:, blank_token] = -np.inf
        extensions += np.array([compute_biases(prefix.state) for prefix in prefixes])
        blank_scores = totals + frame[blank_token]
        token_scores = np.where(is_after_space, totals, token_scores) + frame[last_tokens]
        rows_by_tokens = {prefix.tokens: row for row, prefix in enumerate(prefixes)}
        for row, prefix in enumerate(prefixes):
            if (parent := rows_by_tokens.get(prefix.tokens[:-1])) is not None:
                token_scores[row] = np.logaddexp(token_scores[row], extensions[parent, last_tokens[row]])
                extensions[parent, last_tokens[row]] = -np.inf

        scores = np.append(extensions, np.logaddexp(blank_scores, token_scores))
        best_indices = np.argsort(-scores, kind="stable")[:beam_count]
        parents, prefixes = prefixes, []
        for index in best_indices[np.isfinite(scores[best_indices])].tolist():
            if index < extensions.size:
                parent_prefix, token = parents[index // token_count], index % token_count
                state = vocabulary.advance(parent_prefix.state, token) if vocabulary else state
                prefixes.append(_Prefix((*parent_prefix.tokens, token), state, -np.inf, scores[index]))
            else:
                row = index - extensions.size
                prefixes.append(parents[row]._replace(blank_score=blank_scores[row], token_score=token_scores[row]))
    return _select_prefix(prefixes, space_token, vocabulary)


def _select_prefix(prefixes: Sequence[_Prefix], space_token: int, vocabulary: Vocabulary | None) -> list[int]:
    """End each of `prefixes`, and return the best one's tokens without the spaces around them."""
    scores: dict[tuple[int, ...], float] = {}
    for prefix in prefixes:
        tokens = prefix.tokens[:-1] if prefix.tokens[-1] == space_token else prefix.tokens
        score = np.logaddexp(prefix.blank_score, prefix.token_score)
        if vocabulary and vocabulary.mode == "bias":
            score += vocabulary.compute_end_bias(prefix.state)
        scores[tokens[1:]] = np.logaddexp(scores.get(tokens[1:], -np.inf), score)
    ranked = [list(tokens) for tokens in sorted(scores, key=scores.__getitem__, reverse=True)]
    if not vocabulary or vocabulary.mode == "bias":
        return ranked[0]
    start_state = _get_start_state(vocabulary, space_token)
    for sequence in ranked:
        if vocabulary.find_entry(sequence, start_state)[0] == len(sequence):
            return sequence
    return ranked[0][: vocabulary.find_entry(ranked[0], start_state)[0]]  # all end inside an entry, which is dropped


def _get_start_state(vocabulary: Vocabulary, space_token: int) -> VocabularyState:
    """A word is spelled with the space before it, if the model has one, and the first word's space is implied."""
    return vocabulary.advance(vocabulary.start_state, space_token) or vocabulary.start_state


def select_phrase(log_probabilities: Tensor, phrases: Sequence[Sequence[int]], blank_token: int) -> int | None:
    """Return the index of the most likely of `phrases`, or None if they all need more frames than there are."""
    losses = []
    for start in range(0, len(phrases), _PHRASE_BATCH_SIZE):
        batch = phrases[start : start + _PHRASE_BATCH_SIZE]
        inputs = log_probabilities[:, None].expand(-1, len(batch), -1)
        labels, lengths = torch.tensor([token for phrase in batch for token in phrase]), list(map(len, batch))
        frame_counts = torch.full([len(batch)], len(inputs))
        losses.append(functional.ctc_loss(inputs, labels, frame_counts, torch.tensor(lengths), blank_token, "none"))
    loss, index = torch.cat(losses).min(0)
    return int(index) if loss.isfinite() else None
