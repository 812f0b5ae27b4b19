"""Accuracy and speed of severity classification, on a corpus from scripts/make_graded_cohort.py."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import DYSSWEEP, time_command

from dyssweep import read_corpus, severity
from dyssweep.cli.severity_tables import format_evaluation
from dyssweep.severity.config import BASELINE_METHOD, DEFAULT_METHOD, METHODS

TRUSTED_GRADES = ("mild", "moderate", "severe", "profound")
PREDICT_SCRIPT = "import sys; from dyssweep import severity; severity.predict(*sys.argv[1:])"


def measure_accuracy(corpus_path, output_directory, methods, seed_count):
    """Print the evaluation of `methods`, and the default method's error rate relative to the published baseline's."""
    evaluation = severity.evaluate(corpus_path, out=output_directory, methods=methods, seeds=seed_count)
    print(format_evaluation(evaluation, "table", width=None))
    for row in evaluation.comparisons.itertuples():
        if row.method == DEFAULT_METHOD and row.against_method == BASELINE_METHOD:
            print(f"{row.labels}: '{DEFAULT_METHOD}' has {row.error_ratio:.2f} times the errors of '{BASELINE_METHOD}'")


def measure_speed(corpus_path):
    """Time training with one trusted speaker of each grade, and prediction from the command line and from Python."""
    speakers = read_corpus(corpus_path).speakers
    recording_count = sum(len(speaker.recordings) for speaker in speakers.values())
    first_speaker_by_grade = {}
    for name, speaker in speakers.items():
        first_speaker_by_grade.setdefault(speaker.traits["severity"], name)
    labels = {first_speaker_by_grade[grade]: grade for grade in TRUSTED_GRADES}

    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = Path(temporary_directory, "model")
        start_time = time.monotonic()
        severity.train(corpus_path, to=model_directory, labels=labels)
        print(f"train: {time.monotonic() - start_time:.0f} s")

        prefix = f"predict, {recording_count:,} recordings"
        command = [*DYSSWEEP, "severity", "predict", model_directory, corpus_path]
        timing = time_command(command, Path(temporary_directory))
        print(f"{prefix}: {timing.seconds:.0f} s and {timing.peak_bytes / 1e9:.1f} GB as a command")

        start_time = time.monotonic()
        subprocess.run([sys.executable, "-c", PREDICT_SCRIPT, model_directory, corpus_path], check=True)
        print(f"{prefix}: {time.monotonic() - start_time:.0f} s from Python")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the output directory of scripts/make_graded_cohort.py")
    parser.add_argument("part", choices=["accuracy", "speed"])
    parser.add_argument("--out", help="the evaluation's output directory")
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    corpus_path = arguments.corpus.resolve()
    if arguments.part == "speed":
        measure_speed(corpus_path)
    else:
        methods = arguments.method or [DEFAULT_METHOD, BASELINE_METHOD]
        measure_accuracy(corpus_path, arguments.out, methods, arguments.seeds)


if __name__ == "__main__":
    main()
