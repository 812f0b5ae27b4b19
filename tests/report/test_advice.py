"""The designs that the advice forecasts and recommends for a sweep, their cost, and the command that launches them."""

import json
import re
import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support.builders import write_corpus, write_sweep
from support.commands import invoke_cli
from support.design_simulation import measure_forecast_power, simulate_source
from support.fake_executor import FakeExecutor, create_result
from support.plans import use_fast_io
from support.simulation import SimulationDesign

import dyssweep
from dyssweep.errors import AnalysisError
from dyssweep.report.data import ReportData
from dyssweep.report.designs import Design
from dyssweep.report.recommendation import get_recommendation, recommend_design
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_summary
from dyssweep.report.text.advice import describe_advice, format_cost

PILOT = SimulationDesign("rotating", 12, seed_count=2, speaker_count=2, arm_count=3, run_sd=0.1, wer_range=(0.5, 0.6))
CROSS_VALIDATED_PILOT = replace(PILOT, split="cross-validated")


def analyze_pilot(design=PILOT, difference=0.05, gain=0):
    return ReportData(simulate_source(design, gain, np.random.default_rng(0)), settle=difference)


def get_design_space(source):
    return ReportData(source).advisor.forecaster.space


def get_noisy_result(spec):
    """Return a result whose error rates are random, and that took a minute."""
    result = create_result(spec, 0.5).model_copy(update={"started": 0, "finished": 60})
    rng = np.random.default_rng(int(spec.key, 16))
    for row in result.rows:
        row.errors = int(rng.integers(300, 700))
    return result


def split_like_shell(command):
    """Return the working directory and the arguments that a real shell gives `dyssweep` in `command`."""
    script = f'dyssweep() {{ printf \'%s\\0\' "$PWD" "$@"; }}; {command}'
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    ("overrides", "out"),
    [
        (["seeds=[7]", "split.folds=4", "arms.varied={train: {steps: 5}}"], "it's $HOME"),
        (["seeds=[1, 4]", "split={folds: 3}"], None),
    ],
)
def test_printed_command_launches_the_recommended_design(tmp_path, monkeypatch, overrides, out):
    project_directory = tmp_path / "my project"
    write_corpus(project_directory / "corpus", recording_count=14)
    write_sweep(project_directory)
    monkeypatch.chdir(project_directory)
    with use_fast_io():
        pilot = dyssweep.plan("sweep.yaml", out=out, overrides=overrides, local=True)
        FakeExecutor(get_noisy_result).launch(pilot)
        monkeypatch.chdir(tmp_path)
        sweep_directory = project_directory / pilot.store.path
        data = ReportData(ResultSource.load(sweep_directory))
        command = render_summary(data, width=40).splitlines()[-1]
        working_directory, *arguments = split_like_shell(command)
        dry_run = invoke_cli(working_directory, *arguments, "--dry-run").stdout

    recommendation = recommend_design(sweep_directory)
    assert command.strip() == recommendation.command
    assert "--local" in arguments
    assert f"{len(pilot.manifest.trials)} done, {recommendation.new_trials} to run" in dry_run
    assert "A verdict needs" not in dry_run
    assert {row["recorded_prompts"] for row in data.advice} == {14}

    output = json.loads(invoke_cli(tmp_path, "significance", sweep_directory, "--format", "json").stdout)
    assert output["recommendation"]["command"] == recommendation.command
    page = dyssweep.write_report(sweep_directory).read_text()
    assert "--set" in page
    assert "my project" not in page
    with pytest.raises(AnalysisError, match="needs a sweep directory"):
        recommend_design(sweep_directory / "results.csv")


def test_sweep_of_an_earlier_version_gets_the_same_forecasts_and_retrains_every_trial():
    source = simulate_source(PILOT, 0, np.random.default_rng(0))
    old_manifest = source.manifest.model_copy(update={"coverage": {}, "launch": None})
    data = ReportData(replace(source, manifest=old_manifest, path="my runs"))
    recommendation, expected = get_recommendation(data), get_recommendation(ReportData(source))
    assert recommendation.detectable == expected.detectable
    assert recommendation.new_trials == expected.new_trials + len(source.manifest.trials)
    arguments = shlex.split(render_summary(data).splitlines()[-1])
    assert arguments[:6] == ["dyssweep", "launch", "SWEEP.yaml", "--out", "my runs", "--set"]


