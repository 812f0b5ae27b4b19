"""Compare sentences chosen by `select_prompts` with random ones, as additional training audio for one speaker.

The corpus needs single words and sentences, as TORGO has. One fold's sentences are the test set. The other folds'
single words are a pilot session: their zero-shot errors are all that the selection sees. The other folds' sentences
are the candidates. Every arm trains on a few pilot words, and on its own sentences as extra audio.
"""

import argparse
import csv
import random
import subprocess
from pathlib import Path

import yaml
from harness import DYSSWEEP, TINY_MODEL

import dyssweep
from dyssweep.corpus.config import SplitSettings
from dyssweep.corpus.splits import SpeakerFolds


def write_manifest(path, speaker, **recordings_by_set):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "speaker", "text", "set"])
        for name, recordings in recordings_by_set.items():
            writer.writerows((item.source.path.resolve(), speaker, item.text, name) for item in recordings)
    return path


def write_sweep(arguments):
    """Select each arm's sentences, write the manifests and the sweep file, and return the sweep file's path."""
    directory, speaker = arguments.directory, arguments.speaker
    recordings = dyssweep.read_corpus(arguments.corpus, speakers=[speaker]).recordings
    split = SpeakerFolds(speaker, recordings, SplitSettings().resolve_defaults(recordings)).create_split(0)
    pilot = [item for item in split.train if not item.is_sentence]
    candidates = list({item.prompt: item for item in split.train if item.is_sentence}.values())

    if arguments.zero_shot:
        pilot_results = dyssweep.results(arguments.zero_shot)
        pilot_results = pilot_results[pilot_results["utterance"].isin({item.id for item in pilot})]
    else:
        pilot_results = dyssweep.evaluate(
            TINY_MODEL, write_manifest(directory / "pilot.csv", speaker, train=pilot)
        ).results
    by_text = {" ".join(item.text.split()): item for item in candidates}
    selection = dyssweep.select_prompts(pilot_results, speaker=speaker, count=arguments.count, sentences=list(by_text))
    sentences = {"chosen": [by_text[text] for text in selection.manifest["text"]]}
    for draw in range(arguments.draws):
        sentences[f"random-{draw}"] = random.Random(draw).sample(candidates, arguments.count)

    arms = {}
    for arm, items in sentences.items():
        word_count = sum(len(item.normalized_text.split()) for item in items)
        print(f"{arm}: {word_count} words, {sum(item.seconds for item in items):.0f} s, of {len(candidates)} sentences")
        path = write_manifest(directory / f"{arm}.csv", speaker, train=items)
        arms[arm] = {"extra_audio": {"path": path.name, "share": 0.75}}
    write_manifest(
        directory / "corpus.csv", speaker, train=pilot, test=[item for item in split.test if item.is_sentence]
    )
    sweep = {
        "name": "prompt-selection",
        "corpus": {"path": "corpus.csv"},
        "split": {"by": "set", "enrolment": arguments.count},
        "model": TINY_MODEL,
        "seeds": list(range(arguments.seeds)),
        "train": {"steps": arguments.steps, "batch_size": 4},
        "baseline": "chosen",
        "arms": arms,
    }
    (directory / "sweep.yaml").write_text(yaml.safe_dump(sweep, sort_keys=False))
    return directory / "sweep.yaml"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("directory", type=Path, help="where to write the manifests and the sweep")
    parser.add_argument("--speaker", required=True)
    parser.add_argument("--count", type=int, default=15, help="sentences in each arm")
    parser.add_argument("--draws", type=int, default=2, help="random selections")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--zero-shot", type=Path, help="results of `dyssweep evaluate` on the corpus, to reuse")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    sweep_path = write_sweep(arguments).resolve()
    subprocess.run([*DYSSWEEP, "launch", sweep_path], cwd=arguments.directory, check=True)


if __name__ == "__main__":
    main()
