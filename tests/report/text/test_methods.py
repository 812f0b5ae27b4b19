"""The generated methods paragraph."""

import pandas as pd
from support.fake_results import RECIPE, write_fake_sweep
from support.report_sweeps import SEARCH_ARM, WARM_START_OVERRIDES, write_search_sweep
from support.result_tables import build_transcript_table

from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.report.text.methods import build_methods_paragraph


def build_methods(source, baseline=None, **options):
    return build_methods_paragraph(ReportData(source, baseline, **options))


def override_adapter(**settings):
    return {"adapter": RECIPE["adapter"] | settings}


def test_methods_reflect_the_sweep_and_the_analysis_options(tmp_path):
    write_fake_sweep(tmp_path, {"baseline": (0.3, {}), "other": (0.2, {})}, seed_count=1)
    source = ResultSource.load(tmp_path)

    methods = build_methods(source)
    for phrase in (RECIPE["model"], "rank 16", "synthetic", "case-folded", "studentised", "one seed", "2 comparisons"):
        assert phrase in methods

    methods = build_methods(source, method="percentile", metric="cer", cap=True)
    assert "studentised" not in methods
    assert "(CER)" in methods
    assert "capped" in methods

    assert "The arm 'other' used" in build_methods(source, "other")
    assert "scored without normalisation" in build_methods(source, normalize=False)


def test_welch_test_is_omitted_if_no_groups_are_compared():
    assert "Welch" not in build_methods(ResultSource(build_transcript_table(speaker_count=2)))


def test_unequal_runs_are_mentioned_but_untested_utterances_are_not():
    results = build_transcript_table(speaker_count=1, error_rates={"baseline": 0.3, "new": 0.2})
    trained_rows = results[results.arm == "new"]
    without_one_run = results.drop(trained_rows.index[trained_rows.seed == 2])
    assert "different runs" in build_methods(ResultSource(without_one_run))

    seedless_baseline = results.query("arm == 'baseline' and seed == 0").assign(seed=None)
    data = ReportData(ResultSource(pd.concat([seedless_baseline, trained_rows[trained_rows.utterance < "S000-008"]])))
    assert data.comparisons[0]["note"] == "12 utterances that no run tested excluded"
    assert "different runs" not in build_methods_paragraph(data)


def test_methods_describe_each_training_variant(tmp_path):
    arms = {
        "baseline": (0.3, {}),
        "dora": (0.3, override_adapter(method="dora", part="decoder")),
        "full": (0.3, override_adapter(method="full")),
        "ctc": (0.3, {"model": "w2v"}),
        "few": (0.4, {"enrolment": 4}),
        "warm": (0.2, WARM_START_OVERRIDES),
    }
    source = ResultSource.load(write_fake_sweep(tmp_path, arms, families={"w2v": "ctc"}).path)

    methods = build_methods(source)
    assert "'dora' used a DoRA adapter in the decoder only." in methods
    assert "'full' used updates to all encoder weights." in methods
    assert "Other arms used w2v (a CTC model)." in methods
    assert "Training for 'baseline', 'dora', 'few' and 'warm' used a compact" in methods
    assert "For 'few', each speaker's training set was limited to nested subsets of at most 4" in methods
    assert "For 'warm', training was warm-started" in methods
    assert "The arm 'full' used 200 AdamW steps" in build_methods(source, "full")

    source.manifest.arms["dora"]["enrolment"] = "all"
    assert "For 'dora', all of each speaker's training recordings were used." in build_methods(source)


def test_methods_describe_a_search_and_its_ranges(tmp_path):
    methods = build_methods(ResultSource.load(write_search_sweep(tmp_path).path), SEARCH_ARM)
    assert "at a peak learning rate of 0.001" in methods
    assert "for each speaker from 9 candidates" in methods
    assert "train.learning_rate in loguniform(0.0001, 0.003)" in methods
    assert "1 candidate stopped early" in methods
    assert "warm-started" not in methods  # the arm has a range for `warm_start`, but the winner has no warm start


def test_methods_omit_hyperparameters_that_differ_between_winners(tmp_path):
    store = write_search_sweep(tmp_path)
    manifest = store.load_manifest()
    bob_study, ann_study = manifest.searches
    bob_study.choice = ann_study.choice.model_copy(deep=True)
    bob_study.choice.recipe["train"]["learning_rate"] = 0.002
    store.save_manifest(manifest)
    assert "200 AdamW steps with batch size 8. " in build_methods(ResultSource.load(store.path), SEARCH_ARM)

    for study in manifest.searches:
        study.choice.recipe["adapter"]["strength"] = 0.75
    store.save_manifest(manifest)
    expected = "batch size 8, after which the adapter's update was scaled by 0.75. "
    assert expected in build_methods(ResultSource.load(store.path), SEARCH_ARM)
