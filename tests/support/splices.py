"""Pairs of recordings with a known true alignment, made by splicing and time-stretching."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from dyssweep import read_corpus
from dyssweep.audio.io import SAMPLE_RATE, decode_audio
from dyssweep.augment.external import apply_transform

EDITS = ("clean", "repeat", "foreign", "pause", "missing")
FALSE_START = "false start"
"""A further edit of word sequences: half or more of another recording of a word, inserted before that word."""

_FRAME_LENGTH = SAMPLE_RATE // 100
_WORDS_PER_SEQUENCE = 5


@dataclass
class SplicedPair:
    """A reference, and a sample that differs from it by one edit and by its tempo.

    Attributes:
        reference: The reference's samples.
        sample: The sample's samples.
        edit: One of `EDITS`, or `FALSE_START`.
        span: The seconds that should be dropped: from the reference for `missing`, and otherwise from the sample.
        word_boundaries: For a clean word sequence, each boundary's time in the reference and in the sample.
    """

    reference: np.ndarray
    sample: np.ndarray
    edit: str
    span: tuple[float, float] | None
    word_boundaries: np.ndarray | None = None


def load_waveforms(corpus, speakers=None):
    """Return the samples of each recording in `corpus`, as `waveforms[speaker][text][index]`."""
    waveforms = defaultdict(lambda: defaultdict(list))
    for recording in read_corpus(corpus, speakers=speakers).recordings:
        samples = decode_audio(recording.read_bytes(), recording.source)
        waveforms[recording.utterance.speaker][recording.normalized_text].append(samples)
    return waveforms


def change_tempo(samples, rate, rng):
    return apply_transform("TimeStretch", {"min_rate": rate, "max_rate": rate}, samples, rng)


def compute_iou(spans, true_span):
    """Return the intersection over union of the disjoint `spans` with `true_span`."""
    true_start, true_end = true_span
    intersection = sum(max(0, min(end, true_end) - max(start, true_start)) for start, end in spans)
    union = sum(end - start for start, end in spans) + true_end - true_start - intersection
    return intersection / union


def generate_self_pairs(waveforms, pairs_per_edit, rng):
    """Yield random recordings paired with an edited copy. A foreign sound is a syllable of another speaker."""
    long_waveforms = {}
    for speaker, waveforms_by_text in waveforms.items():
        speaker_waveforms = [samples for text_waveforms in waveforms_by_text.values() for samples in text_waveforms]
        long_waveforms[speaker] = [samples for samples in speaker_waveforms if len(samples) > SAMPLE_RATE]
    for edit in EDITS * pairs_per_edit:
        speaker, foreign_speaker = rng.choice(sorted(long_waveforms), 2, replace=False)
        samples = _choose_item(long_waveforms[speaker], rng)
        foreign_samples = _choose_item(long_waveforms[foreign_speaker], rng)
        yield _apply_edit(samples, samples, edit, foreign_samples, rng)


def generate_word_sequence_pairs(waveforms, pairs_per_edit, rng, *, speaker_count, recording_range=slice(None)):
    """Yield five concatenated words, paired with an edited sequence of other recordings of those words.

    Args:
        waveforms: The result of `load_waveforms`, for a corpus of isolated words.
        pairs_per_edit: The number of pairs for each of `EDITS` and `FALSE_START`.
        rng: The random generator.
        speaker_count: 1 if the reference and the sample have the same speaker, and otherwise 2.
        recording_range: The recordings of each word to draw from.
    """
    vocabulary = sorted(set.intersection(*map(set, waveforms.values())))
    for edit in (*EDITS, FALSE_START) * pairs_per_edit:
        reference_speaker, sample_speaker = np.resize(rng.choice(sorted(waveforms), speaker_count, replace=False), 2)
        *words, foreign_word = rng.choice(vocabulary, _WORDS_PER_SEQUENCE + 1, replace=False)
        reference_parts = []
        sample_parts = []
        for word in words:
            reference_choices = waveforms[reference_speaker][word][recording_range]
            sample_choices = waveforms[sample_speaker][word][recording_range]
            indices = rng.permutation(min(len(reference_choices), len(sample_choices)))
            reference_parts.append(reference_choices[indices[0]])
            sample_parts.append(sample_choices[indices[1]])
        reference = np.concatenate(reference_parts)
        sample = np.concatenate(sample_parts)
        word_boundaries = np.column_stack([_get_boundary_times(reference_parts), _get_boundary_times(sample_parts)])

        if edit == FALSE_START:
            word_index = rng.integers(1, len(words))
            choices = waveforms[sample_speaker][words[word_index]][recording_range]
            false_start = _choose_item([samples for samples in choices if samples is not sample_parts[word_index]], rng)
            false_start = false_start[: round(rng.uniform(0.5, 1) * len(false_start))]
            position = round(word_boundaries[word_index - 1, 1] * SAMPLE_RATE)
            yield _insert_into_sample(reference, sample, edit, position, false_start, rng)
        else:
            foreign_samples = np.pad(waveforms[sample_speaker][foreign_word][recording_range][0], SAMPLE_RATE // 5)
            yield _apply_edit(reference, sample, edit, foreign_samples, rng, word_boundaries)


def _apply_edit(reference, sample, edit, foreign_samples, rng, word_boundaries=None):
    """Apply `edit` to `sample`, and then multiply its tempo by a random rate."""
    rate = _draw_rate(rng)
    start, end = _choose_syllable(sample, rng)
    if edit == "clean":
        if word_boundaries is not None:
            word_boundaries = word_boundaries / [1, rate]
        return SplicedPair(reference, change_tempo(sample, rate, rng), edit, None, word_boundaries)
    if edit == "missing":
        if reference is sample:
            sample = np.delete(sample, slice(start, end))
        else:  # the syllable's span in the reference is unknown, so a sound is added to the reference instead
            start = round(rng.choice(word_boundaries[:, 0]) * SAMPLE_RATE)
            insertion = _cut_foreign_syllable(foreign_samples, reference, rng)
            reference = np.insert(reference, start, insertion)
            end = start + len(insertion)
        return SplicedPair(reference, change_tempo(sample, rate, rng), edit, (start / SAMPLE_RATE, end / SAMPLE_RATE))

    if edit == "repeat":
        insertion = sample[start:end]
    elif edit == "foreign":
        insertion = _cut_foreign_syllable(foreign_samples, sample, rng)
    else:
        start = (start + end) // 2
        insertion = rng.normal(0, sample.std() / 100, round(rng.uniform(0.3, 0.8) * SAMPLE_RATE))
    return _insert_into_sample(reference, sample, edit, start, insertion, rng)


def _insert_into_sample(reference, sample, edit, position, insertion, rng):
    rate = _draw_rate(rng)
    span = np.array([position, position + len(insertion)]) / SAMPLE_RATE / rate
    return SplicedPair(reference, change_tempo(np.insert(sample, position, insertion), rate, rng), edit, tuple(span))


def _choose_syllable(samples, rng):
    """Return the sample range of 0.15 to 0.35 s around a random loud frame, bounded by local minima of the power."""
    frame_count = len(samples) // _FRAME_LENGTH
    power = np.square(samples[: frame_count * _FRAME_LENGTH]).reshape(-1, _FRAME_LENGTH).mean(axis=1)
    power = np.convolve(power, np.hanning(5), "same")
    loud_frames = np.flatnonzero(power > power.max() / 10)
    center = int(np.clip(rng.choice(loud_frames), 18, len(power) - 19))
    start = center - 17 + power[center - 17 : center - 7].argmin()
    end = center + 8 + power[center + 8 : center + 18].argmin()
    return start * _FRAME_LENGTH, end * _FRAME_LENGTH


def _cut_foreign_syllable(foreign_samples, target_samples, rng):
    """Return a syllable of `foreign_samples`, scaled to the level of the speech in `target_samples`."""
    start, end = _choose_syllable(foreign_samples, rng)
    syllable = foreign_samples[start:end]
    return syllable * 1.5 * target_samples.std() / syllable.std()


def _get_boundary_times(parts):
    return np.cumsum([len(part) for part in parts])[:-1] / SAMPLE_RATE


def _choose_item(items, rng):
    return items[rng.integers(len(items))]


def _draw_rate(rng):
    return rng.uniform(0.7, 1.3)
