"""Tests of the upper bound that allows for unobserved decoder loops, and of the verdict `met` that rests on it."""

import numpy as np
import pytest
from scipy import stats
from support.loop_simulation import LoopDesign, measure_met_rate
from support.result_tables import build_count_table

from dyssweep.analysis.loops.bound import RateBound
from dyssweep.analysis.significance import Analysis
from dyssweep.errors import AnalysisError


def build_table(prompt_count, **columns):
    """Build a table of ten-word prompts at 2% WER, on which two seeds agree."""
    errors = np.tile(np.arange(prompt_count) % 5 == 0, (2, 1)).astype(int)
    return build_count_table(baseline=errors).assign(**columns)


def compute_rate_row(table, **options):
    return Analysis(table, **options).rates().iloc[0]


@pytest.mark.parametrize("loop_count", [0, 1, 5, 40])
def test_bound_on_equal_loops_is_clopper_and_pearsons(loop_count):
    errors = 300.0 * (np.arange(1000) < loop_count)
    bound = RateBound(errors, np.full(1000, 6.0), loop_errors=300, loop_words=6, run_variance=0, alpha=0.05)
    expected = 50 * stats.beta.ppf(0.95, loop_count + 1, 1000 - loop_count)
    assert bound.compute_upper_limit() == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("loop_errors", [12, 60, 444])
def test_bound_matches_a_bayesian_bootstrap_with_one_looped_prompt(loop_errors):
    rng = np.random.default_rng(loop_errors)
    words = rng.integers(3, 13, 80).astype(float)
    errors = rng.binomial(words.astype(int), 0.08).astype(float)
    weights = rng.dirichlet(np.ones(81), 20_000)
    expected = np.quantile(weights @ np.append(errors, loop_errors) / (weights @ np.append(words, 12)), 0.95)
    assert RateBound(errors, words, loop_errors, 12, 0, 0.05).compute_upper_limit() == pytest.approx(expected, rel=0.03)


def test_met_is_withheld_until_the_advised_test_set_or_the_cap():
    row = compute_rate_row(build_table(100))
    assert (row.verdict, row.ci_high < 0.1) == ("undecided", True)
    # By the rule of three, 3% of prompts could have 448 errors on 10 words.
    assert row.upper_bound == pytest.approx(0.02 + (1 - 0.05 ** (1 / 100)) * 44.8, rel=0.01)
    assert row.loop_note.endswith(f"needs about {row.prompts_needed:,} prompts, or `cap`")
    assert compute_rate_row(build_table(100), cap=True).verdict == "met"
    verdicts = [compute_rate_row(build_table(row.prompts_needed + change)).verdict for change in (-10, 10)]
    assert verdicts == ["undecided", "met"]


@pytest.mark.parametrize(
    ("token_limit", "loop_errors", "verdict"),
    [(0, 10, "met"), (40, 40, "met"), (90, 90, "undecided"), ("", 448, "undecided")],
)
def test_token_limit_bounds_the_cost_of_a_loop(token_limit, loop_errors, verdict):
    row = compute_rate_row(build_table(200, token_limit=token_limit))
    assert row.upper_bound == pytest.approx(0.02 + 3 / 200 * loop_errors / 10, rel=0.04)
    assert row.verdict == verdict


def test_invalid_token_limit_is_rejected():
    with pytest.raises(AnalysisError, match="'token_limit' must be"):
        compute_rate_row(build_table(10, token_limit="many"))


def test_loop_longer_than_whispers_limit_raises_every_speakers_bound():
    table = build_table(200)
    table = table.merge(table[["speaker"]][:2].assign(name=["A", "B"])).drop(columns="speaker")
    table = table.rename(columns={"name": "speaker"})
    table.loc[table.index[table.speaker == "B"][0], "errors"] = 2000
    assert compute_rate_row(table).upper_bound == pytest.approx(3 / 200 * 200, rel=0.02)


@pytest.mark.parametrize(
    "design",
    [
        LoopDesign("uncapped", 60, 0.03, seed_count=2),
        LoopDesign("token limit", 100, 0.02, loop_tokens=44, seed_count=2),
        LoopDesign("SAP", 50, 0.05, seed_count=2),
        LoopDesign("characters", 60, 0.03, seed_count=2),
    ],
    ids=lambda design: design.scoring,
)
def test_rare_loops_seldom_make_met_false(design):
    rates = measure_met_rate(design.with_true_rate(0.101), 40, seed=0)
    assert rates["met"] <= 0.05
    assert rates["no loop"] > 0.05
