"""One real launch on a corpus in the layout of the Speech Accessibility Project (SAP)."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.builders import load_demo_utterances, write_sweep
from support.commands import SWEEP_DIRECTORY, invoke_cli, load_mlflow_runs
from support.corpora import CONTRIBUTOR, create_sap_entry, write_sap, write_test_file

import dyssweep
from dyssweep.audio.io import load_audio

UTTERANCES = load_demo_utterances("synthetic-control", 15)
UNREADABLE_FILE = f"{CONTRIBUTOR}_9_7.wav"


def write_sap_corpus(directory):
    """Write one speaker with a long utterance, an unknown word, a prompt in both categories and an unreadable file."""
    texts = [utterance.text for utterance in UTTERANCES]
    waveforms = [load_audio(utterance.path) for utterance in UTTERANCES]
    long_waveform = np.concatenate([np.pad(waveform, 12000) for waveform in waveforms])
    text_with_unknown_word = texts[1].rsplit(" ", 1)[0] + " {u: }"
    rows = [
        ("Test", " ".join(texts), long_waveform),
        ("Test", text_with_unknown_word, waveforms[1]),
        ("Test", f"(um) {texts[2]}", waveforms[2]),
        ("Test", "kettle", waveforms[3][:9000]),
        ("Other", "kettle", 0.9 * waveforms[4]),
        ("Other", "meadow", 0.9 * waveforms[5]),
        ("Other", "timber", 0.9 * waveforms[6]),
        ("Other", "lantern", 0.9 * waveforms[7]),
    ]
    entries = [create_sap_entry(index, text, category=category) for index, (category, text, _) in enumerate(rows)]
    entries.append(create_sap_entry(9, "broken"))
    speaker_directory = write_sap(directory, entries, enumerate(waveform for _, _, waveform in rows))
    write_test_file(speaker_directory / UNREADABLE_FILE, b"RIFF")


@pytest.fixture(scope="module")
def sap_run(tmp_path_factory, tiny_model_directory):
    directory = tmp_path_factory.mktemp("sap")
    write_sap_corpus(directory / "corpus")
    extra_audio_path = write_test_file(directory / "tts.wav")
    write_test_file(directory / "tts.csv", f"audio,text\n{extra_audio_path},velvet\n")
    augmented_arm = {
        "augment": [{"vtlp": {"range": [0.9, 1.1]}}, {"AddGaussianSNR": {"copies": 1}}],
        "extra_audio": {"path": "tts.csv", "share": 0.5},
    }
    write_sweep(
        directory,
        corpus={"path": "corpus"},
        split={"by": "category", "share_prompts": True, "development": 0.25},
        train={"steps": 2, "batch_size": 2, "learning_rate": 1e-4},
        baseline="plain",
        arms={"plain": {}, "augmented": augmented_arm},
    )
    process = invoke_cli(directory, "launch", "sweep.yaml")
    results = dyssweep.results(directory / SWEEP_DIRECTORY)
    zero_shot_results = results.query("arm == 'zero-shot'").reset_index()
    return SimpleNamespace(directory=directory, process=process, results=results, zero_shot_results=zero_shot_results)


def test_unreadable_file_is_reported_before_training_and_listed(sap_run):
    stderr = sap_run.process.stderr
    assert stderr.index("1 utterance (unreadable audio 1)") < stderr.index("3 trials")
    with (sap_run.directory / SWEEP_DIRECTORY / "left-out.csv").open() as file:
        [exclusion] = csv.DictReader(file)
    assert exclusion["utterance"] == UNREADABLE_FILE


def test_long_recording_is_transcribed_completely_by_the_sweep_and_by_its_export(sap_run):
    row = sap_run.zero_shot_results.iloc[0]
    assert row.seconds > 40
    assert row.errors < 0.2 * row.words
    assert row.hypothesis.split()[-2:] == row.reference.split()[-2:]

    invoke_cli(
        sap_run.directory, "export", "--speaker", CONTRIBUTOR, "--arm", "augmented", "--seed", 0, "--to", "adapter"
    )
    stdout = invoke_cli(sap_run.directory, "transcribe", "adapter", f"corpus/{CONTRIBUTOR}/{row.utterance}").stdout
    _, hypothesis = stdout.strip().split("\t")
    assert hypothesis == sap_run.results.query("arm == 'augmented'")["raw_hypothesis"].iloc[0]


def test_word_aligned_with_an_unknown_word_is_not_an_error_under_either_scoring(sap_run):
    word_count = len(UTTERANCES[1].text.split())
    row = sap_run.zero_shot_results.iloc[1]
    assert (row.errors, row.words) == (0, word_count - 1)

    options = ["--sap", "--apart", "utterance", "--format", "json", "--show", "rates"]
    rates = json.loads(invoke_cli(sap_run.directory, "significance", SWEEP_DIRECTORY, *options).stdout)["rates"]
    [sap_rate] = [rate for rate in rates if rate["arm"] == "zero-shot" and rate["part"].endswith("_1_7.wav")]
    assert (sap_rate["wer"], sap_rate["words"]) == (0, word_count)


def test_seen_and_unseen_prompts_are_reported_separately(sap_run):
    assert f"{CONTRIBUTOR} (seen)" in sap_run.process.stdout
    assert "Mean WER (unseen) is" in sap_run.process.stdout
    stdout = invoke_cli(sap_run.directory, "significance", f"{SWEEP_DIRECTORY}/results.csv", "--format", "json").stdout
    assert {comparison["part"] for comparison in json.loads(stdout)["comparisons"]} == {"seen", "unseen"}

    _, _, children = load_mlflow_runs(sap_run.directory)
    metrics = children[f"{CONTRIBUTOR} zero-shot fold 0"].data.metrics
    unseen_rows = sap_run.zero_shot_results.query("seen == 'unseen'")
    assert metrics["wer_unseen"] == unseen_rows["errors"].sum() / unseen_rows["words"].sum()
    assert "development_wer" in metrics


def test_development_results_are_in_a_separate_file(sap_run):
    path = sap_run.directory / SWEEP_DIRECTORY / "development.csv"
    development_results = dyssweep.results(path)
    assert sorted(development_results["arm"]) == ["augmented", "plain", "zero-shot"]
    assert set(development_results["utterance"]).isdisjoint(sap_run.zero_shot_results["utterance"])
    assert "Differences are from 'plain'" in invoke_cli(sap_run.directory, "significance", path).stdout


def test_report_embeds_audio_from_the_corpus(sap_run):
    stdout = invoke_cli(sap_run.directory, "report", SWEEP_DIRECTORY, "--audio", "--sap").stdout
    html = (sap_run.directory / stdout.strip()).read_text()
    assert html.count("data:audio/mpeg") == 4
    assert "As in the SAP challenge" in html
