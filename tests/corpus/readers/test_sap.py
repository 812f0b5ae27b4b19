"""The Speech Accessibility Project reader."""

import numpy as np
import pytest
from support.builders import replace_in_file
from support.corpora import (
    CONTRIBUTOR,
    create_sap_entry,
    generate_noise,
    load_exclusion_reasons,
    load_recordings,
    write_sap,
    write_test_file,
)

from dyssweep import read_corpus
from dyssweep.corpus.recordings import UntrainableReason


def get_file_name(number):
    return f"{CONTRIBUTOR}_{number}_7.wav"


def create_rated_entry(number, intelligibility_level):
    ratings = [
        {"Level": "7", "Dimension Description": "Monopitch"},
        {"Level": intelligibility_level, "Dimension Description": "Intelligibility"},
    ]
    return create_sap_entry(number, "hello", Ratings=ratings)


def test_text_omits_disfluencies_and_preserves_punctuation(tmp_path):
    transcript = "[Read this.] (W-) Well, (um), the {g: kettle} is on {u: }."
    write_sap(tmp_path, [create_sap_entry(1, transcript, prompt="Well, the kettle is on now.")])
    [recording] = read_corpus(tmp_path).recordings
    assert recording.text == "Well, the kettle is on."
    assert recording.utterance.sap_transcript == transcript
    assert recording.untrainable_reason is UntrainableReason.UNKNOWN_WORDS


def test_read_speech_is_grouped_by_prompt_text_and_spontaneous_speech_by_transcript(tmp_path):
    spontaneous = {"prompt": "What do you cook?", "category": "Spontaneous Speech Prompts"}
    entries = [
        create_sap_entry(1, "Play jazz."),
        create_sap_entry(2, "Put some on.", prompt="Play jazz."),
        create_sap_entry(3, "Mostly soup.", **spontaneous),
        create_sap_entry(4, "I bake bread.", **spontaneous),
    ]
    write_sap(tmp_path, entries)
    prompts = [recording.prompt for recording in read_corpus(tmp_path).recordings]
    assert prompts == ["play jazz", "play jazz", "mostly soup", "i bake bread"]


def test_missing_and_conflicting_entries_are_excluded(tmp_path):
    entries = [
        create_sap_entry(1, "listed three times"),
        create_sap_entry(1, "listed three times"),
        create_sap_entry(1, ""),
        create_sap_entry(2, None, prompt="not transcribed"),
        create_sap_entry(3, "audio deleted"),
        create_sap_entry(4, "this"),
        create_sap_entry(4, "that"),
        create_sap_entry(5, "#ts\n0 1 two people"),
        create_sap_entry(6, "{u: }"),
        {"Filename": get_file_name(7)},
    ]
    speaker_directory = write_sap(tmp_path / "train", entries)
    (speaker_directory / get_file_name(3)).unlink()
    write_test_file(speaker_directory / get_file_name(8))
    write_test_file(tmp_path / "doc/notes.json", "[]")
    assert list(load_recordings(tmp_path)) == [get_file_name(1)]
    assert load_exclusion_reasons(tmp_path) == {
        get_file_name(2): "no transcript",
        get_file_name(3): "no audio",
        get_file_name(4): "listed twice",
        get_file_name(5): "two speakers",
        get_file_name(6): "no words",
        get_file_name(7): "no transcript",
        get_file_name(8): "no transcript",
    }


def test_upper_case_names_stereo_and_long_recordings_are_loaded(tmp_path):
    entries = [create_sap_entry(1, "a short answer"), create_sap_entry(2, "one long reply")]
    speaker_directory = write_sap(tmp_path, entries, {1: generate_noise(0, 45)})
    (speaker_directory / get_file_name(1)).unlink()
    stereo_noise = np.stack([generate_noise(1, 2, 48000)] * 2, axis=1)
    write_test_file(speaker_directory / get_file_name(1).upper(), stereo_noise, sample_rate=48000)
    short_recording, long_recording = read_corpus(tmp_path, speakers=CONTRIBUTOR.upper()).recordings
    assert (short_recording.seconds, short_recording.untrainable_reason) == (2, None)
    assert (long_recording.seconds, long_recording.untrainable_reason) == (45, UntrainableReason.EXCEEDS_WINDOW)


def test_ratings_and_etiology_become_speaker_traits(tmp_path):
    entries = [create_rated_entry(number, level) for number, level in enumerate(["2", "3", "3", ""], 1)]
    write_sap(tmp_path, [*entries, create_sap_entry(5, "hello")], Etiology="ALS")
    assert read_corpus(tmp_path).speakers[CONTRIBUTOR].traits == {
        "etiology": "ALS",
        "intelligibility": "level 2.7",
        "severity": "intelligibility level 3",
    }


def test_malformed_entry_excludes_at_most_itself(tmp_path):
    entries = [create_sap_entry(1, "hello", prompt=911, Ratings=""), create_sap_entry(2, "goodbye", Ratings=[3])]
    json_path = write_sap(tmp_path, entries) / f"{CONTRIBUTOR}.json"
    replace_in_file(json_path, '"Files": [', '"Files": [{"Filename": null}, ')
    assert len(load_recordings(tmp_path)) == 2
    assert load_exclusion_reasons(tmp_path) == {"Files.0": "unusable transcript"}


@pytest.mark.parametrize("content", ['{"Files": [', '{"Files": 3}', "[]", None])
def test_damaged_or_missing_json_file_excludes_only_its_release(tmp_path, content):
    write_sap(tmp_path / "first", [create_sap_entry(1, "hello")])
    json_path = write_sap(tmp_path / "second", [create_sap_entry(2, "goodbye")]) / f"{CONTRIBUTOR}.json"
    if content is None:
        json_path.unlink()
    else:
        json_path.write_text(content)
    corpus = read_corpus(tmp_path)
    assert [recording.text for recording in corpus.recordings] == ["hello"]
    [exclusion] = corpus.left_out
    assert str(json_path) in exclusion.detail
