"""Corpora in the layouts in which they are distributed. Their audio is noise or synthetic speech."""

import io
import json
import zlib

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile
import xlwt
from support.builders import load_demo_utterances

from dyssweep import read_corpus
from dyssweep.audio.io import load_audio

CONTRIBUTOR = "0a1b2c3d-1111-2222-3333-444455556666"
"""The id of the SAP speaker."""
UASPEECH_COMMON_WORDS = {"D1": "ONE", "LX": "X-RAY", "C1": "PASTE", "C10": "ESCAPE", "CW1": "THE"}
UASPEECH_UNCOMMON_WORDS_BY_BLOCK = {
    "B1": {"UW1": "KETTLE", "UW17": "LANTERN"},
    "B2": {"UW1": "MEADOW", "UW17": "TIMBER"},
    "B3": {"UW1": "HARBOUR", "UW17": "VELVET"},
}


def generate_noise(seed, seconds=1.0, sample_rate=16000):
    """Return 16-bit noise that is determined by `str(seed)`."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    return rng.integers(-3000, 3000, round(seconds * sample_rate), np.int16)


def write_test_file(path, content=None, seconds=1.0, sample_rate=16000):
    """Write text, bytes or samples, and return `path`. The default content is noise that is unique to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        content = generate_noise(path, seconds, sample_rate)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        soundfile.write(path, content, sample_rate)
    return path


def encode_wav(samples, sample_rate=16000):
    output = io.BytesIO()
    soundfile.write(output, samples, sample_rate, format="WAV")
    return output.getvalue()


def write_parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path


def write_torgo_utterance(session_directory, number, prompt, microphones=("head", "array"), samples=None):
    """Write a prompt file, unless `prompt` is None, and one audio file for each microphone."""
    if prompt is not None:
        write_test_file(session_directory / f"prompts/{number:04}.txt", prompt)
    for attenuation, microphone in enumerate(microphones, 1):
        content = None if samples is None else samples / attenuation
        write_test_file(session_directory / f"wav_{microphone}Mic/{number:04}.wav", content)


def write_synthetic_torgo(root, utterance_count=60):
    """Write four TORGO speakers in synthetic speech, each with one empty file and four prompts that are excluded."""
    severity_by_speaker = {"F01": "mild", "M01": "moderate", "M02": "severe", "M04": "profound"}
    for speaker, severity in severity_by_speaker.items():
        speaker_directory = root / speaker[0] / speaker
        for number, utterance in enumerate(load_demo_utterances(f"synthetic-{severity}", utterance_count), 1):
            session = "Session1" if number % 2 == 1 or speaker == "F01" else "Session2"
            samples = load_audio(utterance.path)
            write_torgo_utterance(speaker_directory / session, number, utterance.text, samples=samples)
        write_test_file(speaker_directory / "Session1/wav_headMic/0001.wav", b"")
        for number, prompt in enumerate(("[relax your mouth]", "xxx\n", "input/images/boat.jpg", None), 900):
            write_torgo_utterance(speaker_directory / "Session1", number, prompt)
    return root


def write_uaspeech(
    root, speakers=("M05",), audio_directory="audio/noisereduce", microphones=("M2", "M5", "M6"), word_source="mlf"
):
    """Write a UA-Speech tree and return `root`. `word_source` is "mlf", "workbook" or None."""
    for speaker in speakers:
        mlf_lines = ["#!MLF!#"]
        for block, uncommon_words in UASPEECH_UNCOMMON_WORDS_BY_BLOCK.items():
            for code, word in (UASPEECH_COMMON_WORDS | uncommon_words).items():
                for microphone in microphones:
                    stem = f"{speaker}_{block}_{code}_{microphone}"
                    write_test_file(root / audio_directory / speaker / f"{stem}.wav", seconds=0.2)
                    mlf_lines += [f'"*/{stem}.lab"', word, "."]
        if word_source == "mlf":
            write_test_file(root / f"mlf/{speaker}/{speaker}_word.mlf", "\n".join(mlf_lines) + "\n")
    if word_source == "workbook":
        _write_uaspeech_workbook(root / "doc/speaker_wordlist.xls")
    return root


def create_sap_entry(number, transcript, prompt=None, category="Novel Sentences", **extra_fields):
    """Return an item of the "Files" list in a SAP speaker's JSON file."""
    prompt_fields = {"Prompt Text": prompt or transcript, "Transcript": transcript, "Category Description": category}
    return {"Filename": f"{CONTRIBUTOR}_{number}_7.wav", "Prompt": prompt_fields, **extra_fields}


def write_sap(root, entries, samples_by_index=(), **extra_fields):
    """Write a SAP speaker's directory and return it. An entry without `samples_by_index` gets 3 s of noise."""
    directory = root / CONTRIBUTOR
    metadata = {"Contributor ID": CONTRIBUTOR.upper(), "Files": entries, **extra_fields}
    write_test_file(directory / f"{CONTRIBUTOR}.json", json.dumps(metadata))
    samples_by_index = dict(samples_by_index)
    for index, entry in enumerate(entries):
        write_test_file(directory / entry["Filename"], samples_by_index.get(index), seconds=3)
    return directory


def load_recordings(path, **settings):
    """Return a corpus's recordings by id."""
    return {recording.id: recording for recording in read_corpus(path, **settings).recordings}


def load_exclusion_reasons(path, **settings):
    """Return the reason for each of a corpus's exclusions, by id."""
    return {exclusion.id: exclusion.reason for exclusion in read_corpus(path, **settings).left_out}


def _write_uaspeech_workbook(path):
    rows = [("WORD", "FILE NAME")]
    rows += [(word.capitalize(), code) for code, word in UASPEECH_COMMON_WORDS.items()]
    for block, uncommon_words in UASPEECH_UNCOMMON_WORDS_BY_BLOCK.items():
        rows += [(word.capitalize(), f"{block}_{code}") for code, word in uncommon_words.items()]
    workbook = xlwt.Workbook()
    workbook.add_sheet("Speaker").write(0, 0, "Speaker")
    sheet = workbook.add_sheet("Word_filename")
    for row_index, (word, key) in enumerate(rows):
        sheet.write(row_index, 0, word)
        sheet.write(row_index, 1, key)
    path.parent.mkdir()
    workbook.save(str(path))
