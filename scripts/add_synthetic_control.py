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
"""Write a manifest of a corpus's recordings and of a synthetic control who reads the same texts."""

import argparse
import csv
from pathlib import Path

import soundfile
from make_demo_corpus import SAMPLE_RATE, SyntheticSpeaker, synthesize_speech, write_manifest

CONTROL = SyntheticSpeaker("synthetic-control", "en_US-ljspeech-medium", {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="a manifest whose texts are single English sentences or words")
    parser.add_argument("out", type=Path, help="the output directory, which must not exist")
    parser.add_argument("speakers", nargs="+", help="the speakers to include")
    arguments = parser.parse_args()

    with arguments.manifest.open(encoding="utf-8-sig", newline="") as file:
        input_rows = [row for row in csv.DictReader(file) if row["speaker"] in arguments.speakers]
    manifest_directory = arguments.manifest.resolve().parent
    output_rows = [(str(manifest_directory / row["audio"]), row["speaker"], row["text"], "") for row in input_rows]

    arguments.out.mkdir(parents=True)
    for number, text in enumerate(sorted({row["text"] for row in input_rows})):
        file_name = f"{number:04}.flac"
        soundfile.write(arguments.out / file_name, synthesize_speech(text.lower(), CONTROL), SAMPLE_RATE)
        output_rows.append((file_name, CONTROL.name, text, "control"))
    write_manifest(arguments.out, output_rows)


if __name__ == "__main__":
    main()
