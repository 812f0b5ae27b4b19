"""A user's vocabulary as an automaton over a model's tokens, which biases or constrains decoding.

The entries form a trie of words. Each of its edges is a set of token paths, one for each spelling of the word. Two
words can share a path's first tokens, so a state is the set of nodes that the text so far can have reached.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dyssweep.engine.decode_options import VocabularyMode

WORD_BONUS = 2.0
"""What the mode `bias` adds to a hypothesis's log-probability for each word that matches an entry."""
PUNCTUATION = ",.?!;:、。\uff0c\uff1f\uff01،؟।"
_IGNORED_MARKS = PUNCTUATION + "\"'()[]«»“”„¿¡…-\u2013\u2014"


@dataclass(eq=False, slots=True)
class _Node:
    edges: dict[int, list["_Node"]] = field(default_factory=dict)
    """The nodes that each token leads to, except for punctuation."""
    is_word_end: bool = False
    entry: str | None = None
    """The entry that ends here, as the user wrote it."""
    after_punctuation: "_Node | None" = None
    """The node that a punctuation mark leads to. It has the same edges, and allows no second mark."""


VocabularyState = frozenset[_Node]


@dataclass(frozen=True)
class TokenClasses:
    """The roles of a model's tokens."""

    is_continuation: NDArray[np.bool_]
    """For each token, whether it extends the preceding word."""
    punctuation: Sequence[int] = ()
    """The marks that may follow any word."""
    end_token: int | None = None


class Vocabulary:
    """The automaton of `words_by_entry`.

    Args:
        words_by_entry: Each entry's words. Of entries with equal words, the first is used.
        mode: How the entries affect decoding.
        spell_word: Returns the token sequences that write a word, including the space before it.
        token_classes: The roles of the model's tokens.
    """

    def __init__(
        self,
        words_by_entry: Mapping[str, Sequence[str]],
        mode: VocabularyMode,
        spell_word: Callable[[str], Iterable[Sequence[int]]],
        token_classes: TokenClasses,
    ) -> None:
        self.mode = mode
        self._classes, self._root = token_classes, _Node()
        self.start_state: VocabularyState = frozenset([] if mode == "bias" else [self._root])
        self.max_token_count = 0
        """The length of the longest token sequence that writes one entry."""
        spell_word = cache(spell_word)
        word_ends: dict[tuple[_Node, str], _Node] = {}
        for entry, words in words_by_entry.items():
            node = self._root
            for word in words:
                if (node, word) not in word_ends:
                    word_ends[node, word] = _add_word(node, spell_word(word))
                node = word_ends[node, word]
            for last_node in filter(None, (node, node.after_punctuation)):
                last_node.entry = last_node.entry or entry
            token_count = sum(1 + max(map(len, spell_word(word))) for word in words)
            self.max_token_count = max(self.max_token_count, token_count)
        self._root_tokens = np.fromiter(self._root.edges, np.int64)

    def advance(self, state: VocabularyState, token: int) -> VocabularyState:
        """Return the state after `token`. It is empty if the text matches no entry."""
        sources = {*state, self._root} if self._can_start_entry(state) else state
        targets = [target for node in sources for target in node.edges.get(token, ())]
        if token in self._classes.punctuation:
            targets += [node.after_punctuation for node in state if node.after_punctuation]
        return frozenset(targets)

    def compute_biases(self, state: VocabularyState) -> NDArray[np.float32]:
        """Return what each token adds to the log-probability of a hypothesis in `state`: -inf if it is not allowed."""
        return self._compute_bonuses(state) if self.mode == "bias" else self._compute_mask(state)

    def compute_end_bias(self, state: VocabularyState) -> float:
        """Return what ending the text in `state` adds to its log-probability."""
        if self.mode == "bias":
            return -WORD_BONUS if state and not any(node.is_word_end for node in state) else 0.0
        return 0.0 if _get_entry(state) else -np.inf

    def find_entry(self, tokens: Sequence[int], state: VocabularyState) -> tuple[int, str]:
        """Follow `tokens` from `state`. Return how many reach the last complete entry, and that entry, or (0, "")."""
        result = (0, "")
        for length, token in enumerate(tokens, 1):
            state = self.advance(state, token)
            if entry := _get_entry(state):
                result = (length, entry)
        return result

    def _can_start_entry(self, state: VocabularyState) -> bool:
        return self.mode == "bias" or (self.mode == "words" and _get_entry(state) is not None)

    def _compute_mask(self, state: VocabularyState) -> NDArray[np.float32]:
        biases = np.full(len(self._classes.is_continuation), -np.inf, np.float32)
        for node in state:
            biases[self._root_tokens if node is self._root else list(node.edges)] = 0
            if node.after_punctuation:
                biases[list(self._classes.punctuation)] = 0
        if self._can_start_entry(state):
            biases[self._root_tokens] = 0
        if self._classes.end_token is not None:
            biases[self._classes.end_token] = self.compute_end_bias(state)
        return biases

    def _compute_bonuses(self, state: VocabularyState) -> NDArray[np.float32]:
        """A word gets its bonus at its first token, and loses it at the token that makes it another word."""
        end_bias = self.compute_end_bias(state)
        biases = np.where(self._classes.is_continuation, -WORD_BONUS * bool(state), end_bias).astype(np.float32)
        biases[self._root_tokens] = end_bias + WORD_BONUS
        for node in state:
            tokens = list(node.edges)
            biases[tokens] = biases[tokens].clip(min=WORD_BONUS if node.is_word_end else 0)
        return biases


def split_entry(entry: str) -> list[str]:
    """Return the words of `entry` without the marks around them, and with the straight apostrophe that models use."""
    words = (word.strip(_IGNORED_MARKS) for word in re.sub("[\u2018\u2019]", "'", entry).split())
    return [word for word in words if word]


def _get_entry(state: VocabularyState) -> str | None:
    """Return the entry that ends in `state`, if there is one."""
    return min((node.entry for node in state if node.entry), default=None)


def _add_word(start: _Node, spellings: Iterable[Sequence[int]]) -> _Node:
    """Add a path from `start` for each of `spellings`, and return the node at which they all end."""
    end = _Node(is_word_end=True)
    end.after_punctuation = _Node(end.edges, is_word_end=True)
    for *tokens, last_token in spellings:
        node = start
        for token in tokens:
            targets = node.edges.setdefault(token, [])
            if not targets or targets[0].is_word_end:  # a token's one node inside a word is its first target
                targets.insert(0, _Node())
            node = targets[0]
        node.edges.setdefault(last_token, []).append(end)
    return end
