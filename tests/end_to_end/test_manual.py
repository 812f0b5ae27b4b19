"""Run the commands and the Python examples in the docs, on small files with the names that they use.

Nothing here starts Ray. The stored golden sweep stands in for the result of a launch.
"""

import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
import typer
from huggingface_hub import constants
from support.builders import write_sweep
from support.corpora import write_synthetic_torgo
from support.severity_data import write_rated_corpus
from typer.testing import CliRunner

import dyssweep
from dyssweep.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STORED_SWEEP = ROOT / "tests/golden/stored/format-1/sweep"
PARSE_ONLY = re.compile(r"dyssweep (ui|pull|severity evaluate)|--address|--retrain|--audio|=LEARNERS|=TORGO|old=")
"""Commands that never exit, start Ray, or need a cluster, a real corpus or two sweeps. Other test files run them."""
OUTPUT_NAMES = ("model", "adapter", "rater", "predicted.csv", "retimed.wav")


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def list_commands(page):
    commands = []
    for block in list_code_blocks(page, "sh"):
        commands += [line for line in block.replace("\\\n", "").splitlines() if line.startswith("dyssweep ")]
    return commands


def parse_command(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context("dyssweep", arguments)


def run_command(line):
    words = shlex.split(line, comments=True)[1:]
    arguments = [str(Path(word).expanduser()) if word.startswith("~") else word for word in words]
    if PARSE_ONLY.search(line):
        parse_command(arguments)
        return
    if arguments[0] == "launch":
        arguments += ["--dry-run", "--local", "--out", "dry-run"]
    elif arguments[:2] == ["init", "--corpus"]:  # the working directory already has a study.yaml
        arguments.append("initialized")
    elif arguments[:2] == ["transcribe", "model"]:  # `export --retrain`, which writes it, is only parsed
        export_adapter("model")
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


def export_adapter(output_directory):
    dyssweep.export("runs/study", speaker="F01", arm="best", seed=0, to=output_directory)


def write_recordings(directory):
    severities = {"F01": "profound", "M03": "mild", "F04": "mild", "FC01": "control"}
    write_rated_corpus(directory, severities, clips=3)
    write_synthetic_torgo(directory / "data/torgo", utterance_count=10)
    for name, pattern in {"clip.wav": "0-*", "sample.wav": "0-*", "control.wav": "3-*"}.items():
        shutil.copy(min(directory.glob(pattern)), directory / name)
    (directory / "ratings.csv").write_text("speaker,severity\nF01,severe\nM03,mild\n")


def write_transcripts(directory):
    """Write the same transcripts as trn files, Kaldi text files and a parquet table."""
    texts = {"ref": "a b c", "old": "a x y", "new": "a b y", "new0": "a b y", "new1": "a b c"}
    for name, text in texts.items():
        (directory / f"{name}.trn").write_text("".join(f"{text} {index} (ann-{index})\n" for index in range(8)))
        kaldi_directory = directory / ("data/test" if name == "ref" else f"exp/{name}")
        kaldi_directory.mkdir(parents=True)
        (kaldi_directory / "text").write_text("".join(f"ann-{index} {text} {index}\n" for index in range(8)))
    hypothesis_paths = {arm: directory / f"{arm}.trn" for arm in ("old", "new")}
    dyssweep.read_transcripts(directory / "ref.trn", hypothesis_paths).to_parquet(directory / "results.parquet")


def copy_stored_sweep(directory):
    """Copy the stored sweep to runs/study, with one speaker renamed to the docs' F01."""
    sweep_directory = shutil.copytree(STORED_SWEEP, directory / "runs/study")
    manifest_path = sweep_directory / "sweep.json"
    manifest_path.write_text(manifest_path.read_text().replace("synthetic-moderate", "F01"))
    shutil.copy(sweep_directory / "results.csv", directory)


@pytest.fixture(scope="module")
def home_directory(tmp_path_factory):
    """The home and working directory, with every file that the docs name."""
    directory = tmp_path_factory.mktemp("manual") / "my home"
    write_recordings(directory)
    write_transcripts(directory)
    copy_stored_sweep(directory)
    shutil.copytree(ROOT / "benchmarks", directory / "benchmarks")
    sweep_path = write_sweep(directory, name="study", corpus={"path": "manifest.csv"}, speakers=["F01"])
    sweep_path.rename(directory / "study.yaml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        patch.setenv("HOME", str(directory))
        patch.chdir(directory)
        dyssweep.init()
        yield directory


@pytest.fixture(autouse=True)
def _remove_outputs(home_directory):
    for name in OUTPUT_NAMES:
        path = home_directory / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page)], ids=lambda page: page.name)
def test_commands_succeed(page):
    for line in list_commands(page):
        run_command(line)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page):
    if "PeftModel.from_pretrained(base" in page.read_text():
        export_adapter("adapter")
    namespace = {}
    with (
        mock.patch.object(dyssweep, "launch", autospec=True) as launch,
        mock.patch.object(dyssweep.severity, "evaluate", autospec=True),
    ):
        launch.return_value.folder = Path("runs/study")
        for block in list_code_blocks(page, "python"):
            exec(block, namespace)
