"""Reading results from delimited text, JSON Lines, parquet, Kaldi `text` and sclite `trn` files."""

import json

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.result_tables import build_transcript_table

from dyssweep import read_transcripts, results, significance
from dyssweep.errors import InputFileError

ERROR_RATES = {"baseline": 0.3, "new": 0.2}
JSON_ROW = '{"speaker": "s", "arm": "a", "utterance": 1, "reference": "x", "hypothesis": "y"}\n'

# The speaker's name and these texts are corrupted by pandas's default parsing.
TABLE = build_transcript_table(speaker_count=1, prompt_count=8, error_rates=ERROR_RATES).assign(speaker="007")
TABLE.loc[TABLE.utterance == "S000-000", ["reference", "hypothesis"]] = "NA"
TABLE.loc[TABLE.utterance == "S000-001", ["reference", "hypothesis"]] = "null"
TABLE.loc[TABLE.utterance == "S000-002", "hypothesis"] = ""
NESTED_TABLE = TABLE.assign(tokens=[[1, 2]] * len(TABLE))
TABLE_WITH_NULLS = TABLE.mask(TABLE == "")
WRITERS = {
    "plain.csv": TABLE.to_csv,
    "excel.CSV": lambda path: TABLE.rename(columns=str.title).to_csv(path, sep=";", encoding="utf-8-sig", index=False),
    "crlf.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False, lineterminator="\r\n"),
    "nested.jsonl": lambda path: NESTED_TABLE.to_json(path, orient="records", lines=True),
    "nulls.jsonl": lambda path: path.write_text("\n\n".join(map(json.dumps, TABLE_WITH_NULLS.to_dict("records")))),
    "nested.parquet": NESTED_TABLE.to_parquet,
    "indexed.parquet": lambda path: TABLE_WITH_NULLS.astype({"arm": "category"}).set_index("speaker").to_parquet(path),
    "binary.parquet": lambda path: TABLE.assign(hypothesis=TABLE.hypothesis.str.encode("utf-8")).to_parquet(path),
}


def write_file(path, content):
    path.write_text(content)
    return path


def write_transcripts(path, rows, column, line_format):
    lines = [line_format.format(id=row["utterance"], text=row[column]) for row in rows.to_dict("records")]
    return write_file(path, "".join(lines))


@pytest.mark.parametrize("file_name", WRITERS)
def test_results_file_gives_same_comparisons_as_dataframe(tmp_path, file_name):
    WRITERS[file_name](tmp_path / file_name)
    assert_frame_equal(significance(results(tmp_path / file_name)), significance(TABLE))


def test_na_is_scored_as_word_and_empty_hypothesis_as_deletions(tmp_path):
    path = write_file(
        tmp_path / "table.csv",
        "speaker,arm,utterance,reference,hypothesis\n"
        "s,baseline,1,na,NA\ns,baseline,2,a b,\ns,new,1,na,\ns,new,2,a b,NA\n",
    )
    assert significance(results(path)).loc[0, ["baseline_wer", "wer"]].tolist() == [2 / 3, 1]


def test_unquoted_tsv_may_contain_quotation_marks(tmp_path):
    path = write_file(
        tmp_path / "table.tsv",
        "speaker\tarm\tutterance\treference\thypothesis\n"
        's\tbaseline\t1\tstop he cried\t"Stop," he cried.\n'
        's\tnew\t1\tstop he cried\tStop, "she" cried.\n',
    )
    assert significance(results(path)).loc[0, ["baseline_wer", "wer"]].tolist() == [0, 1 / 3]


def test_spreadsheet_formula_escapes_are_removed(tmp_path):
    path = write_file(tmp_path / "table.csv", "speaker,arm,utterance\n'=a,''-b,'tis\n")
    assert results(path).iloc[0].tolist() == ["=a", "'-b", "'tis"]


