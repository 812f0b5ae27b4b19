"""Time `dyssweep corpus` on a generated tree of TORGO's size, beside the script that a user would write.

python benchmarks/corpus.py [TORGO]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

SPEAKERS = [
    *("F01", "F03", "F04", "M01", "M02", "M03", "M04", "M05"),
    *("FC01", "FC02", "FC03", "MC01", "MC02", "MC03", "MC04"),
]
UTTERANCE_COUNT = 8500
PEER_PROGRAM = """
import pathlib, sys, {library}
for prompt in pathlib.Path(sys.argv[1]).glob("**/prompts/*.txt"):
    text, audio = prompt.read_text(), prompt.parents[1] / "wav_headMic" / f"{{prompt.stem}}.wav"
    try:
        {library}.{call}
    except Exception:
        pass
"""
COMMANDS = {
    "`dyssweep corpus`": ["-m", "dyssweep", "corpus"],
    "`dyssweep.read_corpus`": ["-c", "import dyssweep, sys; dyssweep.read_corpus(sys.argv[1])"],
    "A loop over `librosa.load`": ["-c", PEER_PROGRAM.format(library="librosa", call="load(audio, sr=16000)")],
    "A loop over `soundfile.read`": [
        "-c",
        PEER_PROGRAM.format(library="soundfile", call="read(audio, dtype='float32')"),
    ],
    "A loop over headers alone": ["-c", PEER_PROGRAM.format(library="soundfile", call="info(audio)")],
}


def generate_corpus(root):
    """Write noise in TORGO's layout: three 2 s words for each 7 s sentence, on two microphones."""
    rng = np.random.default_rng(0)
    vocabulary = ["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(900)]
    for index in range(UTTERANCE_COUNT):
        session = root / SPEAKERS[index % len(SPEAKERS)] / f"Session{index % 2 + 1}"
        word_count, seconds = (9, 7) if index % 4 == 0 else (1, 2)
        for name in ("prompts", "wav_headMic", "wav_arrayMic"):
            (session / name).mkdir(parents=True, exist_ok=True)
        (session / f"prompts/{index:04}.txt").write_text(" ".join(rng.choice(vocabulary, word_count)))
        for name in ("wav_headMic", "wav_arrayMic"):
            soundfile.write(
                session / name / f"{index:04}.wav", rng.integers(-999, 999, seconds * 16000, np.int16), 16000
            )


def time_python(arguments):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torgo", nargs="?", type=Path, help="default: a generated tree of 17,000 files and 1.8 GB")
    root = parser.parse_args().torgo
    with tempfile.TemporaryDirectory() as temporary_directory:
        if root is None:
            root = Path(temporary_directory)
            generate_corpus(root)
        print("| Reader | Best of 3 |\n| --- | --: |")
        for name, arguments in COMMANDS.items():
            print(f"| {name} | {min(time_python([*arguments, root]) for _ in range(3)):.1f} s |", flush=True)


if __name__ == "__main__":
    main()
