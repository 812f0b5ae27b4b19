"""Writing the report file: its path, its embedded audio, and what it must not disclose."""

import pandas as pd
import pytest
from support.builders import write_sweep
from support.corpora import encode_wav, generate_noise, write_parquet
from support.fake_results import write_fake_sweep
from support.result_tables import build_count_table

from dyssweep import plan, write_report
from dyssweep.audio.io import decode_audio
from dyssweep.errors import ConfigError, OutputExistsError
from dyssweep.report.data import ReportData
from dyssweep.report.html.audio import encode_data_url
from dyssweep.report.html.page import write_report_page
from dyssweep.report.source import ResultSource


def test_only_an_earlier_report_is_overwritten(tmp_path):
    results = build_count_table(baseline=[4], new=[3])
    assert write_report(results, to=tmp_path) == write_report(results, to=tmp_path / "report.html")

    user_file = tmp_path / "paper.html"
    user_file.write_text("user content")
    with pytest.raises(OutputExistsError, match="would be overwritten"):
        write_report(results, to=user_file)
    assert user_file.read_text() == "user content"


def test_outdated_report_is_deleted_only_when_the_default_report_replaces_it(tmp_path):
    store = write_fake_sweep(tmp_path, {"baseline": (0.3, {})}, seed_count=1)
    store.outdated_report_path.write_text("previous")
    write_report(store.path, to=tmp_path / "copy.html")
    assert store.outdated_report_path.exists()
    write_report(store.path)
    assert not store.outdated_report_path.exists()


def test_error_names_python_parameters_instead_of_flags(tmp_path):
    with pytest.raises(ConfigError, match=r"`manifest` is only used .* set `audio`"):
        write_report(build_count_table(baseline=[4], new=[3]), to=tmp_path, manifest="manifest.csv")


def test_embedded_audio_is_from_the_microphone_that_was_scored(tmp_path):
    rows = []
    for microphone in ("head", "array"):
        for index, text in enumerate("abcd"):
            wav = encode_wav(generate_noise((microphone, index)))
            rows.append({"audio": {"bytes": wav, "path": f"F01_1_{microphone}Mic_{index}.wav"}, "text": text})
    corpus = {"path": str(write_parquet(tmp_path / "corpus.parquet", rows)), "microphone": "array"}
    sweep_plan = plan(write_sweep(tmp_path, corpus=corpus), out=tmp_path / "out")
    recording = sweep_plan.splits[0].test[0]

    shared_columns = {"speaker": "F01", "seed": 0, "utterance": recording.id, "reference": "a", "hypothesis": "a"}
    results = pd.DataFrame({"arm": ["baseline", "varied"], **shared_columns})
    data = ReportData(ResultSource(results, manifest=sweep_plan.manifest))
    page = write_report_page(data, tmp_path, audio=True).read_text()
    assert encode_data_url(decode_audio(recording.read_bytes(), recording.source)) in page
