"""A trial that reuses stored work gives the result of running it from the start."""

import json
from dataclasses import replace

import pytest
from support.builders import write_sweep
from support.plans import get_trial_spec, plan_sweep
from support.small_models import write_whisper

from dyssweep.engine.trainer import Trainer
from dyssweep.engine.whisper.model import Whisper
from dyssweep.errors import DamagedFileError
from dyssweep.training.worker import Worker

WEIGHTS = "adapter/adapter_model.safetensors"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    return Worker(write_whisper(tmp_path_factory.mktemp("model")), "cpu")


@pytest.fixture(scope="module")
def plan(tmp_path_factory, worker):
    settings = {"model": str(worker.recognizer.directory), "scoring": {"tokens_per_second": 20}, "speakers": ["ann"]}
    return plan_sweep(write_sweep(tmp_path_factory.mktemp("reuse"), **settings))


@pytest.fixture(scope="module")
def sources(worker, plan):
    return {spec.key: files for spec in plan.trials.values() for files in run_pack(worker, [spec])}


def run_pack(worker, specs, dependencies=()):
    audio = {recording.digest: recording.read_bytes() for spec in specs for recording in spec.speaker_recordings}
    return [output for _, output in worker.run(specs, audio, dependencies=dict(dependencies))]


def remove_times(files):
    result = json.loads(files["result.json"])
    for name in ("started", "finished", "reused_seconds"):
        del result[name]
    return files | {"result.json": result}


def change_decoding(spec, **options):
    return replace(spec, scoring=replace(spec.scoring, decoding=replace(spec.scoring.decoding, **options)))


def correct_first_reference(spec):
    first, *others = spec.split.test
    corrected = replace(first, utterance=replace(first.utterance, text="no"))
    return replace(spec, split=replace(spec.split, test=(corrected, *others)))


def test_changed_decoding_reuses_the_adapters_of_a_pack(worker, plan, sources, monkeypatch):
    specs = [change_decoding(get_trial_spec(plan, arm), tokens_per_second=25) for arm in ("baseline", "varied")]
    expected = [remove_times(files) for spec in specs for files in run_pack(worker, [spec])]
    assert expected[0][WEIGHTS] != expected[1][WEIGHTS]
    monkeypatch.setattr(Trainer, "train", None)
    assert [remove_times(files) for files in run_pack(worker, specs, sources)] == expected
    assert json.loads(expected[0]["adapter/dyssweep.json"])["tokens_per_second"] == 25


@pytest.mark.parametrize("arm", ["baseline", "zero-shot"])
def test_corrected_reference_is_scored_against_the_stored_transcript(worker, plan, sources, monkeypatch, arm):
    spec = correct_first_reference(get_trial_spec(plan, arm))
    assert spec.key not in sources
    [expected] = run_pack(worker, [spec])

    def decode_nothing(self, requests, *arguments):
        assert not list(requests)
        return iter(())

    monkeypatch.setattr(Trainer, "train", None)
    monkeypatch.setattr(Whisper, "decode", decode_nothing)
    [actual] = run_pack(worker, [spec], sources)
    assert remove_times(actual) == remove_times(expected)
    assert json.loads(actual["result.json"])["rows"][0]["reference"] == "no"


def test_altered_weights_are_not_reused(worker, plan, sources):
    spec = get_trial_spec(plan, "baseline")
    altered = sources[spec.key] | {WEIGHTS: sources[spec.key][WEIGHTS][:-4] + bytes(4)}
    [output] = run_pack(worker, [change_decoding(spec, tokens_per_second=25)], {spec.key: altered})
    assert isinstance(output, DamagedFileError)
