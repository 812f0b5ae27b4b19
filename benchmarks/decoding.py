"""Zero-shot WER with each decoding option, on a fixed sample of a corpus.

The vocabularies are closed: they hold every word, or every text, of the speakers' recordings. `unrelated` holds only
the words that are not in the sample, and shows what a bias costs where it cannot help. Whisper's encoder runs once for
each recording, so its times are the decoder's alone.
"""

import argparse
import copy
import random
import time
from contextlib import ExitStack, nullcontext
from unittest.mock import patch

import pandas as pd
import torch

import dyssweep
from dyssweep.analysis.scoring import score_transcript
from dyssweep.audio.io import decode_audio
from dyssweep.engine import vocabulary
from dyssweep.engine.base import DecodeRequest
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.registry import load_recognizer
from dyssweep.engine.whisper import beam_search, model
from dyssweep.engine.whisper.decoding import WhisperDecoder
from dyssweep.hub import load_model_info

BATCH_SIZE = 8
WITHOUT_LOOP_STOP = [
    (beam_search, "detect_loops", lambda sequences: sequences[..., 0] < 0),
    (model, "remove_loop", str),
]


def sample_recordings(corpus, word_count, sentence_count):
    """Return the same recordings of up to 30 s on every run, with each speaker's counts, shortest first."""
    sample = []
    for speaker in corpus.speakers.values():
        for is_sentence, count in ((False, word_count), (True, sentence_count)):
            candidates = [item for item in speaker.recordings if item.is_sentence == is_sentence and item.seconds <= 30]
            sample += random.Random(speaker.name).sample(candidates, min(count, len(candidates)))
    return sorted(sample, key=lambda recording: recording.seconds)


def create_arms(corpus, sample, beams, bonuses):
    """Return each arm's options, and the module attributes that it replaces."""

    def list_words(recordings):
        return {word for recording in recordings for word in recording.normalized_text.split()}

    words = tuple(sorted(list_words(corpus.recordings)))
    unrelated = tuple(sorted(set(words) - list_words(sample)))
    phrases = tuple(sorted({recording.text for recording in corpus.recordings}))
    print(f"{len(words)} words, {len(unrelated)} unrelated words, {len(phrases)} phrases", flush=True)
    arms = {"no loop stop": (DecodeOptions(), WITHOUT_LOOP_STOP)}
    for width in beams:
        arms[f"open, beams {width}"] = (DecodeOptions(beams=width), [])
        for name, entries in (("bias", words), ("unrelated", unrelated)):
            for bonus in bonuses:
                options = DecodeOptions(beams=width, vocabulary=entries)
                arms[f"{name} {bonus:g}, beams {width}"] = (options, [(vocabulary, "WORD_BONUS", bonus)])
        for mode, entries in (("words", words), ("phrases", phrases)):
            options = DecodeOptions(beams=width, vocabulary=entries, vocabulary_mode=mode)
            arms[f"{mode}, beams {width}"] = (options, [(model, "MIN_PHRASE_BEAMS", 1)])
    return arms


def reuse_encoder_output(recognizer, features):
    """Return a context in which Whisper's encoder does not run again for this batch."""
    if not isinstance(recognizer, model.Whisper):
        return nullcontext()
    requests = [DecodeRequest(clip) for [clip] in features]
    output = WhisperDecoder(recognizer, None, [], 0)._encode(recognizer.get_network(torch.float32), requests)
    return patch.object(WhisperDecoder, "_encode", return_value=output)


def iter_rows(recognizer, sample, arms):
    recognizers = {arm: copy.copy(recognizer) for arm in arms}  # each keeps its own vocabulary
    for start in range(0, len(sample), BATCH_SIZE):
        batch = sample[start : start + BATCH_SIZE]
        features = recognizer.extract_recording_features(
            [decode_audio(item.read_bytes(), item.source) for item in batch]
        )
        inputs = [(clips, 0) for clips in features]
        with reuse_encoder_output(recognizer, features):
            for arm, (options, replacements) in arms.items():
                recognizers[arm].get_vocabulary(options, "en")
                with ExitStack() as stack:
                    for replacement in replacements:
                        stack.enter_context(patch.object(*replacement))
                    started = time.process_time()
                    transcripts = list(recognizers[arm].transcribe(inputs, None, "en", options))
                    seconds = (time.process_time() - started) / len(batch)
                for recording, transcript in zip(batch, transcripts, strict=True):
                    counts = score_transcript(recording.text, transcript.text).counts
                    yield {
                        "speaker": recording.utterance.speaker,
                        "arm": arm,
                        "utterance": recording.id,
                        "prompt": recording.prompt,
                        "kind": "sentences" if recording.is_sentence else "words",
                        "reference": recording.text,
                        "hypothesis": transcript.text,
                        "errors": counts.errors,
                        "words": counts.words,
                        "looped": transcript.looped,
                        "cpu_seconds": seconds,
                    }


def summarize(results):
    """Return each arm's WER for each speaker and kind of text, its loop count and its time."""
    parts = []
    for column in ("speaker", "kind"):
        sums = results.groupby(["arm", column], sort=False)[["errors", "words"]].sum()
        parts.append((100 * sums["errors"] / sums["words"]).unstack(sort=False).sort_index(axis=1))
    parts.insert(1, parts[0].mean(axis=1).rename("mean"))
    return pd.concat([*parts, results.groupby("arm")[["looped", "cpu_seconds"]].sum()], axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--speakers", nargs="+", default=["F03", "F04", "M01", "M04"])
    parser.add_argument("--words", type=int, default=20, help="Single words for each speaker.")
    parser.add_argument("--sentences", type=int, default=12, help="Sentences for each speaker.")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--bonuses", type=float, nargs="+", default=[vocabulary.WORD_BONUS])
    parser.add_argument("--to", help="Write a table for `dyssweep significance` to this CSV file.")
    arguments = parser.parse_args()
    corpus = dyssweep.read_corpus(arguments.corpus, speakers=arguments.speakers)
    sample = sample_recordings(corpus, arguments.words, arguments.sentences)
    recognizer = load_recognizer(load_model_info(arguments.model).checkpoint.download(), "cpu")
    arms = create_arms(corpus, sample, arguments.beams, arguments.bonuses)
    results = pd.DataFrame(iter_rows(recognizer, sample, arms))
    if arguments.to:
        results.to_csv(arguments.to, index=False)
    print(summarize(results).round(1).to_string())


if __name__ == "__main__":
    main()
