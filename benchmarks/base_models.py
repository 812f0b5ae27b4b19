"""Compare base models with no training, on one fixed sample of each speaker's words and sentences.

python benchmarks/base_models.py CORPUS OUTPUT_DIRECTORY [--speakers F03 F04] [--models BASELINE OTHER]

A model whose results are already in OUTPUT_DIRECTORY is not run again.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dyssweep

SAMPLE_SIZES = {"words": 30, "sentences": 20}


def write_sample(corpus, speakers, manifest_path):
    """Write a manifest with one recording of each of `SAMPLE_SIZES` random prompts, for each speaker."""
    samples = []
    for speaker in dyssweep.read_corpus(corpus, speakers=speakers).speakers.values():
        order = np.random.default_rng(0).permutation(len(speaker.recordings))
        recordings = {speaker.recordings[index].prompt: speaker.recordings[index] for index in order}.values()
        for part, size in SAMPLE_SIZES.items():
            matching = [recording for recording in recordings if recording.is_sentence == (part == "sentences")]
            samples += [(recording.source.path, speaker.name, recording.text) for recording in matching[:size]]
    pd.DataFrame(samples, columns=["audio", "speaker", "text"]).to_csv(manifest_path, index=False)


def load_or_evaluate(model, manifest_path):
    """Return the results of `model`, which are stored beside `manifest_path`."""
    results_path = manifest_path.with_name(f"{Path(model).name}.csv")
    if not results_path.exists():
        start_time = time.process_time()
        dyssweep.evaluate(model, manifest_path, to=results_path)
        print(f"{model}: {time.process_time() - start_time:.0f} s of CPU time", flush=True)
    return pd.read_csv(results_path, keep_default_na=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--speakers", nargs="+", default=["F03", "F04", "M01", "M04"])
    parser.add_argument("--models", nargs="+", default=["openai/whisper-base", "nvidia/parakeet-ctc-0.6b"])
    arguments = parser.parse_args()
    manifest_path = arguments.output_directory / "sample.csv"
    if not manifest_path.exists():
        arguments.output_directory.mkdir(parents=True, exist_ok=True)
        write_sample(arguments.corpus.resolve(), arguments.speakers, manifest_path)
    results = pd.concat([load_or_evaluate(model, manifest_path) for model in arguments.models], ignore_index=True)
    is_sentence = results["raw_reference"].str.split().str.len() > 1
    for part, rows in {"words": results[~is_sentence], "sentences": results[is_sentence]}.items():
        analysis = dyssweep.Analysis(rows, Path(arguments.models[0]).name)
        print(f"\n{part}\n{analysis.rates().round(3).to_string()}")
        if len(arguments.models) > 1:
            print(dyssweep.significance(rows, Path(arguments.models[0]).name).round(3).to_string())


if __name__ == "__main__":
    main()
