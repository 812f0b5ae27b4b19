"""Training, saving, loading and applying a severity model, with real audio and a real Whisper."""

import shutil
from types import SimpleNamespace

import pytest
from support.commands import invoke_cli
from support.severity_data import write_rated_corpus

from dyssweep import severity
from dyssweep.cli.severity_tables import format_card, format_predictions
from dyssweep.errors import ConfigError, CorpusError, DyssweepError, ModelError, OutputExistsError, StorageError

GRADES = {"ann": "mild", "bo": "profound", "007": "mild", "=cy": "profound", "ref": "control"}
LABELS = {"ANN": "mild", "bo": "profound"}


@pytest.fixture(scope="module")
def manifest_path(tmp_path_factory):
    return write_rated_corpus(tmp_path_factory.mktemp("severity") / "corpus", GRADES)


@pytest.fixture(scope="module")
def model(tmp_path_factory, manifest_path, tiny_model_directory):
    """A model of the default method, for which two of the four speakers with dysarthria are rated."""
    directory = tmp_path_factory.mktemp("severity") / "model"
    return SimpleNamespace(directory=directory, card=severity.train(manifest_path, to=directory, labels=LABELS))


def test_rules_label_unrated_speakers(model):
    assert model.card.trusted == {"ann": "low", "bo": "high"}
    assert model.card.model_labelled == {"007": "low", "=cy": "high"}
    coverages = {summary.rule: summary.coverage for summary in model.card.rules}
    assert [coverages[rule] for rule in ("rate", "confidence", "alignment", "combined")] == [1, 1, 1, 1]
    assert "1 are model-labelled low and 1 high" in format_card(model.card, "table", width=None)
    assert sorted(path.name for path in model.directory.iterdir()) == ["severity.json", "weights.safetensors"]


def test_predictions_are_correct_and_unchanged_by_12_db_of_gain(model, manifest_path, tmp_path):
    predictions = severity.predict(model.directory, manifest_path).set_index("speaker")
    assert predictions["severity"].to_dict() == {"007": "low", "=cy": "high", "ann": "low", "bo": "high", "ref": "low"}
    assert predictions["trained_as"].tolist() == ["weak", "weak", "trusted", "trusted", ""]

    louder_manifest_path = write_rated_corpus(tmp_path / "louder", GRADES, gain=0.8)
    louder_predictions = severity.predict(model.directory, louder_manifest_path)
    assert louder_predictions["probability"].tolist() == pytest.approx(predictions["probability"].tolist(), abs=0.01)
    for output_format in ("table", "json", "csv"):
        assert format_predictions(louder_predictions, output_format).count("model-labelled") >= len(GRADES)
    assert "\n'=cy,high," in format_predictions(louder_predictions, "csv")


def test_keep_rated_uses_ratings_and_trained_as_ignores_matching_names(model, tmp_path):
    grades = {"ann": "profound", "bo": "mild", "ref": "control"}
    other_manifest_path = write_rated_corpus(tmp_path / "other", grades, clips=1, gain=0.3)
    predictions = severity.predict(model.directory, other_manifest_path, keep_rated=True, labels={"bo": "severe"})
    assert predictions[["severity", "source", "trained_as"]].to_numpy().tolist() == [
        ["high", "model-labelled", ""],
        ["high", "rated", ""],
        ["control", "rated", ""],
    ]


def test_model_trained_on_sentences_rejects_words(model, manifest_path):
    with pytest.raises(ConfigError, match="trained on sentences only"):
        severity.predict(model.directory, manifest_path, only="words")


def test_corpus_error_keeps_its_type_and_mentions_text_type_filter(model, tmp_path):
    with pytest.raises(CorpusError, match="trained on sentences only"):
        severity.predict(model.directory, tmp_path / "missing.csv")


def test_published_model_predicts_after_save_and_load(manifest_path, tmp_path):
    labels = {speaker: grade for speaker, grade in GRADES.items() if speaker != "007"}
    card = severity.train(manifest_path, to=tmp_path, labels=labels, method="published", steps=15)
    assert [summary.rule for summary in card.rules] == ["energy"]
    predictions = severity.predict(tmp_path, manifest_path).set_index("speaker")
    assert predictions.loc[["ann", "bo"], "severity"].tolist() == ["low", "high"]


@pytest.mark.parametrize(
    ("file_name", "old", "new", "error_type", "message"),
    [
        ("severity.json", b'"format": 1', b'"format": 2', StorageError, "has format 2"),
        ("severity.json", b'"epoch": 1', b'"epoch": 0', ModelError, "computed different features"),
        ("severity.json", b"{", b"", StorageError, "is damaged"),
        ("weights.safetensors", b"mean", b"meat", ModelError, "is damaged"),
    ],
)
def test_modified_model_is_rejected(model, manifest_path, tmp_path, file_name, old, new, error_type, message):
    directory = shutil.copytree(model.directory, tmp_path / "model")
    path = directory / file_name
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(error_type, match=message):
        severity.predict(directory, manifest_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": {"anne": "mild"}}, "'anne' is not in .* Did you mean 'ann'"),
        ({"labels": {"ann": "mild"}}, "1 speaker as low severity and 0 as high"),
        ({"labels": {"ann": "mild", "bo": "3"}}, "could mean low or high"),
        ({"method": "publish"}, "Did you mean 'published'"),
        ({"weak_weight": float("nan")}, "`weak_weight` must be"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(manifest_path, tmp_path, arguments, message):
    with pytest.raises(DyssweepError, match=message):
        severity.train(manifest_path, to=tmp_path / "model", **arguments)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("command", "flag"), [("train", "--weak-weight"), ("evaluate", "--ratio")])
def test_command_line_errors_name_flags(manifest_path, tmp_path, command, flag):
    process = invoke_cli(tmp_path, "severity", command, manifest_path, "--out", "out", flag, 5000, exit_code=1)
    assert f"{flag} must be from" in process.stderr


def test_existing_model_is_not_overwritten(model, manifest_path):
    with pytest.raises(OutputExistsError, match=r"would be overwritten.*`to`"):
        severity.train(manifest_path, to=model.directory)
    with pytest.raises(OutputExistsError, match=r"would be overwritten.*`out`"):
        severity.evaluate(manifest_path, out=model.directory)


def test_recording_listed_for_two_speakers_is_rejected(manifest_path, tmp_path):
    content = manifest_path.read_text()
    duplicate_row = content.splitlines()[1].replace(",ann,", ",di,")
    duplicate_manifest_path = manifest_path.with_name("duplicate.csv")
    duplicate_manifest_path.write_text(content + duplicate_row)
    with pytest.raises(CorpusError, match="One person under two names"):
        severity.evaluate(duplicate_manifest_path, out=tmp_path)
