"""Controls that test whether a classifier responds to recording conditions or gain, rather than to the speech."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, rankdata

from dyssweep.analysis.stats.inference import apply_holm_adjustment
from dyssweep.severity.config import (
    GAIN_CHANGE_DB,
    HIGH,
    LOUDER,
    LOW,
    QUIETER,
    SILENCE,
    SILENCE_CONTROL_METHOD,
    SPEECH,
    STAND_IN,
)
from dyssweep.severity.evaluation.metrics import ALPHA, MethodResults, ScoredTrial
from dyssweep.severity.evaluation.trials import EvaluationTrialResult, SpeakerResult

# The values of the `verdict` column, which are part of the documented output.
CONFOUNDED = "learnt the room"
POSSIBLY_CONFOUNDED = "suspect"
NO_EVIDENCE = "no sign"
NO_SILENCE = "no silence"
GAIN_SENSITIVE = "follows the gain"
GAIN_INVARIANT = "holds"

_AUC_THRESHOLD = 0.75
_MAX_CHANGED_FRACTION = 0.02


class _RankTest(NamedTuple):
    auc: float
    p_value: float


def build_silence_table(scored_trials: Sequence[ScoredTrial]) -> pd.DataFrame:
    """Test whether each method ranks high-severity test speakers above low ones from their background alone.

    Pure silence is far from a classifier's training distribution, so a confounded classifier may respond to it at
    random. The same silence mixed with a stand-in sentence is not, and either condition is sufficient evidence. A
    reversed ranking also shows that the classifier responds to a property of the background that correlates with class.
    """
    results_by_method = defaultdict(list)
    for trial, result in scored_trials:
        results_by_method[trial.learner.method].append(result)
    table = pd.DataFrame([_build_silence_row(method, results) for method, results in results_by_method.items()])
    table["p_adjusted"] = apply_holm_adjustment(table["p_value"].fillna(1).to_numpy(float))

    aucs = table[["auc", "stand_in_auc"]]
    has_high_auc = aucs.max(axis=1) >= _AUC_THRESHOLD
    has_reversed_auc = (aucs.min(axis=1) <= 1 - _AUC_THRESHOLD) & (table["method"] != SILENCE_CONTROL_METHOD)
    is_confounded = (table["p_adjusted"] < ALPHA) & has_high_auc
    is_possibly_confounded = (table["p_value"] < ALPHA) | has_high_auc | has_reversed_auc
    table["verdict"] = np.select(
        [table["auc"].isna(), is_confounded, is_possibly_confounded],
        [NO_SILENCE, CONFOUNDED, POSSIBLY_CONFOUNDED],
        default=NO_EVIDENCE,
    )
    return table


def build_gain_table(groups: Sequence[MethodResults]) -> pd.DataFrame:
    """Return each group's accuracy at three gains, and the fraction of its predictions that differ between them."""
    rows = []
    for group in groups:
        changed_fraction = group.map_results(_depends_on_gain).mean()
        rows.append(
            {
                "method": group.method,
                "labels": group.labels,
                "accuracy": group.compute_accuracy(SPEECH).value,
                LOUDER: group.compute_accuracy(LOUDER).value,
                QUIETER: group.compute_accuracy(QUIETER).value,
                "changed": changed_fraction,
                "verdict": GAIN_SENSITIVE if changed_fraction > _MAX_CHANGED_FRACTION else GAIN_INVARIANT,
            }
        )
    return pd.DataFrame(rows)


def summarize_silence_table(table: pd.DataFrame) -> list[str]:
    """Return sentences that state the conclusions of a table from `build_silence_table`."""
    sentences = []
    for row in table[table["verdict"].isin([CONFOUNDED, POSSIBLY_CONFOUNDED])].itertuples():
        sentences.append(_describe_confound(row.method, row.verdict, row.auc, row.stand_in_auc))
    if (table["verdict"] == NO_SILENCE).any():
        sentences.append(
            "Too few recordings contain 150 ms of silence for the silence control, so confounding by recording "
            "conditions is not ruled out."
        )
    elif (table["verdict"] == NO_EVIDENCE).all():
        sentences.append(
            "The silence control shows no evidence of confounding by recording conditions, "
            f"on {table['speakers'].min()} speakers."
        )
    return sentences


