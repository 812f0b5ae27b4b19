"""Grouping recordings into prompts, which are the unit of splitting and resampling.

Two recordings overlap if they have the same text, variants of one sentence or the same audio samples. A prompt is a
connected component of that relation.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from dyssweep.common.text import is_sentence, normalize_text
from dyssweep.corpus.near_duplicates import SentenceIndex, label_components
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.templates import group_variants

_Texts = dict[str, bool]
"""A recording's normalised texts, each mapped to whether it is a sentence."""


def assign_prompts(recordings: Sequence[Recording], overlap: float, language: str) -> list[Recording]:
    """Return copies of `recordings` whose `prompt` is the alphabetically first text of their group.

    Args:
        recordings: One speaker's recordings.
        overlap: The Dice coefficient of their word sets above which two sentences are near-duplicates. At 1, no
            sentences are near-duplicates.
        language: The language code for normalising texts.
    """
    recording_texts = [_get_texts(recording, language) for recording in recordings]
    key_sets = [
        [*map(_remove_spaces, texts), recording.decoded_hash]
        for recording, texts in zip(recordings, recording_texts, strict=True)
    ]
    # Each group of variants is an additional item, which connects the recordings of its sentences.
    for variants in group_variants(_list_sentences(recording_texts), overlap):
        key_sets.append([_remove_spaces(sentence) for sentence in variants])
    groups = find_connected_groups(key_sets)[: len(recordings)]

    prompt_names: dict[int, str] = {}
    for texts, group in zip(recording_texts, groups, strict=True):
        primary_text = next(iter(texts))
        prompt_names[group] = min(primary_text, prompt_names.get(group, primary_text))
    return [replace(recording, prompt=prompt_names[group]) for recording, group in zip(recordings, groups, strict=True)]


class OverlapFilter:
    """Removes from a fixed set of recordings those that directly overlap a held-out set.

    Args:
        recordings: The recordings to filter.
        overlap: The near-duplicate threshold, as in `assign_prompts`.
        language: The language code for normalising texts.
    """

    def __init__(self, recordings: Sequence[Recording], overlap: float, language: str) -> None:
        self.recordings = recordings
        self._overlap = overlap
        self._language = language
        self._recording_texts = [_get_texts(recording, language) for recording in recordings]
        self._sentences = _list_sentences(self._recording_texts)

    def exclude_overlapping(self, held_out: Sequence[Recording]) -> tuple[Recording, ...]:
        """Return the recordings that overlap none of `held_out`, in their original order."""
        held_out_texts = [_get_texts(recording, self._language) for recording in held_out]
        excluded_texts = {_remove_spaces(text) for texts in held_out_texts for text in texts}
        excluded_texts.update(map(_remove_spaces, self._find_variants(_list_sentences(held_out_texts))))
        excluded_hashes = {recording.decoded_hash for recording in held_out}
        return tuple(
            recording
            for recording, texts in zip(self.recordings, self._recording_texts, strict=True)
            if recording.decoded_hash not in excluded_hashes and excluded_texts.isdisjoint(map(_remove_spaces, texts))
        )

    def _find_variants(self, held_out_sentences: Sequence[str]) -> set[str]:
        """Return the sentences that are near-duplicates of a held-out one, other than by sharing its template."""
        if self._overlap == 1 or not held_out_sentences:
            return set()
        index = SentenceIndex([*self._sentences, *held_out_sentences], self._overlap)
        rows = np.arange(len(self._sentences))
        matches: set[str] = set()
        for matched_rows, _ in index.iter_pairs(rows, len(rows) + np.arange(len(held_out_sentences))):
            matches.update(self._sentences[row] for row in np.unique(matched_rows))
        held_out_set = set(held_out_sentences)
        groups = group_variants(sorted(matches | held_out_set), self._overlap)
        return {sentence for group in groups if not held_out_set.isdisjoint(group) for sentence in group}


def find_connected_groups(key_sets: Sequence[Sequence[Hashable]]) -> list[int]:
    """Return a group number for each item of `key_sets`. Items that share a key, even transitively, share a group."""
    if not key_sets:
        return []
    # In this bipartite graph, the first nodes are the items and the remaining nodes are the keys.
    item_count = len(key_sets)
    key_nodes: dict[Hashable, int] = {}
    edges = []
    for item_node, keys in enumerate(key_sets):
        for key in keys:
            edges.append((item_node, key_nodes.setdefault(key, item_count + len(key_nodes))))
    return label_components(item_count + len(key_nodes), *np.array(edges).T)[:item_count].tolist()


def _get_texts(recording: Recording, language: str) -> _Texts:
    """Return the text that the speaker was asked to read, if it is known, followed by the transcript."""
    texts = {}
    requested_text = recording.utterance.prompt
    if requested_text:
        normalized_text = normalize_text(requested_text, language)
        if normalized_text:
            texts[normalized_text] = is_sentence(requested_text)
    texts[recording.normalized_text] = is_sentence(recording.text)
    return texts


def _remove_spaces(text: str) -> str:
    """Return a key under which "good night" equals "goodnight"."""
    return text.replace(" ", "")


def _list_sentences(recording_texts: Iterable[_Texts]) -> list[str]:
    """Return the distinct texts that are sentences, sorted."""
    sentences = set()
    for texts in recording_texts:
        for text, has_several_words in texts.items():
            if has_several_words:
                sentences.add(text)
    return sorted(sentences)
