"""The bookkeeping of a beam search over a batch of clips, on the host. With one beam it is greedy decoding.

Hypotheses are selected, scored and ended as by transformers' `generate` with its default settings, except that a loop
also ends a hypothesis.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyssweep.engine.layout import Indices
from dyssweep.engine.vocabulary import Vocabulary
from dyssweep.engine.whisper.repetition import detect_loops

_MAX_MARGIN = 1e30  # where a vocabulary allows only one token


class DecodedTokens(NamedTuple):
    tokens: list[int]
    """Without the prefix or the end-of-text token."""
    looped: bool
    """Whether a loop or the token limit ended the text."""
    min_margin: float
    """The smallest gap between the two best candidates at any step. NaN if the model's output was not finite."""


class BeamSearch:
    """A search whose rows are [clip, beam], flattened.

    Args:
        token_limits: Each clip's maximum number of tokens, including the end-of-text token.
        beam_count: The number of hypotheses that each clip keeps.
        end_token: The end-of-text token.
        vocabulary: The vocabulary whose state each hypothesis tracks, if any.

    Attributes:
        is_active: Whether each clip's search continues.
        candidate_count: The number of tokens for each row that `advance` takes.
        states: Each row's state in `vocabulary`.
    """

    def __init__(
        self, token_limits: Sequence[int], beam_count: int, end_token: int, vocabulary: Vocabulary | None = None
    ) -> None:
        clip_count = len(token_limits)
        self.is_active = np.ones(clip_count, bool)
        self.candidate_count = 2 * beam_count
        self.states = [vocabulary.start_state] * clip_count * beam_count if vocabulary else []
        self._limits, self._end_token, self._vocabulary = np.array(token_limits)[:, None], end_token, vocabulary
        self._selects_entry = vocabulary is not None and vocabulary.mode == "phrases"
        self._sequences = np.zeros((clip_count, beam_count, 0), np.int64)
        self._scores = np.full((clip_count, beam_count), -np.inf)
        self._scores[:, 0] = 0
        self._finished_scores = np.full((clip_count, beam_count), -np.inf)
        self._best_sequences: list[list[int]] = [[] for _ in range(clip_count)]
        self._min_margins = np.full(clip_count, _MAX_MARGIN)

    def advance(self, log_probabilities: NDArray[np.float32], tokens: Indices) -> tuple[Indices, Indices]:
        """Extend the hypotheses, given each row's best `tokens` and their scores, both as [row, candidate].

        Returns:
            For each new row, the old row that it continues, and its next token.
        """
        clip_count, beam_count = self._scores.shape
        clips = np.arange(clip_count)[:, None]
        scores = (self._scores.reshape(-1, 1) + log_probabilities).reshape(clip_count, -1)
        order = np.argsort(-scores, kind="stable")[:, : self.candidate_count]
        scores, tokens = scores[clips, order], tokens.reshape(clip_count, -1)[clips, order]
        parents = order // self.candidate_count
        sequences = np.concatenate([self._sequences[clips, parents], tokens[..., None]], 2)
        length = sequences.shape[2]

        has_nan = np.isnan(log_probabilities).reshape(clip_count, -1).any(1)
        with np.errstate(invalid="ignore"):  # a clip that has finished may have no finite score
            margins = np.where(has_nan, np.nan, scores[:, 0] - scores[:, 1])
        np.minimum(self._min_margins, margins, out=self._min_margins, where=self.is_active)
        is_looped = detect_loops(sequences) & (not self._selects_entry)
        is_finished = (tokens == self._end_token) | (length >= self._limits) | is_looped
        finished_scores = np.where(is_finished & self.is_active[:, None], scores / length, -np.inf)
        self._store_finished(sequences, finished_scores[:, :beam_count])

        scores = np.where(is_finished, -np.inf, scores)
        kept = np.argsort(-scores, kind="stable")[:, :beam_count]
        self._scores, self._sequences = scores[clips, kept], sequences[clips, kept]
        self.is_active &= self._scores[:, 0] / length > self._finished_scores[:, -1]
        self.is_active &= ~is_looped[:, 0]  # otherwise the other beams would continue with variants of the loop
        rows, next_tokens = (clips * beam_count + parents[clips, kept]).flatten(), tokens[clips, kept].flatten()
        if self._vocabulary:
            pairs = zip(rows.tolist(), next_tokens.tolist(), strict=True)
            self.states = [self._vocabulary.advance(self.states[row], token) for row, token in pairs]
        return rows, next_tokens

    def get_results(self) -> list[DecodedTokens]:
        """Return each clip's best finished hypothesis."""
        return [
            DecodedTokens(
                [token for token in tokens if token != self._end_token], self._end_token not in tokens, margin
            )
            for tokens, margin in zip(self._best_sequences, self._min_margins.tolist(), strict=True)
        ]

    def _store_finished(self, sequences: Indices, scores: NDArray[np.float64]) -> None:
        for clip in np.flatnonzero(scores.max(1) > self._finished_scores[:, 0]):
            self._best_sequences[clip] = sequences[clip, scores[clip].argmax()].tolist()
        merged_scores = np.concatenate([self._finished_scores, scores], 1)
        self._finished_scores = -np.sort(-merged_scores)[:, : scores.shape[1]]
