"""Every kind of file that users write is read alike in each common dialect, and rejected when damaged."""

import os

import pytest
from support.workbooks import write_workbook

from dyssweep import DyssweepError, read_transcripts, results
from dyssweep.analysis.table.groups import read_groups
from dyssweep.cluster.client.find_head import find_head
from dyssweep.config.loader import load_sweep
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.readers.registry import list_corpus_entries

# Each reader below returns these pairs from its sample file. The values must not become numbers, nulls or booleans.
EXPECTED_PAIRS = [("0007", "NA"), ("Zoë", "no")]


def read_manifest_pairs(path):
    _, listing = list_corpus_entries(CorpusSettings(path=path, kind="manifest"))
    return [(entry.speaker, entry.text) for entries in listing.speakers.values() for entry in entries]


def read_result_pairs(path):
    return list(results(path)[["speaker", "hypothesis"]].itertuples(index=False, name=None))


def read_group_pairs(path):
    return list(read_groups(path).items())


def read_transcript_pairs(path):
    table = read_transcripts(path, {"new": path})
    return list(zip(table["speaker"], table["hypothesis"], strict=True))


def read_sweep_pairs(path):
    settings = load_sweep(path).settings
    return list(zip(settings.speakers, [settings.name, settings.language], strict=True))


def read_cluster_pairs(path):
    head = find_head(path)
    return [(head.auth["ssh_user"], head.auth["ssh_private_key"]), (head.host, head.auth["ssh_proxy_command"])]


# Each file's reader and sample content, by file name.
CSV_SAMPLES = {
    "manifest.csv": (read_manifest_pairs, "audio,speaker,text\na.wav,0007,NA\nb.wav,Zoë,no\n"),
    "results.csv": (read_result_pairs, "speaker,arm,utterance,hypothesis\n0007,a,1,NA\nZoë,a,1,no\n"),
    "groups.csv": (read_group_pairs, "speaker,group\n0007,NA\nZoë,no\n"),
}
SAMPLES = CSV_SAMPLES | {
    "results.jsonl": (
        read_result_pairs,
        '{"speaker": "0007", "hypothesis": "NA"}\n{"speaker": " Zoë ", "hypothesis": "no"}\n',
    ),
    "text": (read_transcript_pairs, "0007-1 NA\nZoë-1 no\n"),
    "new.trn": (read_transcript_pairs, "NA (0007-1)\nno (Zoë-1)\n"),
    "study.yaml": (read_sweep_pairs, "corpus: {kind: demo}\nspeakers: [0007, Zoë]\nname: NA\nlanguage: no\n"),
    "cluster.yaml": (
        read_cluster_pairs,
        "provider: {type: local, head_ip: Zoë}\nauth: {ssh_user: 0007, ssh_private_key: NA, ssh_proxy_command: no}\n",
    ),
}


def write_and_read(path, content):
    """Write `content` to `path`, and return the result of the reader for that file name."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    read_pairs, _ = SAMPLES[path.name]
    return read_pairs(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_line_endings_and_byte_order_marks_are_ignored(tmp_path, name):
    _, text = SAMPLES[name]
    for content in (
        text,
        "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
        text.replace("\n", "\r"),
        text.rstrip(),
        text.replace("\n", "\n\ufeff"),
    ):
        assert write_and_read(tmp_path / name, content) == EXPECTED_PAIRS, repr(content)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_windows_encodings_are_read_and_named(tmp_path, caplog, name, encoding):
    _, text = SAMPLES[name]
    assert write_and_read(tmp_path / name, text.replace("\n", "\r\n").encode(encoding)) == EXPECTED_PAIRS
    assert f"{name} as {encoding}," in caplog.text
    assert "Zoë" in caplog.text


@pytest.mark.parametrize("name", CSV_SAMPLES)
def test_workbook_gives_the_result_of_its_csv(tmp_path, name):
    read_pairs, text = CSV_SAMPLES[name]
    rows = [line.split(",") for line in text.splitlines()]
    sheets = {"Notes": [["To do"], ["Ask Ann"]], "Data": [["Clinic recordings"], [], *rows]}
    assert read_pairs(write_workbook(tmp_path / "table.xlsx", sheets)) == EXPECTED_PAIRS


@pytest.mark.parametrize("name", SAMPLES)
def test_empty_binary_oversized_or_non_regular_file_is_rejected_by_name(tmp_path, name):
    read_pairs, text = SAMPLES[name]
    path = tmp_path / name
    for content, message in [
        ("", ""),
        (bytes(range(256)), "not text in UTF-8"),
        (text.encode("utf-16")[:-1], "not text in UTF-8"),
        (text[:-2] + "\0" * 100, "ends in zero bytes"),
    ]:
        with pytest.raises(DyssweepError, match=f"{name}.*{message}"):
            write_and_read(path, content)

    for size in (900_000_000, 2_000_000_000):  # over the line limit, and over the file limit
        os.truncate(path, size)
        with pytest.raises(DyssweepError, match=f"{name}.* over .* MB"):
            read_pairs(path)

    path.unlink()
    path.mkdir()
    with pytest.raises(DyssweepError, match=name):
        read_pairs(path)


@pytest.mark.parametrize("name", CSV_SAMPLES)
def test_csv_preambles_and_repeated_headers_are_ignored(tmp_path, name):
    _, text = CSV_SAMPLES[name]
    header, first_row, second_row = text.splitlines(keepends=True)
    for content in (
        "sep=;\r\n" + text.replace(",", ";"),
        '"sep=,"\n' + text,
        "#TYPE System.Management.Automation.PSCustomObject\n" + text,
        '"Clinic" recordings, May; draft\nSpeaker\n,,\n' + text,
        "Exported;2026\n\n" + text.replace(",", ";"),
        text.replace("\n", ",\n", 1).rstrip(),
        f"\ufeff{header}{first_row}\ufeff{header.upper()}{second_row}",
    ):
        assert write_and_read(tmp_path / name, content) == EXPECTED_PAIRS, repr(content)


@pytest.mark.parametrize("name", CSV_SAMPLES)
def test_csv_that_would_be_misread_is_rejected_with_its_line_number(tmp_path, name):
    _, text = CSV_SAMPLES[name]
    columns = text.splitlines()[0].split(",")
    reversed_header = ",".join(reversed(columns))
    for content, message in [
        (text.removesuffix(",no\n"), "line 3: the file ends in the middle of this row"),
        (text.replace("NA", "#N/A"), "line 2: #N/A is a spreadsheet error value"),
        (text.splitlines(keepends=True)[1] + text, "line 1: this row looks like data, but is above the header"),
        (f"{text}{reversed_header}\n", "line 4: this is another header"),
    ]:
        with pytest.raises(DyssweepError, match=f"{name}, {message}"):
            write_and_read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('corpus: {path: "data\\manifest.csv"}', "line 1: .*Write a path with '/'"),
        ('corpus: {path: "C:\\Users"}', "line 1: .*Write a path with '/'"),
        ("name: a\ncorpus:\xa0{kind: demo}\n", "Line 2 has a no-break space"),
        ("name: a\ncorpus: {kind: demo}\n\x1a", r"line 3: it contains the control character '\\x1a'"),
    ],
)
def test_sweep_file_errors_name_backslashes_and_invisible_characters(tmp_path, content, message):
    with pytest.raises(DyssweepError, match=message):
        write_and_read(tmp_path / "study.yaml", content)
