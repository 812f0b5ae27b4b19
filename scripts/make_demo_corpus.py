# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "huggingface-hub>=2",
#     "numpy==2.4.6",
#     "onnxruntime==1.32.0",
#     "piper-tts==1.8.0",
#     "soundfile==0.14.0",
#     "soxr==1.2.0",
# ]
# ///
"""Build the synthetic demo corpus: Piper voices with fixed phoneme substitutions and a slow, uneven rate."""

import argparse
import csv
import json
import random
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice, SynthesisConfig

PROMPTS_PATH = Path(__file__).with_name("demo_prompts.txt")
CORPUS_DIRECTORY = Path(__file__).resolve().parents[1] / "src" / "dyssweep" / "corpus" / "demo"
SAMPLE_RATE = 16_000
OPUS_COMPRESSION = 0.93  # about 24 kbit/s
PEAK_AMPLITUDE = 0.7
SILENCE_THRESHOLD = 0.02  # as a fraction of the peak
MARGIN_SAMPLES = SAMPLE_RATE // 12  # retained on each side of the speech
RATE_JITTER = 0.1
IPA_LENGTH_MARK = "\N{MODIFIER LETTER TRIANGULAR COLON}"
IPA_G = "\N{LATIN SMALL LETTER SCRIPT G}"
STRESSED_VOWEL_PATTERN = re.compile("\N{MODIFIER LETTER VERTICAL LINE}.")


@dataclass(frozen=True)
class SyntheticSpeaker:
    """A Piper voice with simulated dysarthria.

    Attributes:
        name: The speaker's name, which also seeds the random variation.
        voice: The name of the Piper model.
        substitutions: Phoneme replacements, in IPA as eSpeak NG writes it.
        length_scale: The factor on every phoneme's duration.
        lengthening_probability: The probability that a stressed vowel is lengthened.
        pitch_factor: The resampling factor, which distinguishes speakers who share a voice.
        prompt_stride: The speaker reads every n-th prompt.
    """

    name: str
    voice: str
    substitutions: dict[str, str]
    length_scale: float = 1.0
    lengthening_probability: float = 0.0
    pitch_factor: float = 1.0
    prompt_stride: int = 1


MILD = {"ɹ": "w", "l": "w", "θ": "f", "tʃ": "ʃ", "dʒ": "ʒ", "v": "b", "ð": "d"}
MODERATE = MILD | {"k": "t"}
SEVERE = MODERATE | {IPA_G: "d", "f": "p"}
PROFOUND = SEVERE | {"s": "t", "z": "d", "ʃ": "t", "ŋ": "n"}
SPEAKERS = (
    SyntheticSpeaker("mild", "en_US-ljspeech-medium", MILD, length_scale=1.15, lengthening_probability=0.15),
    SyntheticSpeaker("moderate", "en_US-john-medium", MODERATE, length_scale=1.4, lengthening_probability=0.25),
    SyntheticSpeaker(
        "severe", "en_US-ljspeech-medium", SEVERE, length_scale=1.5, lengthening_probability=0.35, pitch_factor=0.92
    ),
    SyntheticSpeaker(
        "profound", "en_US-john-medium", PROFOUND, length_scale=1.9, lengthening_probability=0.45, pitch_factor=1.08
    ),
    SyntheticSpeaker("control", "en_GB-cori-high", {}, prompt_stride=3),
)


@cache
def load_voice(name: str) -> PiperVoice:
    locale, reader, quality = name.split("-")
    stem = f"en/{locale}/{reader}/{quality}/{name}"
    model_path = hf_hub_download("rhasspy/piper-voices", f"{stem}.onnx")
    config_path = hf_hub_download("rhasspy/piper-voices", f"{stem}.onnx.json")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the result must not depend on the number of cores
    return PiperVoice(
        session=onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"]),
        config=PiperConfig.from_dict(json.loads(Path(config_path).read_bytes())),
    )


def distort_phonemes(phonemes: str, speaker: SyntheticSpeaker, rng: random.Random) -> str:
    """Apply the substitutions in one pass, so that no rule rewrites another's output, then lengthen some vowels."""

    def lengthen_vowel(match: re.Match[str]) -> str:
        if rng.random() < speaker.lengthening_probability:
            return match[0] + IPA_LENGTH_MARK
        return match[0]

    phonemes = re.sub("tʃ|dʒ|.", lambda match: speaker.substitutions.get(match[0], match[0]), phonemes)
    return STRESSED_VOWEL_PATTERN.sub(lengthen_vowel, phonemes)


def synthesize_speech(text: str, speaker: SyntheticSpeaker) -> np.ndarray:
    """Return trimmed audio. Piper's sampling noise is disabled, so `speaker` and `text` determine every sample."""
    rng = random.Random(f"{speaker.name} {text}")
    voice = load_voice(speaker.voice)
    sentence = f"{text}." if text.isalpha() else text.replace(",", "")  # at a slow rate, a comma pauses for seconds
    (phonemes,) = voice.phonemize(sentence)
    phoneme_ids = voice.phonemes_to_ids(list(distort_phonemes("".join(phonemes), speaker, rng)))
    jitter = RATE_JITTER if speaker.lengthening_probability else 0.0
    length_scale = speaker.length_scale * speaker.pitch_factor * rng.uniform(1 - jitter, 1 + jitter)
    config = SynthesisConfig(length_scale=length_scale, noise_scale=0, noise_w_scale=0)
    samples = voice.phoneme_ids_to_audio(phoneme_ids, config)
    samples = soxr.resample(samples, voice.config.sample_rate * speaker.pitch_factor, SAMPLE_RATE)
    samples /= np.abs(samples).max()
    speech_indices = np.flatnonzero(np.abs(samples) > SILENCE_THRESHOLD)
    start = max(speech_indices[0] - MARGIN_SAMPLES, 0)
    end = speech_indices[-1] + MARGIN_SAMPLES
    return PEAK_AMPLITUDE * samples[start:end]


def write_opus(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=OPUS_COMPRESSION)


def write_manifest(directory: Path, rows: list[tuple[str, str, str, str]]) -> None:
    with (directory / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("audio", "speaker", "text", "severity"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=CORPUS_DIRECTORY, help="output directory (default: the package's copy)"
    )
    output_directory = parser.parse_args().out
    prompts = list(enumerate(PROMPTS_PATH.read_text(encoding="utf-8").splitlines(), start=1))
    rows = []
    for speaker in SPEAKERS:
        name = f"synthetic-{speaker.name}"
        for number, text in prompts[:: speaker.prompt_stride]:
            audio_path = f"{name}/{number:03}.ogg"
            write_opus(output_directory / audio_path, synthesize_speech(text, speaker))
            rows.append((audio_path, name, text, speaker.name))
        print(f"Wrote {output_directory / name}")
    write_manifest(output_directory, rows)


if __name__ == "__main__":
    main()