def summarize_gain_table(table: pd.DataFrame) -> list[str]:
    """Return a sentence for each method in a table from `build_gain_table`."""
    sentences = []
    for method, changed_fraction in table.groupby("method", sort=False)["changed"].max().items():
        if changed_fraction > _MAX_CHANGED_FRACTION:
            sentences.append(
                f"'{method}' is sensitive to recording gain: a change of {GAIN_CHANGE_DB} dB alters up to "
                f"{changed_fraction:.0%} of its predictions."
            )
        else:
            sentences.append(f"'{method}' is robust to a gain change of {GAIN_CHANGE_DB} dB.")
    return sentences


def _build_silence_row(method: str, results: Sequence[EvaluationTrialResult]) -> dict[str, object]:
    tested_speakers = set()
    is_correct = []
    for result in results:
        for speaker, speaker_result in result.speakers.items():
            if SILENCE in speaker_result.logits:
                tested_speakers.add(speaker)
                is_correct.append(speaker_result.is_correct(SILENCE))
    silence_test = _run_rank_test(results, SILENCE)
    stand_in_test = _run_rank_test(results, STAND_IN)
    if method == SILENCE_CONTROL_METHOD:
        p_value = silence_test.p_value
    else:  # Bonferroni correction for the two conditions
        p_value = np.minimum(2 * np.minimum(silence_test.p_value, stand_in_test.p_value), 1)
    return {
        "method": method,
        "speakers": len(tested_speakers),
        "accuracy": np.mean(is_correct) if is_correct else np.nan,
        "auc": silence_test.auc,
        "stand_in_auc": stand_in_test.auc,
        "p_value": p_value,
    }


def _run_rank_test(results: Sequence[EvaluationTrialResult], condition: str) -> _RankTest:
    """Run a one-sided Mann-Whitney U test on each speaker's mean normalised rank within a trial.

    Both values are NaN if a class has no speaker with a logit under `condition`.
    """
    ranks_by_class: dict[str, dict[str, list[float]]] = {LOW: defaultdict(list), HIGH: defaultdict(list)}
    for result in results:
        speakers = {name: speaker for name, speaker in result.speakers.items() if condition in speaker.logits}
        ranks = rankdata([speaker.logits[condition] for speaker in speakers.values()])
        for (name, speaker), rank in zip(speakers.items(), ranks, strict=True):
            ranks_by_class[speaker.severity][name].append(rank / (len(speakers) + 1))
    # Rounding keeps ties that floating-point error would break.
    low_ranks = [np.mean(speaker_ranks).round(9) for speaker_ranks in ranks_by_class[LOW].values()]
    high_ranks = [np.mean(speaker_ranks).round(9) for speaker_ranks in ranks_by_class[HIGH].values()]
    if not (low_ranks and high_ranks):
        return _RankTest(np.nan, np.nan)
    test = mannwhitneyu(high_ranks, low_ranks, alternative="greater")
    return _RankTest(auc=test.statistic / len(low_ranks) / len(high_ranks), p_value=test.pvalue)


def _depends_on_gain(result: SpeakerResult) -> bool:
    return len({result.is_predicted_high(condition) for condition in (SPEECH, LOUDER, QUIETER)}) > 1


def _describe_confound(method: str, verdict: str, auc: float, stand_in_auc: float) -> str:
    if method == SILENCE_CONTROL_METHOD:
        evidence = f"a classifier trained on silence alone has an AUC of {auc:.0%} (chance is 50%)"
        if verdict == CONFOUNDED:
            return f"Recording conditions predict the class in this corpus: {evidence}. Any score may be confounded."
        return f"Recording conditions may predict the class in this corpus: {evidence}."
    evidence = f"its AUC is {auc:.0%} on silence alone, and {stand_in_auc:.0%} with a stand-in sentence (chance is 50%)"
    if verdict == CONFOUNDED:
        return f"'{method}' is confounded by recording conditions: {evidence}. Do not trust its scores."
    return f"'{method}' may be confounded by recording conditions: {evidence}."