def test_cost_counts_only_missing_trials_at_the_measured_parallelism():
    source = simulate_source(PILOT, 0, np.random.default_rng(0))
    design = Design((0, 1, 2), cross_validate=True)
    # Two speakers and three arms each have 15 runs, of which 2 are stored. Each took a minute.
    assert get_design_space(source).count_new_trials(design) == 78
    assert get_design_space(source).estimate_seconds(design) == pytest.approx(78 * 60)

    # Two trials failed, and the others ran two at a time, with long gaps between the launches.
    keys = list(source.intervals)[2:]
    intervals = {key: (1000.0 * (index // 2), 1000.0 * (index // 2) + 60) for index, key in enumerate(keys)}
    space = get_design_space(replace(source, intervals=intervals))
    assert space.count_new_trials(design) == 80
    assert space.estimate_seconds(design) == pytest.approx(80 * 30)

    # Each trial only decoded an adapter that had taken four minutes to train.
    rescored_source = replace(source, reused_seconds=dict.fromkeys(source.intervals, 240))
    assert get_design_space(rescored_source).estimate_seconds(design) == pytest.approx(78 * 300)


@pytest.mark.parametrize("difference", [0.09, 0.095, 0.1])
def test_recommended_design_is_the_cheapest_that_is_sufficient(difference):
    data = analyze_pilot(CROSS_VALIDATED_PILOT, difference)
    assert "The cheapest design that detects" in " ".join(describe_advice(data))

    def detects_difference(seed_count):
        effects = [power.forecast_with_seeds(seed_count) for power in data.analysis.power.analyses]
        return max(effects) <= difference  # the higher median of each speaker's two arms is their maximum

    assert len(get_recommendation(data).seeds) == next(filter(detects_difference, range(2, 11)))


def test_unreachable_difference_needs_more_recordings_and_no_implausible_number():
    data = analyze_pilot(CROSS_VALIDATED_PILOT, difference=0.05)
    assert "needs more recordings for 0 and 1, even with 10 seeds" in " ".join(describe_advice(data))
    assert all(60 < count <= 1000 for count in get_recommendation(data).prompts_needed.values())

    data = analyze_pilot(CROSS_VALIDATED_PILOT, difference=0.001)
    assert get_recommendation(data).prompts_needed == {"0": None, "1": None}
    assert not re.search(r"\d,\d{3}", " ".join(describe_advice(data)))


def test_effect_of_over_100_points_is_not_printed_or_planned_from():
    data = analyze_pilot(replace(PILOT, prompt_count=3, prompt_lengths=(1,), loop_rate=0.5))
    text = " ".join(describe_advice(data))
    assert "is over 100 points" in text
    assert not re.search(r"\d{3}\.\d points", text)
    assert get_recommendation(data).overrides == ["seeds=[0,1,2]", "split.cross_validate=true"]


def test_more_recordings_are_not_demanded_before_seeds_have_repeated_a_prompt():
    data = analyze_pilot(difference=0.1)
    recommendation = get_recommendation(data)
    assert "unknown until two seeds have tested the same prompts" in " ".join(describe_advice(data))
    assert recommendation.prompts_needed == {}
    assert recommendation.overrides == ["seeds=[0,1,2]", "split.cross_validate=true"]


def test_single_run_is_told_what_gives_a_verdict():
    data = analyze_pilot(replace(PILOT, split="fixed", seed_count=1, prompt_count=40), difference=0.5)
    assert "A verdict needs at least 2 runs, such as two seeds, of 'arm1', 'baseline'" in " ".join(
        describe_advice(data)
    )
    assert get_recommendation(data).overrides == ["seeds=[0,1]"]


@pytest.mark.parametrize(
    ("design", "gain", "expected_text"),
    [
        (CROSS_VALIDATED_PILOT, 0.4, ""),
        (replace(PILOT, prompt_count=1), 0, "Only more recordings can give 0 and 1 a verdict"),
    ],
)
def test_no_launch_is_recommended_if_it_cannot_add_a_verdict(design, gain, expected_text):
    data = analyze_pilot(design, gain=gain)
    assert " ".join(describe_advice(data)).startswith(expected_text)
    assert get_recommendation(data).new_trials == 0
    assert "dyssweep launch" not in render_summary(data)


def test_test_set_of_one_prompt_is_extended_by_cross_validation():
    recommendation = get_recommendation(analyze_pilot(replace(PILOT, prompt_count=1, seed_count=1, fold_count=8)))
    assert recommendation.overrides == ["seeds=[0,1,2]", "split.cross_validate=true"]


@pytest.mark.slow
def test_forecast_effects_are_detected_with_about_80_percent_power():
    [power] = measure_forecast_power(CROSS_VALIDATED_PILOT, pilot_count=25, seed_counts=[3]).values()
    assert 0.7 < power < 0.93


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(None, ""), (5, ", about 1 minute"), (3 * 3600, ", about 3.0 hours"), (3 * 86400, ", about 3.0 days")],
)
def test_cost_is_formatted_in_a_readable_unit(seconds, expected):
    assert format_cost(2, seconds) == f"2 new trials{expected}"


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("trained_arms", [{}, {"trained": {}}])
def test_forecast_for_two_untrained_arms_depends_only_on_the_prompts(tmp_path, trained_arms):
    write_corpus(tmp_path / "corpus", recording_count=24)
    untrained = {"train": {"steps": 0}}
    arms = {"baseline": untrained, "wide": untrained | {"decode": {"beams": 2}}, **trained_arms}
    with use_fast_io():
        plan = dyssweep.plan(write_sweep(tmp_path, speakers=["ann"], seeds=[0, 1], arms=arms), out=tmp_path / "out")
        FakeExecutor(get_noisy_result).launch(plan)
    data = ReportData(ResultSource.load(tmp_path / "out"))
    space = data.advisor.forecaster.space
    assert space.count_new_trials(space.current) == 0

    [row] = [row for row in data.advice if row["arm"] == "wide"]
    effects = [forecast["detectable"] for forecast in row["forecasts"] if forecast["cross_validate"]]
    [current_effect] = data.analysis.comparisons().query("arm == 'wide'")["detectable"]
    assert effects == pytest.approx([effects[0]] * len(effects))
    # Three folds instead of two reduce the standard error by a factor of sqrt(2 / 3), and add degrees of freedom.
    assert 0.7 < effects[0] / current_effect < (2 / 3) ** 0.5
