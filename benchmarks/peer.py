"""The sweep that a researcher would write, as a plain loop or under Ray Tune. speed.py runs it.

It scores the base model, then trains and scores an adapter for each arm and seed. The features of each variant of a
recording are computed once, when it is first sampled.
"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

METRICS = ("arm", "wer", "step_seconds", "scoring_seconds")


class AugmentedDataset:
    """Each recording in `rows`, and a copy of it for each of `transforms`."""

    def __init__(self, processor, rows, transforms):
        self._processor = processor
        self._variants = [(row, transform) for row in rows for transform in (None, *transforms)]
        self._cache = {}

    def __len__(self):
        return len(self._variants)

    def __getitem__(self, index):
        import soundfile

        if index not in self._cache:
            row, transform = self._variants[index]
            samples, sample_rate = soundfile.read(row["audio"], dtype="float32")
            if transform:
                samples = transform(samples, sample_rate)
            features = self._processor.feature_extractor(samples, sampling_rate=sample_rate).input_features[0]
            labels = self._processor.tokenizer(row["text"]).input_ids[1:]
            self._cache[index] = {"input_features": features, "labels": labels}
        return self._cache[index]


def create_transforms(arm):
    if arm == "tempo":
        from audiomentations import TimeStretch

        return [TimeStretch(rate, rate, leave_length_unchanged=False, p=1) for rate in (0.85, 0.9, 1.1, 1.15)]
    if arm == "pitch":
        from audiomentations import PitchShift

        return [PitchShift(semitones, semitones, p=1) for semitones in (-2, -1, 1, 2)]
    return []


def run_trial(config, arm, seed):
    """Return the trial's `METRICS`. `step_seconds` is the duration of its fastest step."""
    import jiwer
    import stock
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained(config["model"], language="en", task="transcribe")
    model = WhisperForConditionalGeneration.from_pretrained(config["model"], apply_spec_augment=arm == "specaugment")
    step_times = []
    if arm != "zero-shot":
        model = stock.fine_tune(
            model,
            AugmentedDataset(processor, config["train"], create_transforms(arm)),
            steps=config["steps"],
            precision=config["precision"],
            seed=seed,
            on_step=lambda _: step_times.append(stock.read_clock()),
        )
    scoring_start_time = time.time()
    features = [example["input_features"] for example in AugmentedDataset(processor, config["test"], [])]
    token_rows = stock.transcribe(model, features, config["max_new_tokens"], language="en", task="transcribe")
    normalize = processor.tokenizer.normalize
    references = [normalize(row["text"]) for row in config["test"]]
    hypotheses = [normalize(processor.decode(tokens, skip_special_tokens=True)) for tokens in token_rows]
    return {
        "arm": arm,
        "wer": jiwer.wer(references, hypotheses),
        "step_seconds": min((end - start for start, end in pairwise(step_times)), default=0.0),
        "scoring_seconds": time.time() - scoring_start_time,
    }


def run_with_tune(config, trials):
    """Run one single-threaded trial on each core, reusing the workers."""
    if not (Path.home() / "ray_bootstrap_config.yaml").exists():
        raise SystemExit("Run speed.py, which starts this script with the settings that keep Ray on this machine.")
    import ray
    from ray import tune

    ray_directory = str(Path("ray").absolute())
    ray.init(address="local", num_cpus=config["core_count"], include_dashboard=False, _temp_dir=ray_directory)
    tuner = tune.Tuner(
        lambda parameters: run_trial(config, *parameters["trial"]),
        param_space={"trial": tune.grid_search(trials)},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path("tune").absolute()), verbose=0),
    )
    return [{name: result.metrics[name] for name in METRICS} for result in tuner.fit()]


def main():
    config = json.loads(Path("config.json").read_text())
    trials = [("zero-shot", 0), *((arm, seed) for seed in config["seeds"] for arm in config["arms"])]
    use_tune = sys.argv[1] == "tune"
    results = run_with_tune(config, trials) if use_tune else [run_trial(config, *trial) for trial in trials]
    Path("trials.json").write_text(json.dumps({"end_time": time.time(), "trials": results}))


if __name__ == "__main__":
    main()
