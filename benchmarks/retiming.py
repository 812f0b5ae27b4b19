"""Test whether warping a recording to a control speaker's timing lowers its zero-shot WER."""

import argparse

import pandas as pd
from harness import TINY_MODEL, add_corpus_argument

import dyssweep
from dyssweep.alignment.measurement import group_by_text
from dyssweep.audio.io import decode_audio
from dyssweep.common.text import normalize_text
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.registry import load_recognizer
from dyssweep.hub import load_model_info

BASELINE_ARM = "as recorded"
LANGUAGE = "en"
PRINTED_COLUMNS = ["speaker", "arm", "baseline_wer", "wer", "delta", "ci_low", "ci_high", "verdict"]


def generate_variants(corpus, control):
    """Yield the recording, the arm and the samples, for each arm of each recording whose text `control` has read."""
    for group in group_by_text(corpus.recordings, [control], LANGUAGE):
        for recording in group.recordings:
            reference = load_samples(group.get_references(recording)[0])
            sample = load_samples(recording)
            yield recording, BASELINE_ARM, sample
            yield recording, "retimed", dyssweep.align(reference, sample).retimed()
            yield recording, "retimed with drops", dyssweep.align(reference, sample, drop=True).retimed()


def load_samples(recording):
    return decode_audio(recording.read_bytes(), recording.source)


def transcribe_variants(variants, model):
    """Return a results table with the zero-shot hypothesis of `model` for each of `variants`."""
    recognizer = load_recognizer(load_model_info(model).checkpoint.download(), "cpu")
    inputs = ((recognizer.extract_recording_features([samples])[0], 0) for _, _, samples in variants)
    transcripts = recognizer.transcribe(inputs, None, LANGUAGE, DecodeOptions())
    return pd.DataFrame(
        {
            "speaker": recording.utterance.speaker,
            "arm": arm,
            "utterance": recording.id,
            "prompt": recording.prompt,
            "reference": recording.normalized_text,
            "hypothesis": normalize_text(transcript.text, LANGUAGE),
        }
        for (recording, arm, _), transcript in zip(variants, transcripts, strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_argument(parser)
    parser.add_argument("--control", default="synthetic-control")
    parser.add_argument("--model", default=TINY_MODEL)
    arguments = parser.parse_args()

    variants = list(generate_variants(dyssweep.read_corpus(arguments.corpus), arguments.control))
    table = transcribe_variants(variants, arguments.model)
    for compare_arms in (dyssweep.significance, dyssweep.pooled):
        # Errors are capped, so that one decoding loop cannot determine the result.
        comparisons = compare_arms(table, baseline=BASELINE_ARM, cap=True)
        print(comparisons.filter(PRINTED_COLUMNS).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
