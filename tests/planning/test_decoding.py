"""Arms that vary the decoding, untrained arms, and what a launch reuses."""

import pytest
from support.builders import write_sweep
from support.fake_executor import FakeExecutor
from support.plans import get_trial_spec, plan_sweep

from dyssweep.errors import ConfigError, InputFileError

pytestmark = pytest.mark.usefixtures("tiny_model_directory")


@pytest.fixture
def sweep_file(tmp_path):
    (tmp_path / "words.txt").write_text("water\nopen the window\n")
    return write_sweep(tmp_path, speakers=["ann"], seeds=[0, 1], arms={"baseline": {}})


def launch(sweep_file, *overrides, get_outcome=lambda spec: 0.5):
    return FakeExecutor(get_outcome).launch(plan_sweep(sweep_file, *overrides))


def count_trained(executor):
    return sum(bool(spec.training) and spec.key not in executor.reusing_keys for spec in executor.executed_specs)


def test_arms_that_differ_only_in_decoding_train_once(sweep_file):
    plan = plan_sweep(sweep_file, "arms.wide={decode: {beams: {grid: [2, 4]}}}")
    assert len(plan.load_resume_state().pending.reusing_keys) == 4
    executor = FakeExecutor(lambda spec: 0.5).launch(plan)
    assert (count_trained(executor), len(executor.reusing_keys)) == (2, 4)
    assert list(executor.manifest.arms)[:3] == ["zero-shot", "zero-shot[beams=2]", "zero-shot[beams=4]"]


@pytest.mark.parametrize(
    ("override", "trained_count", "same_transcripts"),
    [
        ("scoring.normalizer=whisper", 0, True),
        ("scoring.tokens_per_second=9", 0, False),
        ("decode.beams=2", 0, False),
        ("train.steps=5", 2, False),
    ],
)
def test_relaunch_repeats_only_the_changed_stage(sweep_file, override, trained_count, same_transcripts):
    first = launch(sweep_file)
    second = launch(sweep_file, override)
    assert count_trained(second) == trained_count
    first_keys, second_keys = (
        {spec.decoder_key for spec in executor.executed_specs if spec.training} for executor in (first, second)
    )
    assert len(second_keys) == 2
    assert (first_keys == second_keys) == same_transcripts


def test_damaged_adapter_is_not_reused(sweep_file):
    first = launch(sweep_file)
    key = next(spec.key for spec in first.executed_specs if spec.training)
    (sweep_file.parent / "out/trials" / key / "adapter/adapter_model.safetensors").write_bytes(b"")
    assert count_trained(launch(sweep_file, "decode.beams=2")) == 1


def test_trial_trains_itself_if_the_trial_that_it_waited_for_fails(sweep_file):
    executor = launch(
        sweep_file,
        "arms.wide={decode: {beams: 2}}",
        get_outcome=lambda spec: "out of memory" if spec.training and spec.scoring.decoding.beams == 1 else 0.5,
    )
    assert {trial.arm for trial in executor.outcome.failed} == {"baseline"}
    assert count_trained(executor) == 4


def test_vocabulary_is_identified_by_its_entries_and_also_decodes_zero_shot(sweep_file):
    path = sweep_file.parent / "words.txt"
    override = f"arms.closed={{decode: {{vocabulary: {path}, vocabulary_mode: phrases}}}}"
    plan = plan_sweep(sweep_file, override)
    spec = get_trial_spec(plan, "closed")
    assert spec.scoring.decoding.vocabulary == ("open the window", "water")
    assert get_trial_spec(plan, "zero-shot[vocabulary=words.txt vocabulary_mode=phrases]").scoring == spec.scoring
    assert not get_trial_spec(plan, "zero-shot").scoring.decoding.vocabulary
    assert any(note.startswith("words.txt: The vocabulary (mode phrases, size 2)") for note in plan.manifest.notes)

    path.write_text("open the window\r\nwater\r\n")
    assert get_trial_spec(plan_sweep(sweep_file, override), "closed").key == spec.key
    path.write_text("water\n")
    changed = get_trial_spec(plan_sweep(sweep_file, override), "closed")
    assert changed.key != spec.key
    assert changed.adapter_key == spec.adapter_key


def test_arm_with_no_steps_is_scored_once_for_each_fold_and_has_no_seed(sweep_file):
    plan = plan_sweep(sweep_file, "split.cross_validate=true", "arms.plain={train: {steps: 0}, decode: {beams: 2}}")
    assert list(plan.manifest.arms) == ["zero-shot", "plain", "baseline"]
    trials = [trial for trial in plan.manifest.trials if trial.arm == "plain"]
    assert [(trial.seed, trial.fold) for trial in trials] == [(None, 0), (None, 1), (None, 2)]
    assert get_trial_spec(plan, "plain").training is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("arms.a={train: {steps: {int: [0, 9]}}}", "arms.a: this arm must train"),
        ("arms.a={train: {steps: 0}, warm_start: {train: {steps: 3}}}", "the warm start would not be used"),
        ("arms.a={warm_start: {train: {steps: 0}}}", "at least 1 step"),
        ("arms.a={decode: {beams: {int: [1, 4]}}}", "Use {grid"),
        ("decode.vocabulary_mode=words", "no effect without decode.vocabulary"),
        ("decode.vocabulary=/missing/words.txt", "decode.vocabulary: .*words.txt"),
    ],
)
def test_invalid_settings_are_refused(sweep_file, override, message):
    with pytest.raises((ConfigError, InputFileError), match=message):
        plan_sweep(sweep_file, override)
