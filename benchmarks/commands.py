"""Measure the time and peak memory of each command and its Python equivalent, on a usual and a tenfold input.

The model has negligible compute cost, so the figures exclude training and inference.
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from harness import (
    DYSSWEEP,
    SAMPLE_RATE,
    add_corpus_argument,
    sample_waveforms,
    save_small_model,
    time_command,
    write_sweep,
)

SPEAKER_COUNT = 5
RECORDINGS_PER_SPEAKER = 40
TRANSCRIPTION_COUNT = 10
TRIAL = "speaker='speaker', arm='baseline'"
COMMANDS = {
    "init": ("init one", "init('two')"),
    "corpus": ("corpus manifest.csv", "read_corpus('manifest.csv')"),
    "augment": ("augment sample.wav one.wav --with tempo", "preview_augmentation('sample.wav', 'two.wav', 'tempo')"),
    "launch --dry-run": ("launch sweep.yaml --dry-run", "plan('sweep.yaml')"),
    "launch": ("launch sweep.yaml --out run", "launch('sweep.yaml', out='other')"),
    "launch, with nothing to run": ("launch sweep.yaml --out run", "launch('sweep.yaml', out='other')"),
    "status": ("status run", None),
    "significance": ("significance run", "significance(dyssweep.results('run'))"),
    "report": ("report run", "write_report('run')"),
    "export": (
        "export run --speaker speaker --arm baseline --seed 0 --to a",
        f"export('run', {TRIAL}, seed=0, to='b')",
    ),
    "export --retrain --merge": (
        "export run --speaker speaker --arm baseline --retrain --merge --to c",
        f"export('run', {TRIAL}, retrain=True, merge=True, to='d')",
    ),
    "transcribe": ("transcribe c {recordings}", "transcribe('c', '{recordings}'.split())"),
    "align, a pair": (
        "align reference.wav sample.wav --drop",
        "write_alignment(dyssweep.align('reference.wav', 'sample.wav', drop=True), 'pair.html')",
    ),
    "align, a corpus": ("align manifest.csv --control speaker", "align_corpus('manifest.csv', controls=['speaker'])"),
    "severity train": (
        "severity train manifest.csv --labels ratings.csv --encoder {model} --to e",
        "severity.train('manifest.csv', labels='ratings.csv', encoder='{model}', to='f')",
    ),
    "severity predict": ("severity predict e manifest.csv", "severity.predict('e', 'manifest.csv')"),
}


def write_inputs(directory, waveforms, model, scale):
    """Write inputs of `scale` times the usual size, and return the values of the placeholders in `COMMANDS`."""
    arms = {"baseline": {}, "speed": {"augment": [{"tempo": {"rates": [0.9]}}]}}
    train = {"steps": 2, "batch_size": 2}
    write_sweep(directory, waveforms, SPEAKER_COUNT * scale, model=model, seeds=[0], train=train, arms=arms)
    samples = np.concatenate(list(waveforms.values())[:scale])
    soundfile.write(directory / "reference.wav", samples, SAMPLE_RATE)
    soundfile.write(directory / "sample.wav", samples, SAMPLE_RATE * 9 // 10)
    (directory / "ratings.csv").write_text("speaker,severity\nspeaker1,low\nspeaker2,high\n")
    return {"model": model, "recordings": " ".join(f"{index}.wav" for index in range(TRANSCRIPTION_COUNT * scale))}


def measure_command(arguments, directory):
    timing = time_command(arguments, directory, poll_seconds=0.05)
    return f"{timing.seconds:.1f} s, {timing.peak_bytes / 1e9:.2f} GB"


def measure_both_interfaces(directory, command, call, placeholders):
    """Return the table cells for the command and for the Python call, if there is one."""
    command_cell = measure_command([*DYSSWEEP, *shlex.split(command.format(**placeholders))], directory)
    if not call:
        return [command_cell, ""]
    program = f"import dyssweep; dyssweep.{call.format(**placeholders)}"
    return [command_cell, measure_command([sys.executable, "-c", program], directory)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_argument(parser)
    waveforms = sample_waveforms(parser.parse_args().corpus, 3, RECORDINGS_PER_SPEAKER)
    with tempfile.TemporaryDirectory() as root:
        model = save_small_model(Path(root, "model"))
        placeholders_by_directory = {}
        for scale in (1, 10):
            directory = Path(root, f"scale {scale}")
            directory.mkdir()
            placeholders_by_directory[directory] = write_inputs(directory, waveforms, model, scale)
        print("| Command | Usual | From Python | Ten times | From Python |\n| --- | --: | --: | --: | --: |")
        for name, (command, call) in COMMANDS.items():
            cells = []
            for directory, placeholders in placeholders_by_directory.items():
                cells += measure_both_interfaces(directory, command, call, placeholders)
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
