import csv
import shutil

import pytest
from support.builders import load_demo_utterances, write_sweep
from support.fake_executor import FakeExecutor
from support.plans import plan_sweep

from dyssweep.errors import DyssweepError

ARMS = {
    "baseline": {},
    "warm": {"warm_start": True},
    "slower": {"warm_start": {}, "train": {"learning_rate": 1e-4}, "augment": ["specaugment"]},
}
VOICES = {"ann": "synthetic-mild", "bob": "synthetic-moderate", "cy": "synthetic-severe"}
TEXT_COUNT = 6


def write_warm_start_sweep(directory, first_text_indices, extra_rows=()):
    """Write a sweep in which each speaker reads `TEXT_COUNT` consecutive demo texts, starting at the given index."""
    rows = [("audio", "speaker", "text")]
    for speaker, first_index in first_text_indices.items():
        utterances = load_demo_utterances(VOICES[speaker], first_index + TEXT_COUNT)[first_index:]
        rows += [(utterance.path, speaker, utterance.text) for utterance in utterances]
    (directory / "corpus").mkdir()
    with (directory / "corpus" / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([*rows, *extra_rows])
    return write_sweep(directory, seeds=[0, 1], arms=ARMS, speakers=["ann", "bob"])


@pytest.fixture
def same_texts_sweep(tmp_path):
    return write_warm_start_sweep(tmp_path, {"ann": 0, "bob": 0, "cy": 0})


@pytest.fixture
def distinct_texts_sweep(tmp_path):
    return write_warm_start_sweep(tmp_path, {"ann": 0, "bob": TEXT_COUNT, "cy": 2 * TEXT_COUNT})


def list_warm_started_trials(plan):
    return [spec for spec in plan.trials.values() if spec.warm_start]


def count_warm_starts(plan):
    return len({spec.warm_start.key for spec in list_warm_started_trials(plan)})


def list_executed_warm_starts(executor):
    return [spec for spec in executor.executed_specs if spec.purpose == "start"]


def list_training_texts(spec):
    return sorted(recording.normalized_text for recording in spec.split.train)


def launch_with_constant_wer(plan):
    return FakeExecutor(lambda spec: 0.5).launch(plan)


def test_cohort_excludes_the_target_speaker_and_their_held_out_prompts(same_texts_sweep):
    plan = plan_sweep(same_texts_sweep, "split.development=0.2")
    specs = list_warm_started_trials(plan)
    assert len(specs) == 8
    assert count_warm_starts(plan) == 4
    for spec in specs:
        cohort = spec.warm_start.split
        assert {recording.utterance.speaker for recording in cohort.train} == set(VOICES) - {spec.split.speaker}
        assert list_training_texts(spec.warm_start) == sorted(list_training_texts(spec) * 2)
        assert not cohort.test
        stripped = spec.without_cohort_recordings()
        assert (stripped.key, stripped.warm_start.key) == (spec.key, spec.warm_start.key)


def test_cohort_excludes_near_duplicate_texts_and_target_audio_under_another_name(tmp_path):
    target_utterances = load_demo_utterances(VOICES["ann"], TEXT_COUNT)
    other_utterances = load_demo_utterances(VOICES["cy"], 20 + TEXT_COUNT)[20:]
    rows = []
    for index, (target, other) in enumerate(zip(target_utterances, other_utterances, strict=True)):
        rows.append((shutil.copy(target.path, tmp_path / f"{index}.ogg"), "cy", other.text))
        rows.append((other.path, "cy", f"{target.text} again"))
    plan = plan_sweep(write_warm_start_sweep(tmp_path, {"ann": 0}, rows), "speakers=ann")
    specs = list_warm_started_trials(plan)
    assert specs
    for spec in specs:
        assert list_training_texts(spec.warm_start) == sorted(f"{text} again" for text in list_training_texts(spec))


def test_warm_start_is_trained_once_for_all_arms_seeds_and_launches(distinct_texts_sweep):
    first = launch_with_constant_wer(plan_sweep(distinct_texts_sweep))
    warm_start_keys = [spec.key for spec in list_executed_warm_starts(first)]
    assert len(warm_start_keys) == 2
    # The fake executor names the only tensor by the trial's key.
    assert sorted(first.outputs) == sorted(warm_start_keys)
    assert all(key.encode() in files["adapter/adapter_model.safetensors"] for key, files in first.outputs.items())
    assert {trial.arm for trial in first.manifest.trials} == {"zero-shot", *ARMS}

    overrides = ["seeds=[0, 1, 2]", "arms.new={warm_start: yes, train: {steps: 9}}"]
    second = launch_with_constant_wer(plan_sweep(distinct_texts_sweep, *overrides))
    assert list_executed_warm_starts(second) == []
    assert sum(spec.warm_start is not None for spec in second.executed_specs) == 10


@pytest.mark.parametrize("override", ["warm_start={speakers: cy}", "arms={baseline: {warm_start: {speakers: [cy]}}}"])
def test_speakers_with_the_same_cohort_share_a_warm_start(distinct_texts_sweep, override):
    assert count_warm_starts(plan_sweep(distinct_texts_sweep, override)) == 1


def test_skipped_speakers_are_in_no_cohort(distinct_texts_sweep):
    specs = list_warm_started_trials(plan_sweep(distinct_texts_sweep, "skip_speakers=cy"))
    speakers = {recording.utterance.speaker for spec in specs for recording in spec.warm_start.split.train}
    assert speakers == {"ann", "bob"}


def test_changing_the_warm_start_invalidates_its_dependent_trials(distinct_texts_sweep):
    def compute_keys(*overrides):
        plan = plan_sweep(distinct_texts_sweep, "arms.slower=null", *overrides)
        return {spec.key for spec in list_warm_started_trials(plan)}

    original_keys = compute_keys()
    assert original_keys.isdisjoint(compute_keys("arms.warm.warm_start={train: {steps: 5}}"))
    assert original_keys.isdisjoint(compute_keys("skip_speakers=cy"))


def test_arms_inherit_the_top_level_warm_start_and_the_placebo_rerolls_it(distinct_texts_sweep):
    arms = "arms={baseline: {}, cold: {warm_start: false}, placebo: {}}"
    plan = plan_sweep(distinct_texts_sweep, "warm_start={train: {steps: 7}}", arms)
    assert plan.manifest.arms["cold"]["warm_start"] is None
    train = plan.manifest.arms["baseline"]["warm_start"]["train"]
    assert (train["steps"], train["batch_size"]) == (7, 2)
    assert count_warm_starts(plan) == 4


def test_failed_warm_start_fails_its_dependents_and_is_retried_on_relaunch(distinct_texts_sweep):
    plan = plan_sweep(distinct_texts_sweep)
    executor = FakeExecutor(lambda spec: "Injected error" if spec.purpose == "start" else 0.5).launch(plan)
    assert not any(spec.warm_start for spec in executor.executed_specs)
    messages = {message for trial, message in executor.outcome.failed.items() if trial.arm in ARMS}
    assert messages == {"Its warm start failed. Injected error"}
    assert len(launch_with_constant_wer(plan).executed_specs) == 10


def test_study_trains_one_warm_start_for_each_adapter_shape(distinct_texts_sweep):
    arm = "{warm_start: {choice: [false, true]}, adapter: {rank: {choice: [2, 4]}}, train: {steps: {int: [1, 2]}}}"
    plan = plan_sweep(distinct_texts_sweep, f"arms={{baseline: {arm}}}", "speakers=ann", "search.stop_early=false")
    executor = FakeExecutor(lambda spec: 0.1 if spec.warm_start else 0.5).launch(plan)
    assert sorted(spec.recipe.adapter.rank for spec in list_executed_warm_starts(executor)) == [2, 4]
    assert executor.manifest.get_recipe("baseline", "ann")["warm_start"]["train"]["steps"] == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [("warm_start={speakers: ann}", "no speaker but ann"), ("warm_start={speakers: cyy}", "Did you mean 'cy'")],
)
def test_warm_start_with_no_cohort_is_rejected(same_texts_sweep, override, message):
    with pytest.raises(DyssweepError, match=message):
        plan_sweep(same_texts_sweep, override)
