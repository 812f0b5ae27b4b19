"""Extra audio and noise files: what a trial may train on, and which trial keys depend on them."""

import shutil

import pytest
from support.builders import write_sweep
from support.corpora import write_test_file
from support.plans import get_trial_spec, plan_sweep

from dyssweep.errors import ConfigError, CorpusError
from dyssweep.training.sampler import RandomGenerators, iter_batches


@pytest.fixture
def sweep_file(tmp_path):
    return write_sweep(tmp_path, arms={"baseline": {}, "tts": {"extra_audio": {"path": "tts"}}})


def write_extra_audio(directory, rows):
    """Write the corpus `directory / "tts"`, from rows of file name, speaker and text."""
    lines = ["audio,speaker,text"]
    for filename, speaker, text in rows:
        audio_path = write_test_file(directory / "tts" / filename, seconds=3)
        lines.append(f'{audio_path},{speaker},"{text}"')
    (directory / "tts/manifest.csv").write_text("\n".join(lines))


def list_extra_filenames(plan):
    return sorted(recording.source.path.name for recording in get_trial_spec(plan, "tts").extra_recordings)


def list_sampled_recordings(spec):
    batches = iter_batches(spec.split.train, spec.training, RandomGenerators.create("ann", 0, 0, 0))
    return [recording for batch in batches for recording, _ in batch]


def test_extra_audio_excludes_held_out_prompts_and_other_target_speakers(sweep_file, tmp_path):
    development = "split.development=0.2"
    split = get_trial_spec(plan_sweep(sweep_file, development, "arms.tts=null"), "baseline").split
    rows = [
        ("test-text.wav", "ann", split.test[0].text.upper()),
        ("near-duplicate.wav", "voice", f"Well, {split.test[0].text}"),
        ("development-text.wav", "ann", split.development[0].text),
        ("test-audio.ogg", "voice", "mislabelled"),
        ("other-target.wav", "0007", "lantern"),
        ("similar-name.wav", "Ann2", "meadow"),
        ("training-text.wav", "ann", split.train[0].text),
        ("no-speaker.wav", "", "elm"),
    ]
    write_extra_audio(tmp_path, rows)
    shutil.copy(split.test[0].source.path, tmp_path / "tts/test-audio.ogg")

    plan = plan_sweep(sweep_file, development)
    assert list_extra_filenames(plan) == ["no-speaker.wav", "similar-name.wav", "training-text.wav"]
    assert "repeats a held-out prompt is not trained on: up to 4 recordings" in " ".join(plan.manifest.notes)
    plan = plan_sweep(sweep_file, development, "arms.tts.extra_audio.speakers=0007")
    assert list_extra_filenames(plan) == ["other-target.wav"]
    with pytest.raises(CorpusError, match=r"arms\.tts\.extra_audio: each of the 2 recordings"):
        plan_sweep(sweep_file, development, "arms.tts.extra_audio.speakers=voice")


@pytest.mark.parametrize(
    ("recording_count", "overrides", "expected_fraction"),
    [(1, [], 0.2), (9, [], 0.5), (1, ["arms.tts.extra_audio.share=0.7"], 0.7)],
)
def test_extra_audio_replaces_a_fraction_of_the_baselines_batches(
    sweep_file, tmp_path, recording_count, overrides, expected_fraction
):
    write_extra_audio(tmp_path, [(f"{index}.wav", "voice", "word" + "s" * index) for index in range(recording_count)])
    plan = plan_sweep(sweep_file, "speakers=ann", "train.steps=500", *overrides)
    baseline = list_sampled_recordings(get_trial_spec(plan, "baseline"))
    mixed = list_sampled_recordings(get_trial_spec(plan, "tts"))
    replacements = [actual for original, actual in zip(baseline, mixed, strict=True) if actual != original]
    assert {recording.utterance.speaker for recording in replacements} == {"voice"}
    assert len(replacements) / len(baseline) == pytest.approx(expected_fraction, abs=0.04)


def test_editing_extra_audio_or_a_noise_file_invalidates_only_the_arm_that_reads_it(sweep_file, tmp_path):
    write_extra_audio(tmp_path, [("a.wav", "voice", "meadow")])
    noise_path = write_test_file(tmp_path / "noise/a.wav")
    noisy_arm = f"arms.noisy={{augment: [{{AddBackgroundNoise: {{sounds_path: {noise_path.parent}}}}}]}}"

    def compute_keys():
        plan = plan_sweep(sweep_file, "speakers=ann", noisy_arm)
        return {arm: get_trial_spec(plan, arm).key for arm in ("baseline", "tts", "noisy")}

    previous_keys = compute_keys()
    for edited_path, expected_arm in [(tmp_path / "tts/a.wav", "tts"), (noise_path, "noisy")]:
        write_test_file(edited_path, seconds=2)
        keys = compute_keys()
        assert [arm for arm in keys if keys[arm] != previous_keys[arm]] == [expected_arm]
        previous_keys = keys


def test_target_speakers_recordings_are_rejected_as_background_noise(sweep_file, tmp_path):
    overrides = ["arms.tts=null", f"augment=[{{AddBackgroundNoise: {{sounds_path: {tmp_path / 'corpus/0007'}}}}}]"]
    assert plan_sweep(sweep_file, *overrides, "speakers=ann").trials
    with pytest.raises(ConfigError, match="test audio would be mixed into training"):
        plan_sweep(sweep_file, *overrides)
