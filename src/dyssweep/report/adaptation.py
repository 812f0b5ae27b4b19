"""The effect of adaptation: which arms are untrained, and each speaker's error rate before and after training."""

from dataclasses import dataclass

from dyssweep.analysis.stats.inference import BETTER, WORSE
from dyssweep.config.models import PLACEBO, ZERO_SHOT
from dyssweep.report.data import ReportData, ReportRow, get_subject_label
from dyssweep.report.recipes import list_untrained_counterparts

_OPPOSITE_VERDICTS = {BETTER: WORSE, WORSE: BETTER}


@dataclass(frozen=True)
class AdaptationEffect:
    """The comparison of a trained arm with its untrained counterpart. One of the two is the baseline.

    Attributes:
        untrained_arm: The arm that stands for "before".
        trained_arm: The arm that stands for "after". It is never selected by its test results.
        rows: Each subject's comparison, with `trained_arm` as its arm and `untrained_arm` as its baseline.
            `target_verdict` is the trained arm's verdict against the target.
    """

    untrained_arm: str
    trained_arm: str
    rows: list[ReportRow]


def list_untrained_arms(data: ReportData) -> list[str]:
    """Return the arms that were not trained.

    Without a manifest, they are those named like `ZERO_SHOT`, and those with no seed if another arm has one. The most
    likely counterpart of the baseline is then first.
    """
    if data.source.manifest:
        return [arm for arm, recipe in data.source.manifest.arms.items() if "train" not in recipe]
    arms = {str(row["arm"]) for row in data.rates}
    seeded_arms = {str(row["arm"]) for row in data.rates if row["seeds"]}
    # Sweeps that are compared with each other have arms named `zero-shot (NAME)`, and any other seedless arm among them
    # is an evaluated model.
    is_combined = any(arm.startswith(f"{ZERO_SHOT} (") for arm in arms)
    if is_combined or data.analysis is None or data.analysis.table.seed.is_blank:
        seeded_arms = arms
    untrained_arms = [arm for arm in arms if arm.startswith(ZERO_SHOT) or arm not in seeded_arms]
    own_arms = (ZERO_SHOT, f"{ZERO_SHOT} ({data.baseline})")
    return sorted(untrained_arms, key=lambda arm: (arm not in own_arms, not arm.startswith(ZERO_SHOT), arm))


def build_verdict_labels(data: ReportData) -> dict[tuple[str, str], str]:
    """Return the text that replaces a verdict in tables and charts, by arm and verdict.

    An untrained arm that is `worse` than a trained baseline is a gain from training, so the label names the baseline.
    """
    untrained_arms = list_untrained_arms(data)
    if data.baseline in untrained_arms:
        return {}
    return {
        (arm, verdict): f"{data.baseline} {opposite}"
        for arm in untrained_arms
        for verdict, opposite in _OPPOSITE_VERDICTS.items()
    }


def find_adaptation_effect(data: ReportData) -> AdaptationEffect | None:
    """Return the comparison of the baseline with its trained or untrained counterpart, or None if there is none."""
    for untrained_arm, trained_arm in _list_arm_pairs(data):
        compared_arm = untrained_arm if trained_arm == data.baseline else trained_arm
        rows = [row for row in data.comparisons if row["arm"] == compared_arm and row["delta"] is not None]
        if not rows:
            continue
        if compared_arm == untrained_arm:
            rows = [_reverse_comparison(row) for row in rows]
        verdicts = {get_subject_label(row): row["verdict"] for row in data.rates if row["arm"] == trained_arm}
        rows = [row | {"target_verdict": verdicts[get_subject_label(row)]} for row in rows]
        return AdaptationEffect(untrained_arm, trained_arm, rows)
    return None


def _list_arm_pairs(data: ReportData) -> list[tuple[str, str]]:
    """Return each untrained and trained arm that share a model and include the baseline, most relevant first."""
    manifest = data.source.manifest
    untrained_arms = list_untrained_arms(data)
    arms = manifest.arms if manifest else dict.fromkeys(str(row["arm"]) for row in data.rates)
    trained_arms = [data.baseline]
    if data.baseline in untrained_arms:
        trained_arms = [arm for arm in arms if arm not in (*untrained_arms, PLACEBO)]
        trained_arms.sort(key=lambda arm: arm != data.source.baseline)

    pairs = []
    for trained_arm in trained_arms:
        counterparts = list_untrained_counterparts(manifest, trained_arm) if manifest else untrained_arms
        if manifest and trained_arm == manifest.baseline:
            counterparts.append(ZERO_SHOT)  # a search over models matches no untrained arm
        pairs += [(arm, trained_arm) for arm in counterparts if data.baseline in (arm, trained_arm)]
    return pairs


def _reverse_comparison(row: ReportRow) -> ReportRow:
    """Return the speaker, estimates and verdict of the same test with the arm and the baseline exchanged."""
    return {
        **{column: row[column] for column in ("speaker", "part") if column in row},
        "wer": row["baseline_wer"],
        "baseline_wer": row["wer"],
        "loops": row["baseline_loops"],
        "baseline_loops": row["loops"],
        "delta": _negate(row["delta"]),
        "ci_low": _negate(row["ci_high"]),
        "ci_high": _negate(row["ci_low"]),
        "verdict": _OPPOSITE_VERDICTS.get(row["verdict"], row["verdict"]),
    }


def _negate(value: float | None) -> float | None:
    return None if value is None else 0 - value  # unary minus would give -0.0
