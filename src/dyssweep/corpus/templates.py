"""Telling the sentences of a template, such as "turn on the X Y", from variants of one sentence.

Both are near-duplicates of one another. Variants agree on almost every word, whereas a template has a slot in which no
word predominates. Among a template's sentences, only those that differ by an apparent error are variants.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from statistics import median

import numpy as np

from dyssweep.common.scripts import has_unspaced_script, split_tokens
from dyssweep.corpus.near_duplicates import Indices, SentenceIndex, extract_terms, label_components

_MIN_TEMPLATE_SENTENCES = 5
_MIN_CONSENSUS_FRACTION = 0.6
_MAX_VARIANTS = 16  # a larger group without a consensus is a chain of slot values that resemble errors, such as numbers
_MIN_DISTINCTIVE_LENGTH = 5  # shorter words often differ by one character, as "fan" and "van" do
_MIN_SLOT_VALUES = 3  # this many different words at one position fill an optional slot, as after "twenty"
_MAX_DROPPED_WORDS = 2
_MAX_DROPPED_CHARACTERS = 6  # the same, for an unspaced script

_Link = tuple[int, int]
"""The indices of two sentences that may be variants of one another."""


def group_variants(sentences: Sequence[str], overlap: float) -> list[list[str]]:
    """Return each group of two or more of the distinct, sorted `sentences` that are variants of one sentence.

    Args:
        sentences: Normalised sentences.
        overlap: The threshold of `SentenceIndex`. At 1, no sentences are variants.
    """
    if overlap == 1 or not sentences:
        return []
    groups = []
    for indices in _list_groups(SentenceIndex(sentences, overlap).label_groups()):
        groups += _split_template([sentences[index] for index in indices])
    return [group for group in groups if len(group) > 1]


def _split_template(sentences: list[str]) -> list[list[str]]:
    """Return connected near-duplicate `sentences` as one group or, if they form a template, as groups of variants."""
    if len(sentences) < _MIN_TEMPLATE_SENTENCES or _has_consensus(sentences):
        return [sentences]
    token_lists = [tuple(split_tokens(sentence)) for sentence in sentences]
    token_counts = Counter(chain.from_iterable(map(set, token_lists)))
    rare_typos, substitutions = _link_substitutions(token_lists, token_counts)
    labels = np.arange(len(sentences))
    # The most certain links come first, so that they survive if less certain ones form a chain.
    for links in (
        _link_equal_slots(token_lists, token_counts),
        rare_typos,
        [*substitutions, *_link_drops(token_lists)],
    ):
        labels = _merge_unless_chained(sentences, labels, links)
    groups = [[sentences[index] for index in indices] for indices in _list_groups(labels)]
    return groups if len(groups) >= _MIN_TEMPLATE_SENTENCES else [sentences]


def _has_consensus(sentences: Collection[str]) -> bool:
    """Return whether the terms that most of `sentences` share are enough to make a typical one of them."""
    term_sets = [extract_terms(sentence) for sentence in sentences]
    consensus = _select_predominant(Counter(chain.from_iterable(term_sets)), len(sentences))
    return len(consensus) >= median(map(len, term_sets))


def _select_predominant(counts: Counter[str], sentence_count: int) -> set[str]:
    return {token for token, count in counts.items() if count > _MIN_CONSENSUS_FRACTION * sentence_count}


def _merge_unless_chained(sentences: Sequence[str], labels: Indices, links: Iterable[_Link]) -> Indices:
    """Return `labels` after merging linked groups, except where that gives an oversized group with no consensus."""
    linked_labels = labels[np.array(list(links), np.intp).reshape(-1, 2)]
    merged_labels = labels.copy()
    for indices in _list_groups(label_components(len(labels), *linked_labels.T)[labels]):
        if len(indices) <= _MAX_VARIANTS or _has_consensus([sentences[index] for index in indices]):
            merged_labels[indices] = indices[0]
    return merged_labels


def _link_equal_slots(token_lists: Sequence[tuple[str, ...]], token_counts: Counter[str]) -> Iterator[_Link]:
    """Link the sentences that differ only in the template's fixed words, as when "the" is dropped."""
    fixed_tokens = _select_predominant(token_counts, len(token_lists))
    first_by_slots: dict[tuple[str, ...], int] = {}
    for index, tokens in enumerate(token_lists):
        slot_values = tuple(token for token in tokens if token not in fixed_tokens)
        yield index, first_by_slots.setdefault(slot_values, index)


def _link_substitutions(
    token_lists: Sequence[tuple[str, ...]], token_counts: Counter[str]
) -> tuple[list[_Link], list[_Link]]:
    """Link the sentences that differ in one token, where that looks like a typo or a misreading.

    Returns:
        The links from a rare spelling to a similar, common one, and the less certain links.
    """
    fillers_by_context: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for index, tokens in enumerate(token_lists):
        for position, token in enumerate(tokens):
            fillers_by_context[hash((tokens[:position], tokens[position + 1 :]))].append((token, index))

    rare_links, other_links = [], []
    for fillers in fillers_by_context.values():
        if len(fillers) == 1:
            continue
        if len(fillers) == 2 and any(token_counts[token] == 1 for token, _ in fillers):
            other_links.append((fillers[0][1], fillers[1][1]))
        similar_groups = _group_similar_spellings(fillers)
        group_counts = Counter(chain.from_iterable(similar_groups))
        for spellings in similar_groups:
            is_isolated_pair = [group_counts[filler] for filler in spellings] == [1, 1]
            common_token, common_index = max(spellings, key=lambda filler: token_counts[filler[0]])
            for token, index in spellings:
                if 2 * token_counts[token] <= token_counts[common_token]:
                    rare_links.append((index, common_index))
                elif is_isolated_pair and (token_counts[token] == 1 or len(token) >= _MIN_DISTINCTIVE_LENGTH):
                    other_links.append((index, common_index))
    return rare_links, other_links


def _group_similar_spellings(fillers: Iterable[tuple[str, int]]) -> set[tuple[tuple[str, int], ...]]:
    """Return the groups of `fillers` whose tokens become equal when each loses at most one character."""
    fillers_by_deletion = defaultdict(list)
    for token, index in fillers:
        for deletion in {token[:position] + token[position + 1 :] for position in range(len(token) + 1)}:
            fillers_by_deletion[deletion].append((token, index))
    return {tuple(spellings) for spellings in fillers_by_deletion.values() if len(spellings) > 1}


def _link_drops(token_lists: Sequence[tuple[str, ...]]) -> Iterator[_Link]:
    """Link each sentence to those that it becomes by dropping a few words or its end, except at a slot."""
    index_by_tokens = {tokens: index for index, tokens in enumerate(token_lists)}
    longer_by_gap = defaultdict(set)
    for index, tokens in enumerate(token_lists):
        max_length = _MAX_DROPPED_CHARACTERS if has_unspaced_script("".join(tokens)) else _MAX_DROPPED_WORDS
        for start in range(len(tokens)):
            for end in (*range(start + 1, min(start + max_length + 1, len(tokens))), len(tokens)):
                shorter_index = index_by_tokens.get(tokens[:start] + tokens[end:])
                if shorter_index is not None:
                    longer_by_gap[shorter_index, start].add(index)
    for (shorter_index, _), longer_indices in longer_by_gap.items():
        if len(longer_indices) < _MIN_SLOT_VALUES:
            yield from ((shorter_index, index) for index in longer_indices)


def _list_groups(labels: Indices) -> list[list[int]]:
    indices_by_label = defaultdict(list)
    for index, label in enumerate(labels.tolist()):
        indices_by_label[label].append(index)
    return list(indices_by_label.values())
