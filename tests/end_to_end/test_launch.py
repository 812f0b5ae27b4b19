"""Complete launches, on real Ray, MLflow and Whisper."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import jiwer
import pandas as pd
import pytest
from support.builders import replace_in_file
from support.commands import (
    CLI_COMMAND,
    SWEEP_DIRECTORY,
    get_result_mtimes,
    invoke_cli,
    load_mlflow_runs,
    run_cli,
    start_cli,
)

import dyssweep
from dyssweep.errors import OutputExistsError
from dyssweep.storage.sweep_store import SweepStore


def read_results_csv(project_directory):
    path = project_directory / SWEEP_DIRECTORY / "results.csv"
    return pd.read_csv(path, dtype={"speaker": str}, keep_default_na=False)


def get_tracked_keys(project_directory):
    """Return the trial keys of the MLflow runs that finished."""
    _, _, children = load_mlflow_runs(project_directory)
    return {run.data.tags["dyssweep.key"] for run in children.values() if run.info.status == "FINISHED"}


def relaunch(project_directory):
    return dyssweep.launch(project_directory / "sweep.yaml", out=project_directory / SWEEP_DIRECTORY)


def test_all_arms_score_the_same_recordings_and_wer_matches_jiwer(reference_run):
    results = read_results_csv(reference_run.directory)
    assert set(results["speaker"]) == {"ann", "0007"}
    utterances = results.groupby("arm")["utterance"].apply(sorted)
    assert utterances["baseline"] == utterances["varied"] == utterances["zero-shot"]
    assert len(utterances["baseline"]) == 4
    for _, rows in results.groupby(["speaker", "arm"]):
        expected = jiwer.wer(list(rows["reference"]), list(rows["hypothesis"]))
        assert rows["errors"].sum() / rows["words"].sum() == pytest.approx(expected)


def test_training_starts_before_zero_shot_scoring(reference_run):
    store = SweepStore.open(reference_run.directory / SWEEP_DIRECTORY)
    first_trial = min(store.load_manifest().trials, key=lambda trial: store.load_result(trial.key).started)
    assert first_trial.arm != "zero-shot"


def test_piped_progress_has_no_output_from_libraries(reference_run):
    expected_patterns = [
        r"6 trials: 0 done.*",
        r"\[\d/6\] (ann|0007) .*",
        r"A verdict needs .*",
        r"Updating MLflow",
        r"(Results|Report|MLflow): .*",
        r"Used:    0 GPU-hours and (under )?0\.\d+ CPU-hours",
        r"",
    ]
    for line in reference_run.process.stderr.splitlines():
        assert re.fullmatch("|".join(expected_patterns), line)


def test_launch_prints_part_of_the_significance_output(reference_run):
    launch_output = reference_run.process.stdout
    significance_output = invoke_cli(reference_run.directory, "significance").stdout
    assert all(block in significance_output for block in launch_output.split("\n\n"))
    assert launch_output.startswith("WER (%) before and after adaptation")
    comparisons = launch_output.partition("Per-speaker comparisons")[2]
    assert len(re.findall("^(ann|0007) ", comparisons, re.MULTILINE)) == 4


def test_significance_is_the_same_from_the_directory_the_csv_and_python(reference_run):
    directory = reference_run.directory
    process = invoke_cli(directory, "significance", "--format", "json")
    assert SWEEP_DIRECTORY in process.stderr
    from_directory = json.loads(process.stdout)
    csv_path = f"{SWEEP_DIRECTORY}/results.csv"
    from_csv = json.loads(invoke_cli(directory, "significance", csv_path, "--format", "json").stdout)
    for table_name in ("comparisons", "rates", "pooled", "interactions"):
        assert from_directory[table_name] == from_csv[table_name]

    from_python = dyssweep.significance(dyssweep.results(directory / SWEEP_DIRECTORY))
    comparisons = pd.DataFrame(from_directory["comparisons"])
    assert list(comparisons["speaker"]) == ["0007", "0007", "ann", "ann"]
    assert list(comparisons["delta"]) == pytest.approx(list(from_python["delta"]))


def test_completed_sweep_runs_nothing_and_does_not_start_ray(project_directory):
    results_path = project_directory / SWEEP_DIRECTORY / "results.csv"
    ray_log_path = project_directory / SWEEP_DIRECTORY / "logs/ray.log"
    original_mtimes = get_result_mtimes(project_directory)
    original_csv = results_path.read_bytes()
    ray_log_path.unlink()
    outcome = relaunch(project_directory)
    assert (outcome.ran, outcome.failed, outcome.mlflow_behind) == ([], {}, None)
    assert get_result_mtimes(project_directory) == original_mtimes
    assert results_path.read_bytes() == original_csv
    assert not ray_log_path.exists()
    _, _, children = load_mlflow_runs(project_directory)
    assert len(children) == 6


def test_dry_run_shows_the_trials_and_writes_nothing(project_directory):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in project_directory.rglob("*")}

    original_mtimes = get_mtimes()
    output = invoke_cli(project_directory, "launch", "sweep.yaml", "--dry-run", "--set", "seeds=[0, 3]").stdout
    assert "10 trials, 6 done, 4 to run" in output
    assert re.search(r"^ann +0 +4 recordings, 4 prompts.* 2 recordings, 2 prompts", output, re.MULTILINE)
    assert re.search(r"^ann +varied +3 +0 +to run$", output, re.MULTILINE)
    assert get_mtimes() == original_mtimes


def test_edited_transcript_reruns_only_its_speakers_trials(reference_run, edited_run):
    assert "10 trials: 2 done, 8 to run" in edited_run.process.stderr
    original = read_results_csv(reference_run.directory)
    edited = read_results_csv(edited_run.directory)
    assert get_tracked_keys(edited_run.directory) == set(edited["trial"])

    edited = edited.query("arm != '<script>'")
    assert len(edited) == len(original)
    transcript = original.query("speaker == 'ann'")["raw_reference"].iloc[0]
    assert list(edited.query("speaker == 'ann'")["raw_reference"]).count(f"'={transcript}") == 3
    unchanged_mtimes = (
        get_result_mtimes(reference_run.directory).items() & get_result_mtimes(edited_run.directory).items()
    )
    assert len(unchanged_mtimes) == 5  # all but the result that was deleted


def test_reverting_an_edit_restores_the_earlier_results(reference_run, edited_run, tmp_path):
    directory = shutil.copytree(edited_run.directory, tmp_path / "reverted")
    for name in ("sweep.yaml", "corpus/manifest.csv"):
        shutil.copy(reference_run.directory / name, directory / name)
    assert "nothing to run" in invoke_cli(directory, "launch", "sweep.yaml").stderr
    original = read_results_csv(reference_run.directory)
    pd.testing.assert_frame_equal(read_results_csv(directory), original)
    _, _, children = load_mlflow_runs(directory)
    assert {run.data.tags["dyssweep.key"] for run in children.values()} == set(original["trial"])


def test_rerun_trial_has_identical_weights(reference_run, edited_run):
    key = read_results_csv(reference_run.directory).query("speaker == '0007' and arm == 'varied'")["trial"].iloc[0]
    weights_path = f"{SWEEP_DIRECTORY}/trials/{key}/adapter/adapter_model.safetensors"
    assert (edited_run.directory / weights_path).read_bytes() == (reference_run.directory / weights_path).read_bytes()


def test_failed_trials_have_no_results_and_do_not_stop_the_others(edited_run):
    assert "2 of 10 trials failed" in edited_run.process.stderr
    assert set(read_results_csv(edited_run.directory)["arm"]) == {"zero-shot", "baseline", "varied", "<script>"}
    assert "ann diverging seed 0 fold 0 failed: Training diverged" in invoke_cli(edited_run.directory, "status").stdout
    _, parent, children = load_mlflow_runs(edited_run.directory)
    failed_runs = [run for run in children.values() if run.info.status == "FAILED"]
    assert (parent.info.status, len(children), len(failed_runs)) == ("FAILED", 10, 2)
    for run in failed_runs:
        assert "diverged" in run.data.tags["dyssweep.error"]
        assert not run.data.metrics


def test_result_of_a_newer_format_is_an_error_that_names_the_file(project_directory):
    path = next((project_directory / SWEEP_DIRECTORY).glob("trials/*/result.json"))
    path.write_text(path.read_text().replace(":1,", ":2,", 1))
    stderr = invoke_cli(project_directory, "significance", exit_code=1).stderr
    assert re.search(f"{path.parent.name}/result.json.*format 2", stderr)


def test_truncated_result_is_named_and_omitted(project_directory, caplog):
    path = next((project_directory / SWEEP_DIRECTORY).glob("trials/*/result.json"))
    path.write_text(path.read_text()[:50])
    stderr = invoke_cli(project_directory, "significance").stderr
    assert "1 of 6 trials have no result" in stderr
    assert re.search(f"{path.parent.name}/result.json is damaged.*Launch again", caplog.text)


def test_invalid_sweep_file_prints_one_line_and_writes_nothing(tmp_path):
    (tmp_path / "s.yaml").write_text("corpus: {kind: demo}\ntrian: {}")
    [line] = run_cli(tmp_path, "launch", "s.yaml", exit_code=1).stderr.splitlines()
    assert line.startswith("Error: s.yaml: trian: unknown key. Did you mean 'train'?")
    assert [path.name for path in tmp_path.iterdir()] == ["s.yaml"]


def test_launch_warns_of_identical_arms_and_mixed_devices(project_directory, no_child_processes):
    result_path = next((project_directory / SWEEP_DIRECTORY).glob("trials/*/result.json"))
    replace_in_file(result_path, '"device":"cpu"', '"device":"cuda"')
    stderr = invoke_cli(project_directory, "launch", "sweep.yaml", "--set", "arms.twin={}").stderr
    assert "The arms baseline, twin have identical recipes" in stderr
    assert "did not all run with the same device (cpu, cuda)" in stderr


def test_significance_fails_if_no_trial_has_a_result(project_directory):
    shutil.rmtree(project_directory / SWEEP_DIRECTORY / "trials")
    assert (
        "nothing to compare yet" in invoke_cli(project_directory, "significance", SWEEP_DIRECTORY, exit_code=1).stderr
    )


def test_launch_deletes_only_a_development_file_that_it_wrote(project_directory, no_child_processes):
    sweep_directory = project_directory / SWEEP_DIRECTORY
    development_path = sweep_directory / "development.csv"
    development_path.write_text("the user's file")
    relaunch(project_directory)
    assert development_path.read_text() == "the user's file"
    with pytest.raises(OutputExistsError, match=r"development\.csv"):
        dyssweep.plan(project_directory / "sweep.yaml", out=sweep_directory, overrides=["split.development=0.2"])

    replace_in_file(sweep_directory / "sweep.json", '"has_development": false', '"has_development": true')
    relaunch(project_directory)
    assert not development_path.exists()


@pytest.mark.slow
def test_packed_trials_have_separate_results_and_runs(project_directory):
    overrides = ["arms.diverging.train.learning_rate=1e30", "seeds=[1, 2]", "speakers=ann", "resources.pack=2"]
    options = [f"--set={override}" for override in overrides]
    stderr = invoke_cli(project_directory, "launch", "sweep.yaml", *options, exit_code=1).stderr
    assert "in packs of up to 2" in stderr
    assert "2 of 8 trials failed" in stderr
    _, _, children = load_mlflow_runs(project_directory)
    assert {run.data.params["arm"] for run in children.values() if run.info.status == "FAILED"} == {"diverging"}
    assert "2" in {run.data.tags.get("dyssweep.pack") for run in children.values()}
    assert len({run.data.metrics["loss"] for run in children.values() if "loss" in run.data.metrics}) == 4


@pytest.mark.slow
def test_terminal_shows_a_live_view_with_the_time_left(project_directory):
    reader_fd, terminal_fd = pty.openpty()
    command = [*CLI_COMMAND, "launch", "sweep.yaml", "--set=speakers=ann", "--set=arms.varied.train.steps=120"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    output = b""
    with subprocess.Popen(
        command, cwd=project_directory, stdout=terminal_fd, stderr=terminal_fd, env=environment
    ) as process:
        os.close(terminal_fd)
        with suppress(OSError):  # raised once the process has closed the terminal
            while chunk := os.read(reader_fd, 65536):
                output += chunk
    os.close(reader_fd)
    assert process.returncode == 0
    assert re.search(rb"0 of 1 trials \(about \d+ (s|min) left\)", output)
    assert b"ann varied seed 0 fold 0: training" in output
    assert b"[1/1]" not in output


@pytest.mark.slow
def test_unexpected_error_is_reported_by_type_and_closed_stderr_stops_nothing(project_directory, tiny_model_directory):
    model_directory = shutil.copytree(tiny_model_directory, project_directory / "model")
    token_list = '"begin_suppress_tokens": ['
    replace_in_file(model_directory / "generation_config.json", token_list, f"{token_list}999999,")
    options = ["--set=speakers=ann", "--set=arms.varied.model=model", "--set=arms.large.adapter.rank=32"]
    with start_cli(project_directory, "launch", "sweep.yaml", *options) as process:
        process.stderr.readline()
        process.stderr.close()
        assert process.wait(240) != 0
    assert "varied seed 0 fold 0 failed: IndexError" in invoke_cli(project_directory, "status").stdout
    assert set(read_results_csv(project_directory)["arm"]) == {"zero-shot", "baseline", "large"}
    assert "'zero-shot' is openai/whisper-tiny" in invoke_cli(project_directory, "significance").stderr


@pytest.mark.slow
def test_interpreter_path_may_need_shell_quoting(project_directory, tmp_path):
    environment_path = tmp_path / "Jo's env"
    environment_path.symlink_to(sys.prefix)
    python = environment_path / Path(sys.executable).relative_to(sys.prefix)
    command = [python, *CLI_COMMAND[1:], "launch", "sweep.yaml", "--set", "arms.large.adapter.rank=32"]
    subprocess.run(command, cwd=project_directory, check=True, capture_output=True, timeout=200)
    assert len(get_result_mtimes(project_directory)) == 8
