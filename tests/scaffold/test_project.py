"""The starter files that `dyssweep init` writes, from a checkout and from a wheel."""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from support.builders import write_corpus
from support.design_simulation import measure_verdict_power
from support.simulation import SimulationDesign

from dyssweep import init, plan
from dyssweep.cluster.versions import get_launcher_versions
from dyssweep.config.loader import load_sweep
from dyssweep.errors import CorpusError, OutputExistsError

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_tree(directory):
    """Return the contents of every file under `directory`, by relative path."""
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def install_wheel_from_sdist(build_directory):
    """Build an sdist, build a wheel from it, and return the directory into which the wheel's package is extracted."""
    [sdist_path] = SdistBuilder(str(REPOSITORY_ROOT)).build(directory=str(build_directory))
    with tarfile.open(sdist_path) as archive:
        archive.extractall(build_directory / "sdist", filter="data")
    [source_directory] = (build_directory / "sdist").iterdir()
    [wheel_path] = WheelBuilder(str(source_directory)).build(directory=str(build_directory), versions=["standard"])
    site_directory = build_directory / "site"
    with zipfile.ZipFile(wheel_path) as archive:
        archive.extractall(site_directory, [name for name in archive.namelist() if name.startswith("dyssweep/")])
    return site_directory


@pytest.fixture(scope="module")
def initialized_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scaffold") / "my study"
    init(directory)
    return directory


def test_sweep_files_load_and_reference_existing_schema_and_cluster_file(initialized_project):
    sweep_paths = [initialized_project / "study.yaml", *initialized_project.glob("sweeps/*.yaml")]
    assert len(sweep_paths) == 1 + len(list(REPOSITORY_ROOT.glob("sweeps/*.yaml")))
    for path in sweep_paths:
        schema_path = path.parent / re.match(r"# yaml-language-server: \$schema=(.*)\n", path.read_text())[1]
        assert "corpus" in json.loads(schema_path.read_text())["properties"]
        assert load_sweep(path).settings.cluster in (None, initialized_project / "cluster.yaml")


def test_starter_design_detects_a_fall_from_90_to_20_percent_on_two_dozen_words(initialized_project):
    settings = load_sweep(initialized_project / "study.yaml").settings
    assert settings.split.cross_validate
    fold_count = settings.split.folds
    design = SimulationDesign("cross-validated", 24 // fold_count, len(settings.seeds), fold_count, arm_count=2)
    design = replace(design, prompt_lengths=(1,), wer_range=(0.9, 0.9), run_sd=0.15, has_untrained_baseline=True)
    assert measure_verdict_power(design, gain=0.7, sweep_count=10) >= 0.95


def test_starter_sweep_can_be_planned_with_example_arms_uncommented(
    initialized_project, tmp_path, tiny_model_directory
):
    text, uncommented_count = re.subn(r"(?m)^  # (?=\w+: )", "  ", (initialized_project / "study.yaml").read_text())
    (tmp_path / "all.yaml").write_text(text)
    assert uncommented_count == 4
    assert {"speed", "warm", "best"} <= plan(tmp_path / "all.yaml", out=tmp_path / "out").manifest.arms.keys()


def test_aws_cluster_name_is_unique_to_the_project_and_survives_regeneration(initialized_project, tmp_path):
    init(tmp_path)
    first_text = (tmp_path / "cluster.yaml").read_text()
    (tmp_path / "cluster.yaml").unlink()
    assert init(tmp_path).written == [tmp_path / "cluster.yaml"]
    assert (tmp_path / "cluster.yaml").read_text() == first_text

    directories = (REPOSITORY_ROOT, initialized_project, tmp_path)
    configs = [yaml.safe_load((directory / "cluster.yaml").read_text()) for directory in directories]
    assert len({config.pop("cluster_name") for config in configs}) == 3
    assert configs[0] == configs[1] == configs[2]


def test_lab_cluster_file_pins_nodes_to_launcher_versions(initialized_project):
    config = yaml.safe_load((initialized_project / "cluster-lab.yaml").read_text())
    mounted_files = {
        Path(target).name: (initialized_project / source).read_text()
        for target, source in config["file_mounts"].items()
    }
    assert mounted_files["node.sh"] == (REPOSITORY_ROOT / "scripts/node.sh").read_text()
    requirements = mounted_files["requirements.txt"]
    pinned_versions = dict(re.findall(r"(?m)^([\w-]+)(?:\[.*\])?==(.+)$", requirements))
    assert get_launcher_versions().items() <= pinned_versions.items()
    assert pinned_versions["boto3"] == version("boto3")
    assert re.search(r"(?m)^ray\[.*default.*\]==", requirements)
    assert "+" not in requirements  # a local version label such as +cpu is not on PyPI


@pytest.mark.parametrize(
    ("corpus_directory", "expected_directory"),
    [("study/data: #1 'é'", "moved/data: #1 'é'"), ("elsewhere", "elsewhere")],
    ids=["inside the project", "outside the project"],
)
def test_corpus_path_resolves_after_project_is_moved(tmp_path, monkeypatch, corpus_directory, expected_directory):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / corpus_directory, recording_count=1)
    init("study", corpus=f"{corpus_directory}/manifest.csv")
    (tmp_path / "study").rename(tmp_path / "moved")
    corpus_settings = load_sweep(tmp_path / "moved/study.yaml").settings.corpus
    assert corpus_settings.kind == "auto"
    assert corpus_settings.path == tmp_path / expected_directory / "manifest.csv"


