"""The reader for CSV, JSON Lines and parquet manifests."""

import json

import pytest
from support.corpora import encode_wav, generate_noise, load_recordings, write_parquet, write_test_file

from dyssweep import DyssweepError, read_corpus
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.readers.registry import list_corpus_entries
from dyssweep.errors import CorpusError

MANIFEST = 'audio,speaker,text\na/1.wav,0001,"Well, café"\na/2.wav,NA,null\n'


def parse_manifest(directory, content):
    """Write `content` as a manifest, and return each utterance's id, speaker, text and audio path."""
    _, listing = list_corpus_entries(CorpusSettings(path=write_test_file(directory / "manifest.csv", content)))
    return [
        (utterance.id, utterance.speaker, utterance.text, utterance.audio[0].path)
        for utterances in listing.speakers.values()
        for utterance in utterances
    ]


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST,
        "Audio;SPEAKER ;Text\na/1.wav;0001;Well, café\na/2.wav;NA;null",
        "audio\tspeaker\ttext\na/1.wav\t0001\tWell, café\na/2.wav\tNA\tnull\n",
        "\n,,\n" + MANIFEST.replace("\na/2", "\n\n,,\na/2") + ",,\n",
        MANIFEST.replace("a/", "a\\"),
        MANIFEST.replace('"\n', '",\n').replace("null", "null,"),
        'text, audio, speaker, notes,,\n"Well,\n café", ./a/1.wav, 0001, x,,\nnull, a/2.wav, NA\n',
        MANIFEST.replace("audio,speaker,text", "File_Name,speaker_id,Transcription"),
        ',audio,speaker,text\n0,a/1.wav,0001,"Well, café"\n1,a/2.wav,NA,null\n',
    ],
    ids=[
        "plain",
        "semicolons",
        "tabs",
        "blank rows",
        "backslashes",
        "trailing delimiters",
        "reordered and padded",
        "aliases",
        "index column",
    ],
)
def test_csv_dialects_give_the_same_utterances(tmp_path, content):
    assert parse_manifest(tmp_path, content) == [
        ("a/1.wav", "0001", "Well, café", tmp_path / "a/1.wav"),
        ("a/2.wav", "NA", "null", tmp_path / "a/2.wav"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header lacks audio, text"),
        ("audio,speaker,text\n", "lists no recordings"),
        ("file,speaker,text\na,b,c\n", "line 1: the header lacks audio.*'file'"),
        ("audio,speaker,text,Text\na,b,c,d\n", "text appears twice"),
        (MANIFEST + "a/3.wav,s,Well, then\n", "line 4: the row has more cells"),
        ("audio,speaker,text,notes\na,s,Well, then,\nb,s,no,\n", "line 2: the row has more cells"),
        ('audio,speaker,text\na.wav,s,"Open\nb.wav,t,and shut."\n', "line 2: a double quote opens here"),
        (MANIFEST + 'a/3.wav,s,"Open\na/4.wav,s,shut\n', "line 4: .*double quotes"),
        (MANIFEST + "a/3.wav,,yes\n", "line 4: 'speaker' is empty"),
        (MANIFEST + ",s,yes\n", "line 4: 'audio' is empty"),
        ("audio,text\na,b\n", "line 2: 'speaker' is missing. Add a 'speaker' column"),
        (MANIFEST + "C:\\data\\3.wav,s,yes\n", "line 4: C:.* is not on this machine"),
        ("audio,speaker,text,onset,offset\na,s,b,1,2\n", "line 2: beside 'onset'"),
        ("audio,speaker,text,start,end\na,s,b,1,2\n", "line 2: start and end may be times in this file"),
        ("audio,speaker,text,sap_transcript\na,s,call Ann,call {u: }\n", "line 2: 'text' does not match"),
        ("audio;speaker;text;offset\na;s;b;1,250\n", "line 2: the offset is '1,250': 1,250 could mean 1.25 or 1250"),
        (MANIFEST + "a/../a/1.wav,0001,again\n", "line 4: a/1.wav is already listed .*line 2"),
        (MANIFEST + "a/3.wav,na,again\n", "line 4: the speaker 'na' is written 'NA' above"),
        ("audio,speaker,text,severity\na,s,x,mild\nb,s,y,severe\n", "line 3: the severity of s is 'severe' here"),
        pytest.param(
            MANIFEST.encode() + b"a,b,c\n" * 5000 + b"\xe9",
            "line 5004: this is not text in UTF-8",
            id="invalid byte beyond the first read buffer",
        ),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(DyssweepError, match=f"manifest.csv.*{message}"):
        parse_manifest(tmp_path, content)


def test_decimal_comma_in_any_time_settles_the_others(tmp_path):
    write_test_file(tmp_path / "a.wav", seconds=5)
    path = write_test_file(tmp_path / "m.csv", "audio;speaker;text;offset;duration\na.wav;s;a;2,125;1,750\n")
    path.write_text(path.read_text() + "a.wav;s;b;0,250;1\n")
    segments = {
        recording.text: (recording.source.offset, recording.seconds) for recording in read_corpus(path).recordings
    }
    assert segments == {"a": (2.125, 1.75), "b": (0.25, 1)}


def test_empty_offset_is_rejected_only_in_a_segmented_file(tmp_path):
    content = "audio,speaker,text,offset,duration\nlong.wav,ann,one,4,2\nshort.wav,ann,two,,2\n"
    assert [(speaker, text) for _, speaker, text, _ in parse_manifest(tmp_path, content)] == [
        ("ann", "one"),
        ("ann", "two"),
    ]
    with pytest.raises(CorpusError, match="line 3: other rows are segments of this file"):
        parse_manifest(tmp_path, content.replace("short", "long"))


def test_severity_in_any_row_applies_to_the_speaker(tmp_path):
    content = "audio,speaker,text,Severity\na,s,x,\nb,s,y,Mild\nc,s,y,mild\nd,t,z,NA\ne,s,z,NA\n"
    write_test_file(tmp_path / "manifest.csv", content)
    assert [speaker.traits for speaker in read_corpus(tmp_path).speakers.values()] == [{"severity": "mild"}, {}]


def test_windows_path_is_resolved_case_insensitively(tmp_path):
    expected_path = write_test_file(tmp_path / "Audio/One.WAV")
    [(*_, actual_path)] = parse_manifest(tmp_path, "audio,speaker,text\naudio\\one.wav,s,yes\n")
    assert actual_path == expected_path


def test_nemo_manifest_with_segments_is_loaded(tmp_path):
    write_test_file(tmp_path / "a.wav", seconds=5)
    defaults = {"audio_filepath": "a.wav", "text": "NA", "speaker": 7, "words": []}
    rows = [{"duration": 1}, {"offset": None, "duration": 2}, {"offset": 2.0, "text": None}, {"offset": 4}]
    content = "\ufeff" + "\r\n\r\n".join(json.dumps(defaults | row) for row in rows)
    corpus = read_corpus(write_test_file(tmp_path / "train_manifest.json", content))
    actual = [(recording.text, recording.seconds) for recording in corpus.speakers["7"].recordings]
    assert actual == [("NA", 5), ("NA", 2), ("NA", 1)]
    assert [exclusion.reason for exclusion in corpus.left_out] == ["no transcript"]


@pytest.mark.parametrize(("settings", "speaker"), [({"speaker": "bo"}, "bo"), ({"speaker_pattern": "^(.*)_"}, "ann")])
def test_settings_supply_the_speaker_and_subdirectories_supply_the_split(tmp_path, settings, speaker):
    for split in ("train", "test"):
        write_test_file(tmp_path / split / "ann_1.wav")
        write_test_file(tmp_path / split / "metadata.csv", "file_name,transcription\nann_1.wav,yes\n")
    recordings = read_corpus(tmp_path, **settings).recordings
    actual = [(recording.id, recording.utterance.speaker, recording.get_label("split")) for recording in recordings]
    assert actual == [("test/ann_1.wav", speaker, "test"), ("train/ann_1.wav", speaker, "train")]


@pytest.mark.parametrize("encoding", ["struct", "unnamed struct", "bytes", "path", "struct with only a path"])
def test_parquet_audio_column_is_read_in_each_encoding(tmp_path, encoding):
    contents = [encode_wav(generate_noise(seed)) for seed in range(5)]
    rows = []
    for index, content in enumerate(contents):
        file_name = f"{index}.wav"
        if "path" in encoding:
            write_test_file(tmp_path / file_name, content)
        audio_by_encoding = {
            "struct": {"bytes": content, "path": file_name},
            "unnamed struct": {"bytes": content, "path": None},
            "bytes": content,
            "path": file_name,
            "struct with only a path": {"bytes": None, "path": file_name},
        }
        rows.append({"audio": audio_by_encoding[encoding], "Speaker": "0001", "sentence": "null", "tags": ["a"]})
    corpus = read_corpus(write_parquet(tmp_path / "a.parquet", rows, row_group_size=2))
    actual = [(recording.text, recording.read_bytes()) for recording in corpus.speakers["0001"].recordings]
    assert actual == [("null", content) for content in contents]


def test_file_names_that_differ_only_by_microphone_share_an_utterance_label(tmp_path):
    names = [
        "S1/wav_headMic/1.wav",
        "S1/wav_arrayMic/1.wav",
        "M05_B1_C1_M2.wav",
        "M05_B1_C1_M5.wav",
        "M05_B2_C1_M5.wav",
    ]
    paths = [write_test_file(tmp_path / name) for name in names]
    content = "audio,speaker,text\n" + "".join(f"{path},s,yes\n" for path in paths)
    recordings = load_recordings(write_test_file(tmp_path / "manifest.csv", content))
    labels = [recordings[str(path)].get_label("take") for path in paths]
    assert labels[0] == labels[1] != labels[2] == labels[3] != labels[4]