def test_file_longer_than_one_batch_is_read_completely(tmp_path):
    table = pd.DataFrame({"speaker": "s", "arm": "a", "utterance": [f"{index:06}" for index in range(12_001)]})
    table.to_csv(tmp_path / "table.csv", index=False)
    assert_frame_equal(results(tmp_path / "table.csv"), table)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("table.csv", "speaker,arm,utterance\n", "no rows"),
        ("table.jsonl", "", "no rows"),
        ("table.jsonl", JSON_ROW + JSON_ROW[:30], "line 2: .*not .*JSON object"),
        ("table.json", f"[{JSON_ROW.strip()}]", "line 1: .*not .*JSON object"),
        ("table.jsonl", JSON_ROW + JSON_ROW.replace("hypothesis", "hyp"), "line 2: .*hypothesis"),
        ("table.jsonl", JSON_ROW + JSON_ROW.replace('"y"', '["y"]'), "line 2: .*hypothesis as text"),
        ("table.parquet", "PAR1", "cannot be read as parquet"),
        ("table.xlsx", "PK", "is not a readable workbook"),
        ("table.trn", "a (s-1)", "`reference`"),
    ],
)
def test_invalid_results_file_error_names_file_and_cause(tmp_path, file_name, content, message):
    with pytest.raises(InputFileError, match=f"{file_name}.*{message}"):
        results(write_file(tmp_path / file_name, content))


@pytest.mark.parametrize(
    "line_format", ["{text} ({id})\n", "{id} {text}\n", "{id}\t{text}\r\n\r\n", ";; comment\n  {text}({id})  \n"]
)
def test_transcript_files_give_same_comparisons_as_dataframe(tmp_path, line_format):
    table = build_transcript_table(speaker_count=2, seed_count=2, error_rates=ERROR_RATES)
    table.loc[3, "hypothesis"] = ""
    reference_path = write_transcripts(tmp_path / "text", table.drop_duplicates("utterance"), "reference", line_format)
    paths_by_arm = {"baseline": [], "new": []}
    for (arm, seed), rows in table.groupby(["arm", "seed"]):
        paths_by_arm[arm].append(write_transcripts(tmp_path / f"{arm}{seed}", rows[::-1], "hypothesis", line_format))
    assert_frame_equal(significance(read_transcripts(reference_path, paths_by_arm)), significance(table))

    # An arm with a single file is seedless, and is paired with both seeds of the other arm.
    paths_by_arm["baseline"] = paths_by_arm["baseline"][0]
    assert significance(read_transcripts(reference_path, paths_by_arm)).seeds.tolist() == [2, 2]


def test_speakers_come_from_utt2spk_or_else_from_id_prefix(tmp_path):
    path = write_file(tmp_path / "text", "F_01-a-1 yes\nM02_b_1 no (really)\nM03-c so\n")
    assert read_transcripts(path, {"a": path}).speaker.tolist() == ["F_01", "M02", "M03"]
    write_file(tmp_path / "utt2spk", "M02_b_1 y\nF_01-a-1 x\nM03-c x\n")
    assert read_transcripts(path, {"a": path}).speaker.tolist() == ["x", "y", "x"]


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ("a (s-1)\nb (s-2)", "a (s-1)", "hypothesis.trn lacks 1 of .*: s-2"),
        ("a (s-1)", "a (s-1)\nb (s-2)", "hypothesis.trn has utterances .* lacks: s-2"),
        ("a (s-1)", "a (s-1)\nb (s-1)", "hypothesis.trn, line 2: the id 's-1' is already listed"),
        ("a (s-1)", "a (s-1)\nb (s-", "hypothesis.trn, line 2: a trn line ends with its id"),
        ("{ a / an } (s-1)", "a (s-1)", "reference.trn, line 1: alternatives"),
        ("a (1)", "a (1)", "no speaker: 1. Supply an utt2spk"),
        ("\n", "a (s-1)", "reference.trn lists no utterances"),
    ],
)
def test_invalid_transcript_file_error_names_file_and_cause(tmp_path, references, hypotheses, message):
    reference_path = write_file(tmp_path / "reference.trn", references)
    hypothesis_path = write_file(tmp_path / "hypothesis.trn", hypotheses)
    with pytest.raises(InputFileError, match=message):
        read_transcripts(reference_path, {"a": hypothesis_path})
