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
"""Generate synthetic speakers of graded severity, whose voice, gain and noise are independent of their grade."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from make_demo_corpus import (
    PROFOUND,
    PROMPTS_PATH,
    SAMPLE_RATE,
    SPEAKERS,
    SyntheticSpeaker,
    synthesize_speech,
    write_manifest,
)

GRADES = ("mild", "moderate", "severe", "profound")
CONTROL = "control"
VOICES = sorted({speaker.voice for speaker in SPEAKERS})
MAX_LENGTH_SCALE = max(speaker.length_scale for speaker in SPEAKERS)
MAX_LENGTHENING_PROBABILITY = max(speaker.lengthening_probability for speaker in SPEAKERS)
SYMPTOM_STANDARD_DEVIATION = 0.15  # around the speaker's impairment, which is from 0 to 1
PITCH_FACTOR_RANGE = (0.88, 1.12)
GAIN_DB_RANGE = (-30, -10)  # leaves 12 dB of headroom for the gain control
SNR_DB_RANGE = (15, 40)
NOISE_EXPONENT_RANGE = (0, 2)  # from white noise to brown noise
PADDING_SECONDS_RANGE = (0.2, 0.5)
MIN_NOISE_HERTZ = 100  # the noise spectrum is flat below this frequency


class RecordingConditions(NamedTuple):
    """One speaker's gain and background noise, whose power spectrum is proportional to 1 / f**noise_exponent."""

    gain_db: float
    snr_db: float
    noise_exponent: float


def sample_speaker(name: str, voice: str, grade: str, rng: np.random.Generator) -> SyntheticSpeaker:
    """Draw an impairment from the quarter of [0, 1] that `grade` covers, and then each symptom around it."""
    if grade == CONTROL:
        return SyntheticSpeaker(name, voice, substitutions={}, pitch_factor=rng.uniform(*PITCH_FACTOR_RANGE))
    impairment = (GRADES.index(grade) + rng.random()) / len(GRADES)
    symptom_levels = np.clip(rng.normal(impairment, SYMPTOM_STANDARD_DEVIATION, 3), 0, 1)
    substitution_level, slowing_level, lengthening_level = symptom_levels.tolist()
    substitution_count = round(substitution_level * len(PROFOUND))
    return SyntheticSpeaker(
        name,
        voice,
        substitutions=dict(list(PROFOUND.items())[:substitution_count]),
        length_scale=MAX_LENGTH_SCALE**slowing_level,
        lengthening_probability=MAX_LENGTHENING_PROBABILITY * lengthening_level,
        pitch_factor=rng.uniform(*PITCH_FACTOR_RANGE),
    )


def sample_conditions(rng: np.random.Generator) -> RecordingConditions:
    return RecordingConditions(
        gain_db=rng.uniform(*GAIN_DB_RANGE),
        snr_db=rng.uniform(*SNR_DB_RANGE),
        noise_exponent=rng.uniform(*NOISE_EXPONENT_RANGE),
    )


def apply_conditions(speech: np.ndarray, conditions: RecordingConditions, rng: np.random.Generator) -> np.ndarray:
    """Pad `speech` with silence of random length, add coloured noise, and apply the gain."""
    padding_samples = (rng.uniform(*PADDING_SECONDS_RANGE, 2) * SAMPLE_RATE).astype(int)
    padded = np.pad(speech, padding_samples)
    hertz = np.maximum(np.fft.rfftfreq(len(padded), 1 / SAMPLE_RATE), MIN_NOISE_HERTZ)
    white_spectrum = np.fft.rfft(rng.normal(size=len(padded)))
    noise = np.fft.irfft(white_spectrum / hertz ** (conditions.noise_exponent / 2), len(padded))
    scaled_noise = noise * speech.std() / noise.std() / 10 ** (conditions.snr_db / 20)
    return 10 ** (conditions.gain_db / 20) * (padded + scaled_noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the directory to create")
    parser.add_argument("--seed", type=int, default=2, help="the random seed (default: 2)")
    parser.add_argument("--each", type=int, default=4, help="speakers per voice and grade (default: 4)")
    parser.add_argument("--clips", type=int, default=20, help="recordings per speaker (default: 20)")
    arguments = parser.parse_args()
    output_directory = arguments.out
    output_directory.mkdir(parents=True)

    rng = np.random.default_rng(arguments.seed)
    all_texts = PROMPTS_PATH.read_text(encoding="utf-8").splitlines()
    texts = rng.choice(all_texts, arguments.clips, replace=False).tolist()
    grades_and_voices = [(grade, voice) for grade in GRADES for voice in VOICES] * arguments.each
    grades_and_voices += [(CONTROL, voice) for voice in VOICES]
    rows = []
    for speaker_number, (grade, voice) in enumerate(rng.permutation(grades_and_voices).tolist(), start=1):
        name = f"synthetic-{arguments.seed}-{speaker_number:02}"
        speaker = sample_speaker(name, voice, grade, rng)
        conditions = sample_conditions(rng)
        (output_directory / name).mkdir()
        for text_number, text in enumerate(texts, start=1):
            relative_path = f"{name}/{text_number:03}.flac"
            samples = apply_conditions(synthesize_speech(text, speaker), conditions, rng)
            soundfile.write(output_directory / relative_path, samples, SAMPLE_RATE)
            rows.append((relative_path, name, text, grade))
        print(f"Wrote {output_directory / name}", flush=True)
    write_manifest(output_directory, rows)


if __name__ == "__main__":
    main()