def test_init_keeps_existing_files_and_restores_missing_ones(tmp_path, initialized_project):
    (tmp_path / "study.yaml").write_text("user content")
    (tmp_path / "cluster.yaml").symlink_to("missing")
    assert init(tmp_path).kept == [tmp_path / "study.yaml", tmp_path / "cluster.yaml"]

    (tmp_path / "sweeps/demo.yaml").unlink()
    assert init(tmp_path).written == [tmp_path / "sweeps/demo.yaml"]
    expected = read_tree(initialized_project) | {"study.yaml": b"user content"}
    del expected["cluster.yaml"]
    assert read_tree(tmp_path) == expected


@pytest.mark.parametrize(
    ("existing_file", "corpus", "error_type", "message"),
    [
        ("sweeps", None, OutputExistsError, "sweeps exists, and is not a directory"),
        ("study.yaml", ".", OutputExistsError, "study.yaml exists, and is never overwritten"),
        ("other", "missing", CorpusError, "no corpus at .*missing"),
    ],
)
def test_init_writes_nothing_on_error(tmp_path, existing_file, corpus, error_type, message):
    (tmp_path / existing_file).write_text("user content")
    with pytest.raises(error_type, match=message):
        init(tmp_path, corpus=tmp_path / corpus if corpus else None)
    assert read_tree(tmp_path) == {existing_file: b"user content"}


def test_wheel_contains_all_package_data_and_writes_same_files(tmp_path, initialized_project):
    site_directory = install_wheel_from_sdist(tmp_path)
    source_files = read_tree(REPOSITORY_ROOT / "src/dyssweep")
    expected_files = {name: content for name, content in source_files.items() if "__pycache__" not in name}
    assert expected_files.items() <= read_tree(site_directory / "dyssweep").items()
    assert read_tree(site_directory / "dyssweep/report/dashboards") == read_tree(REPOSITORY_ROOT / "dashboards")

    command = [sys.executable, "-m", "dyssweep", "init", "new study"]
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    project_files = read_tree(initialized_project)
    wheel_files = read_tree(tmp_path / "new study")
    wheel_files["cluster.yaml"] = re.sub(
        rb"dyssweep-[0-9a-f]{6}",
        re.search(rb"dyssweep-[0-9a-f]{6}", project_files["cluster.yaml"])[0],
        wheel_files["cluster.yaml"],
    )
    assert wheel_files == project_files
    assert sorted(process.stdout.splitlines()) == sorted(f"new study/{name}" for name in project_files)
    assert "cd 'new study'" in process.stderr


@pytest.mark.parametrize("corpus_directory", ["study/audio", "elsewhere"])
def test_every_example_reads_the_corpus_without_its_controls(tmp_path, corpus_directory):
    manifest = tmp_path / corpus_directory / "manifest.csv"
    manifest.parent.mkdir(parents=True)
    manifest.write_text("audio,speaker,text,severity\na.wav,ann,water,mild\nb.wav,no,bread,Control\n")
    sweep_files = [path for path in init(tmp_path / "study", corpus=manifest).written if path.suffix == ".yaml"]
    sweep_files = [path for path in sweep_files if "corpus:" in path.read_text() and path.stem != "demo"]
    assert len(sweep_files) == 6
    for path in sweep_files:
        settings = load_sweep(path).settings
        assert (settings.corpus.location, settings.speakers, settings.skip_speakers) == (manifest, None, ("no",))
    assert load_sweep(tmp_path / "study/sweeps/demo.yaml").settings.corpus.kind == "demo"


def test_example_keeps_its_speakers_and_text_type_if_the_corpus_has_those_speakers(tmp_path):
    speakers = ("F01", "M04", "M01", "M02")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("audio,speaker,text\n" + "".join(f"{name}.wav,{name},more water\n" for name in speakers))
    init(tmp_path / "study", corpus=manifest)
    settings = load_sweep(tmp_path / "study/sweeps/aug.yaml").settings
    assert (settings.corpus.location, settings.speakers, settings.corpus.only) == (manifest, speakers, "sentences")
