"""`analyze_errors`: counts, intervals, and the detection of patterns."""

import random
import runpy
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest
from support.phoneme_tables import CORRECT_WORDS, PAIRS, build_table

from dyssweep.errors import AnalysisError, ConfigError
from dyssweep.report.data import ReportData
from dyssweep.report.error_analysis import analyze_errors
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.phonemes import build_error_tables

ESTIMATE_COLUMNS = ["rate", "ci_low", "ci_high", "prompts", "p_value"]


def get_initial_h_deletions(table):
    counts = analyze_errors(table).counts
    [row] = counts.query("error == 'deletion' and symbol == 'HH' and position == 'initial'").to_dict("records")
    return row


def list_patterns(analysis):
    return list(analysis.patterns[["error", "symbol", "replacement"]].itertuples(index=False, name=None))


def test_planted_deletion_is_found_with_an_exact_binomial_interval():
    row = get_initial_h_deletions(build_table())
    assert (row["count"], row["total"], row["is_pattern"]) == (10, 12, True)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(binomtest(10, 12).proportion_ci())
    assert row["expected_rate"] == pytest.approx(0.5 / 14)  # none of the 13 other initial consonants
    assert row["p_value"] == pytest.approx(binomtest(10, 12, 0.5 / 14 + 0.01, alternative="greater").pvalue)
    assert list_patterns(analyze_errors(build_table())) == [("deletion", "HH", "")]


def test_final_consonant_deletion_is_found_although_no_consonant_stands_out():
    references = "boat beak bead bees beef team seat need page rose tooth time line road mice soup"
    hypotheses = "beau bee bee bee bee tea sea knee pay row too tie lie row my sue"
    patterns = analyze_errors(build_table(zip(references.split(), hypotheses.split(), strict=True))).patterns
    assert patterns[["error", "symbol", "position"]].values.tolist() == [["deletion", "consonant", "final"]]


def test_substitution_in_a_minority_of_sentences_is_found():
    changes = [("cat", "tat"), ("cake", "take"), ("keys", "tease"), ("cold", "told"), ("can", "tan"), ("call", "tall")]
    changes += [("cup", "cup")] * 20
    pairs = [
        [f"{CORRECT_WORDS[index % 13]} {CORRECT_WORDS[index // 13]} sam did run by {word}" for word in change]
        for index, change in enumerate(changes)
    ]
    assert list_patterns(analyze_errors(build_table(pairs))) == [("substitution", "K", "T")]


def test_seeds_and_repeats_add_no_evidence():
    expected = get_initial_h_deletions(build_table())
    seeds = pd.concat([build_table().assign(seed=seed) for seed in range(5)])
    for table in (seeds, build_table(PAIRS * 5)):
        row = get_initial_h_deletions(table)
        assert row["count"] == 50
        assert [row[name] for name in ESTIMATE_COLUMNS] == pytest.approx([expected[name] for name in ESTIMATE_COLUMNS])


def test_one_failing_word_is_not_a_pattern():
    pairs = [(f"{word} hair", f"{word} air") for word in CORRECT_WORDS]
    assert get_initial_h_deletions(build_table(pairs))["rate"] == 1
    assert analyze_errors(build_table(pairs)).patterns.empty


def test_random_errors_give_no_pattern():
    simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks/error_patterns.py")
    rng = random.Random(1)
    for name, corrupt in simulation["create_scenarios"](rng).items():
        for prompt_count in (60, 300):
            unit = "character" if "letters" in name else "phoneme"
            assert simulation["find_patterns"](corrupt, rng, prompt_count, unit).empty, name


def test_word_outcomes_exclude_loops_and_separate_words_from_sentences():
    pairs = [
        ("knight", "night"),
        ("hair", "air"),
        ("cat", "cat " * 40),
        ("a big dog", "big dog"),
        ("my zzxq", "my cat"),
    ]
    words = analyze_errors(build_table(pairs)).words.set_index("part").drop(columns=["speaker", "arm"])
    assert {part: row[row > 0].to_dict() for part, row in words.iterrows()} == {
        "sentences": {"prompts": 2, "words": 5, "correct": 3, "deleted": 1, "unknown": 1},
        "words": {"prompts": 2, "words": 2, "homophones": 1, "near_misses": 1, "loops": 1},
    }
    assert analyze_errors(build_table(pairs), apart="none").words["words"].tolist() == [7]


@pytest.mark.parametrize("pairs", [[("cat", "cat " * 40)], [("", "you")], [("cat", "")], [("zzxq", "cat")]])
def test_results_without_any_near_miss_have_no_pattern(pairs):
    analysis = analyze_errors(build_table(pairs), language="en")
    assert analysis.patterns.empty
    assert analysis.counts["count"].sum() == 0


@pytest.mark.parametrize("language", ["de", None])
def test_other_languages_count_characters(language):
    words = "küche kälte können kürzlich käfig körper kühlung kräuter müde öffnen später grüßen fröhlich bäume"
    analysis = analyze_errors(
        build_table([(word, word.replace("k", "t")) for word in words.split()]), language=language
    )
    assert analysis.unit == "character"
    assert list_patterns(analysis) == [("substitution", "k", "t")]
    assert bool(analysis.caveats) == (language is None)


def test_selection_does_not_change_a_result():
    table = pd.concat([build_table(), build_table(PAIRS[8:], speaker="bob"), build_table(PAIRS[9:], arm="new")])
    selected = analyze_errors(table, speakers="ANN", arms=["baseline"])
    pd.testing.assert_frame_equal(selected.counts, analyze_errors(build_table()).counts)
    with pytest.raises(ConfigError, match=r"no speaker 'anne'\. Did you mean 'ann'"):
        analyze_errors(table, speakers="anne")
    with pytest.raises(ConfigError, match="no results in the selected arms"):
        analyze_errors(table, speakers="bob", arms="new")
    with pytest.raises(ConfigError, match="no pronouncing dictionary for the language 'de'"):
        analyze_errors(table, language="de", unit="phoneme")


def test_report_tables_need_texts():
    patterns, _ = build_error_tables(ReportData(ResultSource(build_table())))
    assert patterns.rows[0][3:5] == ["10/12", "83.3"]
    assert patterns.rows[0][2].endswith("/h/ deleted")

    counts_only = build_table().drop(columns=["reference", "hypothesis"]).assign(errors=0, words=1)
    assert build_error_tables(ReportData(ResultSource(counts_only))) == []
    with pytest.raises(AnalysisError, match="needs the columns 'reference' and 'hypothesis'"):
        analyze_errors(counts_only)
