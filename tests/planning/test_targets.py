"""Excluding the recordings whose text a model cannot write."""

import shutil
from pathlib import Path

import pytest
from support.builders import write_sweep
from support.corpora import write_test_file
from support.plans import plan_sweep
from support.small_models import write_ctc, write_parakeet
from transformers import WhisperTokenizer

from dyssweep.audio.source import AudioSource
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import Utterance
from dyssweep.errors import InvalidUtteranceError
from dyssweep.hub import load_model_info
from dyssweep.planning.targets import TargetValidator


def find_exclusion_reason(validator, text, seconds=20):
    try:
        validator.validate(
            Recording(Utterance("a", "ann", text, (), ""), AudioSource(Path()), text, seconds, "", "", "")
        )
    except InvalidUtteranceError as error:
        return error.reason
    return None


@pytest.mark.parametrize("omitted_file", ["tokenizer.json", "merges.txt"])
def test_whisper_limit_matches_the_stock_tokenizer(tmp_path, tiny_model_directory, omitted_file):
    shutil.copytree(
        tiny_model_directory, tmp_path / "model", ignore=shutil.ignore_patterns(omitted_file, "*.safetensors")
    )
    (tmp_path / "model/model.safetensors").touch()
    validator = TargetValidator([load_model_info(str(tmp_path / "model"))], "te")
    tokenizer = WhisperTokenizer.from_pretrained(tiny_model_directory)
    prefix = "నమస్కారం " * 10
    prefix_count = len(tokenizer.encode(f" {prefix.strip()}.", add_special_tokens=False))
    longest_text = prefix + "the " * (443 - prefix_count - 1) + "the."  # 448 positions, less 5 control tokens
    too_long_text = prefix + "the " * (443 - prefix_count) + "the."

    assert find_exclusion_reason(validator, longest_text) is None
    assert find_exclusion_reason(validator, too_long_text) == "text too long for the model"
    assert find_exclusion_reason(validator, too_long_text, seconds=45) is None


def test_ctc_text_needs_known_letters_and_a_frame_for_each(tmp_path):
    validator = TargetValidator([load_model_info(str(write_ctc(tmp_path)))], "en")
    assert find_exclusion_reason(validator, "Two teas, please!") is None
    assert find_exclusion_reason(validator, "Tea at the caf\xe9") == "text outside the model's vocabulary"
    # "hello" takes 6 frames, which span 400 + 5 * 320 samples.
    assert find_exclusion_reason(validator, "hello", seconds=2000 / 16000) is None
    assert find_exclusion_reason(validator, "hello", seconds=1999 / 16000) == "text too long for the model"


def test_parakeet_text_needs_known_letters_and_a_frame_for_each_subword(tmp_path):
    validator = TargetValidator([load_model_info(str(write_parakeet(tmp_path)))], "en")
    assert find_exclusion_reason(validator, "Tea at the caf\xe9") == "text outside the model's vocabulary"
    # "hello" is 3 tokens, and the third frame starts with the 17th spectrogram frame of 160 samples.
    assert find_exclusion_reason(validator, "Hello!", seconds=2721 / 16000) is None
    assert find_exclusion_reason(validator, "Hello!", seconds=2719 / 16000) == "text too long for the model"


def test_over_long_text_is_in_no_set_of_any_arm_and_is_reported(tmp_path):
    arms = {"baseline": {}, "warm": {"warm_start": {}}, "extra": {"extra_audio": {"path": "extra/manifest.csv"}}}
    sweep_file = write_sweep(tmp_path, arms=arms, speakers=["ann"], seeds=[0, 1, 2])
    long_text = "నమస్కారం " * 40
    write_test_file(tmp_path / "extra/short.wav")
    write_test_file(tmp_path / "extra/manifest.csv", f"audio,text\nshort.wav,zebra\nlong.wav,{long_text}\n")
    for name in ("extra", "corpus/ann", "corpus/0007"):
        write_test_file(tmp_path / name / "long.wav", seconds=20)
    with (tmp_path / "corpus/manifest.csv").open("a", encoding="utf-8") as file:
        file.write(f"ann/long.wav,ann,{long_text},\n0007/long.wav,0007,{long_text},\n")

    plan = plan_sweep(sweep_file)
    specs = [*plan.trials.values(), *(spec.warm_start for spec in plan.trials.values() if spec.warm_start)]
    texts = {recording.text for spec in specs for recording in (*spec.speaker_recordings, *spec.extra_recordings)}
    assert "zebra" in texts
    assert max(map(len, texts)) < 100
    notes = " ".join(plan.manifest.notes)
    assert "not trained on or tested in any arm: 1 recording (long.wav)" in notes
    assert notes.count("1 utterance (text too long for the model 1)") == 3
