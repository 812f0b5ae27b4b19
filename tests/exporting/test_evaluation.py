"""Evaluating and transcribing with a model or an export, without a sweep."""

import hashlib
import json

import jiwer
import numpy as np
import pytest
import soundfile
from support.engine import create_adapter
from support.small_models import write_whisper
from typer.testing import CliRunner

import dyssweep
from dyssweep.cli import app
from dyssweep.common.files import write_directory
from dyssweep.engine.adapter import Adapter
from dyssweep.engine.registry import load_recognizer
from dyssweep.errors import DyssweepError, OutputExistsError
from dyssweep.hub import hash_model_directory
from dyssweep.storage.records import ADAPTER_CARD_FILE, AUDIO_DIGEST_LENGTH, AdapterMetadata

UTTERANCES = [("ann", "tea"), ("ann", "tea"), ("ann", "more tea"), ("ann", "go on"), ("bob", "tea"), ("bob", "no")]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("models") / "small")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory, rng, lines = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0), ["audio,speaker,text"]
    for index, (speaker, text) in enumerate(UTTERANCES):
        samples = rng.normal(0, 0.1, 12_000 - 1_000 * index)
        samples[:4000] *= 0.1  # `transcribe` returns nothing for steady noise
        soundfile.write(directory / f"{index}.wav", samples, 16_000)
        lines.append(f"{index}.wav,{speaker},{text}")
    (directory / "manifest.csv").write_text("\n".join(lines) + "\n")
    return directory / "manifest.csv"


@pytest.fixture(scope="module")
def export(tmp_path_factory, model_directory, manifest):
    """An adapter that was trained on the first recording, and whose only phrase is "more tea"."""
    adapter = create_adapter(load_recognizer(model_directory, "cpu"), noise=0.3)
    files = Adapter(adapter.config | {"base_model_name_or_path": str(model_directory)}, adapter.weights).to_files()
    digest = hashlib.sha256((manifest.parent / "0.wav").read_bytes()).hexdigest()
    metadata = AdapterMetadata(
        revision=hash_model_directory(model_directory),
        language="en",
        tokens_per_second=8,
        vocabulary=("more tea",),
        vocabulary_mode="phrases",
        training_audio=(digest[:AUDIO_DIGEST_LENGTH],),
    )
    directory = tmp_path_factory.mktemp("exports") / "adapter"
    write_directory(directory, files | {ADAPTER_CARD_FILE: metadata.model_dump_json().encode()})
    return directory


def test_rates_of_an_export_with_its_stored_vocabulary(export, manifest):
    evaluation = dyssweep.evaluate(export, manifest)
    rates = {(row.speaker, row.part): (row.wer, row.recordings) for row in evaluation.rates.itertuples()}
    assert rates == {
        ("ann", "all"): (4 / 6, 4),
        ("ann", "words"): (2 / 2, 2),
        ("ann", "sentences"): (2 / 4, 2),
        ("ann", "unseen"): (2 / 4, 2),
        ("bob", "all"): (3 / 2, 2),
        ("bob", "words"): (3 / 2, 2),
        ("bob", "unseen"): (3 / 2, 2),
        ("", "all"): (7 / 8, 6),
        ("", "words"): (5 / 4, 4),
        ("", "sentences"): (2 / 4, 2),
        ("", "unseen"): (5 / 6, 4),
    }
    assert "trained on 1 recording of these 6" in evaluation.caveats[0]
    assert "1 of 6 test recordings" in evaluation.caveats[1]


def test_two_models_in_one_file_can_be_compared(model_directory, export, manifest, tmp_path):
    path = tmp_path / "results.csv"
    base = dyssweep.evaluate(model_directory, manifest, speakers=["ann"], to=path)
    adapted = dyssweep.evaluate(export, manifest, speakers=["ann"], vocabulary=[], beams=2, to=path)
    transcripts = dyssweep.transcribe(export, sorted(manifest.parent.glob("[0-3].wav")), vocabulary=[], beams=2)
    assert list(adapted.results["raw_hypothesis"]) == transcripts != list(base.results["raw_hypothesis"])

    [row] = dyssweep.significance(dyssweep.results(path), baseline="small").itertuples()
    assert row.arm == "adapter[beams=2]"
    assert row.wer == jiwer.wer([text for _, text in UTTERANCES[:4]], transcripts) == adapted.rates["wer"][0]
    assert row.baseline_wer == base.rates["wer"][0]
    with pytest.raises(OutputExistsError, match="already has the arm 'small'"):
        dyssweep.evaluate(model_directory, manifest, to=path)


def test_the_command_prints_json_and_names_a_closed_vocabulary(model_directory, manifest, tmp_path):
    (tmp_path / "words.txt").write_text("Tea\n")
    arguments = [model_directory, manifest, "--speaker", "bob", "--vocabulary", tmp_path / "words.txt"]
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments), "--vocabulary-mode=phrases", "--format=json"])
    document = json.loads(result.stdout)
    assert [(row["speaker"], row["part"], row["wer"]) for row in document["rates"]] == [("bob", "all", 0.5)]
    assert "closed vocabulary" in document["caveats"][0]
    assert "closed vocabulary" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"beams": 0}, "`beams` must be from 1 to 32"),
        ({"vocabulary": [], "vocabulary_mode": "words"}, "no effect without `vocabulary`"),
        ({"vocabulary_mode": "phrase"}, "Did you mean 'phrases'"),
        ({"vocabulary": "missing.txt"}, "missing.txt"),
        ({"language": "de"}, "trained for the language 'en'"),
        ({"device": "cuda:99"}, "has no 'cuda:99'"),
        ({"normalizer": "none"}, "normalizer"),
        ({"to": "results.txt"}, r"ends in \.csv"),
    ],
)
def test_an_invalid_argument_raises_error(export, manifest, arguments, message):
    with pytest.raises(DyssweepError, match=message):
        dyssweep.evaluate(export, manifest, **arguments)


def test_another_file_is_not_overwritten(export, manifest):
    with pytest.raises(OutputExistsError, match="would be overwritten"):
        dyssweep.evaluate(export, manifest, to=manifest)
