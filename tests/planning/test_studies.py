import csv

import numpy as np
import pytest
import soundfile
from support.builders import load_demo_utterances, write_corpus, write_sweep
from support.fake_executor import FakeExecutor
from support.plans import plan_sweep

from dyssweep.errors import ConfigError, DyssweepError

RANGES = {"train": {"learning_rate": {"loguniform": ["1e-5", "1e-1"]}}, "adapter": {"rank": {"choice": [2, 4]}}}
SHARED = "search.scope=shared"


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("studies")
    write_corpus(directory / "corpus", recording_count=15)
    return write_sweep(directory, speakers=["ann"], arms={"baseline": RANGES})


def test_study_key_changes_with_the_development_set(sweep_file):
    [larger] = plan_sweep(sweep_file, "split.development=0.4").studies
    [smaller] = plan_sweep(sweep_file, "split.development=0.2").studies
    assert larger.record.key != smaller.record.key


def test_placeholder_keys_change_with_a_setting_that_only_some_candidates_use(sweep_file):
    arms = "arms={baseline: {adapter: {method: {choice: [full, lora]}}}}"
    first = plan_sweep(sweep_file, arms, "adapter={rank: 4}").manifest
    second = plan_sweep(sweep_file, arms, "adapter={rank: 8}").manifest
    assert first.group_trials_by_key().keys() != second.group_trials_by_key().keys()


def test_search_without_a_development_set_is_rejected(sweep_file):
    with pytest.raises(ConfigError, match=r"Set split\.development"):
        plan_sweep(sweep_file, "split.development=0")


def get_texts(recordings):
    return {recording.normalized_text for recording in recordings}


def test_adding_a_search_keeps_adapters_and_tests_no_arm_on_its_development_prompts(tmp_path):
    write_corpus(tmp_path / "corpus", recording_count=15)
    arms = {"baseline": {}, "warm": {"warm_start": True}}
    sweep_file = write_sweep(tmp_path, speakers=["ann"], seeds=[0, 1, 2], arms=arms)
    FakeExecutor(lambda spec: 0.5).launch(plan_sweep(sweep_file))

    plan = plan_sweep(
        write_sweep(tmp_path, speakers=["ann"], seeds=[0, 1, 2], arms=arms | {"best": RANGES | arms["warm"]})
    )
    pending = plan.load_resume_state().pending
    assert len(pending.trials) == 9
    for spec in pending.trials:
        assert any(key.startswith(spec.decoder_key) for key in pending.stored_trials)

    [study] = plan.studies
    test_texts = get_texts(recording for split in plan.splits for recording in split.test)
    for template in study.templates:
        candidate, winner = template.development_spec, template.test_spec
        development_texts = get_texts(candidate.split.development)
        assert (len(development_texts), len(test_texts), len(development_texts | test_texts)) == (3, 12, 15)
        for training_set in (candidate.split.train, candidate.warm_start.split.train):
            assert get_texts(training_set).isdisjoint(development_texts | get_texts(winner.split.test))
        assert winner.split in plan.splits


def test_shared_study_scores_no_prompt_that_any_of_its_speakers_is_tested_on(tmp_path):
    sweep_file = write_sweep(tmp_path, seeds=[0, 1, 2], arms={"baseline": RANGES})

    def write_manifest(shared_texts):
        utterances = load_demo_utterances("synthetic-mild", 45)
        utterances += [other for other in load_demo_utterances("synthetic-severe", 45) if other.text in shared_texts]
        with (tmp_path / "corpus" / "manifest.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(("audio", "speaker", "text"))
            writer.writerows((utterance.path, utterance.speaker, utterance.text) for utterance in utterances)

    write_manifest(shared_texts=[])
    first_split = plan_sweep(sweep_file).studies[0].templates[0].development_spec.split
    write_manifest(shared_texts=[recording.text for recording in (*first_split.development[:3], *first_split.train)])
    plan = plan_sweep(sweep_file, SHARED)
    test_texts = {recording.normalized_text for split in plan.splits for recording in split.test}
    separate_splits = [study.templates[0].development_spec.split for study in plan_sweep(sweep_file).studies]
    assert test_texts & {recording.normalized_text for split in separate_splits for recording in split.development}
    [study] = plan.studies
    for template in study.templates:
        development = template.development_spec.split.development
        assert len(development) >= 3
        assert test_texts.isdisjoint(recording.normalized_text for recording in development)


def test_shared_study_interleaves_shuffled_speakers_and_tests_the_unscored_one(tmp_path):
    sweep_file = write_sweep(tmp_path, corpus={"kind": "demo"}, seeds=[0, 1], arms={"baseline": RANGES})
    executor = FakeExecutor(lambda spec: 0.5).launch(plan_sweep(sweep_file, SHARED, "search.candidates=2"))
    speakers = [trial.speaker for trial in executor.candidates[0][0].trials]
    assert speakers[:4] == speakers[4:]
    assert speakers[:4] != sorted(set(speakers))
    assert "does not score synthetic-control," in " ".join(executor.manifest.notes)
    assert {spec.purpose for spec in executor.executed_specs if spec.split.speaker == "synthetic-control"} == {"test"}
    assert len(executor.manifest.searches[0].choice.keys) == 10


def test_candidates_are_built_and_validated_without_their_noise_files(sweep_file, tmp_path):
    noise_path = tmp_path / "noise.wav"
    soundfile.write(noise_path, np.random.default_rng(0).normal(0, 0.1, 16_000), 16_000)
    arguments = f"sounds_path: {noise_path}, min_snr_db: {{int: [0, 20]}}, max_snr_db: {{int: [20, 40]}}"
    [study] = plan_sweep(sweep_file, f"arms.baseline={{augment: [{{AddBackgroundNoise: {{{arguments}}}}}]}}").studies
    noise_path.unlink()
    max_snr, min_snr = sorted(study.record.ranges)
    spec = study.build_development_trials({min_snr: 5, max_snr: 30})[0]
    assert spec.recipe.augmentation_paths == [str(noise_path)]
    with pytest.raises(DyssweepError, match="these arguments"):
        study.build_development_trials({min_snr: 30, max_snr: 5})
