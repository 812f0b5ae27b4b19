"""The speakers, splits and enrolments of a plan, and the notes and errors about them."""

import shutil
from itertools import pairwise

import pytest
from support.builders import write_corpus, write_sweep
from support.corpora import write_test_file
from support.plans import get_trial_spec, plan_sweep

from dyssweep.corpus import recordings
from dyssweep.corpus.splits import InsufficientDataError
from dyssweep.errors import CorpusError
from dyssweep.planning import data

TWIN_OVERLAP_FIX = "raise corpus.twin_overlap"
SHARE_PROMPTS_FIX = "set split.share_prompts"


@pytest.fixture
def sweep_file(tmp_path):
    return write_sweep(tmp_path, arms={"baseline": {}})


def test_only_the_selected_speakers_audio_is_read(sweep_file, monkeypatch):
    speakers_read = []
    read_source_audio = recordings.read_source_audio

    def record_read(source):
        speakers_read.append(source.path.parent.name)
        return read_source_audio(source)

    monkeypatch.setattr(recordings, "read_source_audio", record_read)
    plan_sweep(sweep_file, "speakers=ANN")
    plan_sweep(sweep_file, "skip_speakers=0007")
    assert speakers_read == ["ann"] * 12


def test_empty_audio_file_is_reported_in_notes_and_in_split_errors(sweep_file):
    write_test_file(sweep_file.parent / "corpus/ann/002.ogg", b"")
    notes = " ".join(plan_sweep(sweep_file, "split.enrolment=4").manifest.notes)
    assert "The enrolment is 4 recordings, but ann trains on as few as 3." in notes
    assert "1 utterance (empty audio 1)" in notes
    assert "A verdict needs 6 test prompts, and 0007 has 2, ann has 2" in notes
    message = r"ann has 5 prompts.*1 utterance excluded, such as .*002\.ogg.*\n.*skip_speakers: \['ann'\]"
    with pytest.raises(CorpusError, match=message):
        plan_sweep(sweep_file, "split.folds=6")


def test_training_directory_that_duplicates_the_test_directory_is_not_trained_on(sweep_file, tmp_path):
    shutil.copytree(tmp_path / "corpus", tmp_path / "copied/a-train")
    shutil.copytree(tmp_path / "corpus", tmp_path / "copied/test")
    with pytest.raises(
        CorpusError, match=r"ann has no recording to train on.*6 utterances excluded.*same audio and text"
    ):
        plan_sweep(sweep_file, f"corpus.path={tmp_path / 'copied'}", "split={by: split, share_prompts: true}")


@pytest.mark.parametrize(
    ("cause", "expected_fixes"),
    [({}, []), ({"has_merged_texts": True}, [TWIN_OVERLAP_FIX]), ({"has_held_out_prompts": True}, [SHARE_PROMPTS_FIX])],
)
def test_suggested_split_fix_depends_on_the_cause_not_the_message(sweep_file, monkeypatch, cause, expected_fixes):
    def raise_insufficient_data(*arguments):
        raise InsufficientDataError("cannot be split", **cause)

    monkeypatch.setattr(data, "SpeakerFolds", raise_insufficient_data)
    with pytest.raises(CorpusError) as exception_info:
        plan_sweep(sweep_file, "speakers=ann", "split={by: severity}")
    assert [fix for fix in (TWIN_OVERLAP_FIX, SHARE_PROMPTS_FIX) if fix in str(exception_info.value)] == expected_fixes


def test_many_variants_that_merge_into_one_prompt_are_reported(sweep_file, tmp_path):
    words = ["please", "turn", "on", "the", "hall", "lamp"]
    texts = [" ".join([*words[:index], "um", *words[index + 1 :]]) for index in range(len(words))]
    rows = ["audio,speaker,text"]
    for index, text in enumerate([*texts, "yes", "no"]):
        audio_path = write_test_file(tmp_path / "commands" / f"{index}.wav", seconds=3)
        rows.append(f"{audio_path},ann,{text}")
    (tmp_path / "commands/manifest.csv").write_text("\n".join(rows))
    override = f"corpus.path={tmp_path / 'commands'}"
    assert "uneven: 6 of 8 for ann" in plan_sweep(sweep_file, override).manifest.notes[0]
    assert "uneven" not in plan_sweep(sweep_file, override, "corpus.twin_overlap=0.9").manifest.notes[0]


@pytest.mark.parametrize("split_unit", ["prompt", "recording"])
def test_enrolments_are_nested_and_share_one_test_set(tmp_path, split_unit):
    write_corpus(tmp_path / "corpus", recording_count=18)
    arms = {"baseline": {}, "n": {"split": {"enrolment": {"grid": [1, 3, 9, "all", 50]}}}}
    split_settings = {"by": split_unit, "folds": 3, "enrolment": 5}
    sweep_file = write_sweep(tmp_path, speakers=["ann"], arms=arms, split=split_settings)
    plan = plan_sweep(sweep_file)
    splits = [get_trial_spec(plan, arm).split for arm in plan.manifest.enrolments]
    splits.sort(key=lambda split: len(split.train))
    assert [len(split.train) for split in splits] == [1, 3, 5, 9, 12, 12]
    for smaller, larger in pairwise(splits):
        assert {recording.id for recording in smaller.train} <= {recording.id for recording in larger.train}
        assert smaller.digests["test"] == larger.digests["test"]
    assert "ann trains on as few as 12" in " ".join(plan.manifest.notes)

    training_set = get_trial_spec(plan, "n[enrolment=3]").split.train
    size = plan.manifest.enrolments["n[enrolment=3]"]["ann"]
    assert size.clips == 3
    assert size.seconds == pytest.approx(sum(recording.seconds for recording in training_set), abs=1e-3)
    single_arm_plan = plan_sweep(sweep_file, "arms.n=null", "split.enrolment=3")
    assert get_trial_spec(single_arm_plan, "baseline").split.train == training_set
