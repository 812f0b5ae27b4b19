"""The summary that opens the report and ends the terminal output."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import mean

from dyssweep.analysis.stats.equivalence import EQUIVALENT
from dyssweep.analysis.stats.inference import BETTER, INCONCLUSIVE, TARGET_MET, TARGET_MISSED, TOO_LITTLE_DATA, WORSE
from dyssweep.common.formatting import format_count
from dyssweep.config.models import PLACEBO, ZERO_SHOT
from dyssweep.config.parameters import format_assignments
from dyssweep.report.adaptation import (
    AdaptationEffect,
    build_verdict_labels,
    find_adaptation_effect,
    list_untrained_arms,
)
from dyssweep.report.curves import FORECAST, format_forecast_interval
from dyssweep.report.data import ReportData, ReportRow, append_part, get_arm_label, get_part, get_subject_label
from dyssweep.report.searches import format_study_speakers
from dyssweep.report.text.advice import describe_advice
from dyssweep.report.text.loops import describe_loops, describe_withheld_targets
from dyssweep.report.text.numbers import format_interval, format_list, format_minutes, format_points, format_quoted_list

_SIGNIFICANT_VERDICTS = (BETTER, WORSE)
_NON_SIGNIFICANT_VERDICTS = (INCONCLUSIVE, TOO_LITTLE_DATA)

# Limits on how many items the summary names. The rest are only counted.
_MAX_NAMED_ITEMS = 3
_MAX_NAMED_POOLED_EFFECTS = 2
_MAX_NAMED_WINNERS = 4
_MAX_NAMED_PARTS = 4


def build_summary(data: ReportData) -> list[str]:
    """Return the summary's paragraphs, starting with the effect of adaptation if there is one."""
    if not data.comparisons:
        return [" ".join(["There is nothing to compare yet.", *_describe_winners(data), *_describe_target(data)])]
    topics = [
        _describe_adaptation(data),
        _describe_verdicts(data, _select_treatment_rows(data, data.comparisons)),
        _describe_population_effects(data),
        describe_loops(data),
        _describe_limitations(data),
        _describe_placebo(data),
        _describe_winners(data),
        _describe_target(data),
        _describe_forecasts(data),
        describe_advice(data),
    ]
    paragraphs = [" ".join(sentences) for sentences in topics]
    return [paragraph for paragraph in paragraphs if paragraph]


def _describe_verdicts(data: ReportData, rows: Sequence[ReportRow]) -> Iterator[str]:
    if not rows:
        return
    untestable_rows = [row for row in rows if row["verdict"] == TOO_LITTLE_DATA]
    if len(untestable_rows) < len(rows) and not any(map(_is_significant, rows)):
        arm_kind = "other trained arm" if build_verdict_labels(data) else "arm"
        yield f"No {arm_kind} differs significantly from '{data.baseline}' for any speaker."
    for verdict in _SIGNIFICANT_VERDICTS:
        yield from _describe_arms_with_verdict(data, rows, verdict)
    yield from _describe_equivalent_arms(data, rows)

    undecided_count = sum(row["verdict"] == INCONCLUSIVE and row["equivalence"] != EQUIVALENT for row in rows)
    if undecided_count:
        comparisons = _format_proportion(undecided_count, len(rows), "comparison")
        verb = "is" if undecided_count == 1 else "are"
        yield f"{comparisons} {verb} inconclusive, with a difference larger than {data.margin_text} not ruled out."
    if untestable_rows:
        comparisons = _format_proportion(len(untestable_rows), len(rows), "comparison")
        verb = "has" if len(untestable_rows) == 1 else "have"
        scope = " between trained arms" if build_verdict_labels(data) else ""
        yield f"{comparisons}{scope} {verb} too little data for a verdict."


def _describe_equivalent_arms(data: ReportData, rows: Sequence[ReportRow]) -> Iterator[str]:
    """Name the arms that are equivalent to the baseline for the most subjects."""
    rows_by_arm = defaultdict(list)
    for row in rows:
        if row["equivalence"] == EQUIVALENT:
            rows_by_arm[row["arm"]].append(row)
    arms = sorted(rows_by_arm, key=lambda arm: len(rows_by_arm[arm]), reverse=True)
    for arm in arms[:_MAX_NAMED_ITEMS]:
        subjects = _format_subjects(data, rows_by_arm[arm], sum(row["arm"] == arm for row in rows))
        yield f"'{arm}' differs from '{data.baseline}' by no more than {data.margin_text} for {subjects}."
    if len(arms) > _MAX_NAMED_ITEMS:
        yield f"The same holds for {format_count(len(arms) - _MAX_NAMED_ITEMS, 'more arm')} and at least one speaker."


def _describe_arms_with_verdict(data: ReportData, rows: Sequence[ReportRow], verdict: str) -> Iterator[str]:
    """Name the arms that have `verdict` for the most subjects, each with its largest effects."""
    effects_by_arm = defaultdict(list)
    for row in _select_by_verdict(rows, verdict):
        effects_by_arm[row["arm"]].append(f"{get_subject_label(row)} ({_format_effect(row)})")
    arms = sorted(effects_by_arm, key=lambda arm: len(effects_by_arm[arm]), reverse=True)

    for arm in arms[:_MAX_NAMED_ITEMS]:
        effects = effects_by_arm[arm]
        subjects = format_list(effects[:_MAX_NAMED_ITEMS])
        if len(effects) > _MAX_NAMED_ITEMS:
            subjects = f"{format_count(len(effects), _get_subject_noun(data))}, with the largest effects for {subjects}"
        yield f"'{arm}' is significantly {verdict} than '{data.baseline}' for {subjects}."
    if len(arms) > _MAX_NAMED_ITEMS:
        yield f"{_format_other_arms(len(arms) - _MAX_NAMED_ITEMS, verdict)} for at least one speaker."


def _describe_adaptation(data: ReportData) -> Iterator[str]:
    effect = find_adaptation_effect(data)
    if effect is None:
        return
    rows = effect.rows
    improved_rows = [row for row in rows if row["delta"] < 0]
    if improved_rows:
        subjects = _format_subjects(data, improved_rows, len(rows))
        yield f"Adaptation lowered {data.metric} for {subjects}, {_format_significance_clause(improved_rows)}."
    else:
        yield f"Adaptation did not lower {data.metric} for any {_get_subject_noun(data)}."
    degraded_rows = [row for row in rows if row["verdict"] == WORSE]
    if degraded_rows:
        yield f"It significantly raised {data.metric} for {_format_subjects(data, degraded_rows, len(rows))}."
    yield from _describe_mean_rates(data, effect)


def _describe_mean_rates(data: ReportData, effect: AdaptationEffect) -> Iterator[str]:
    rows_by_part = defaultdict(list)
    for row in effect.rows:
        rows_by_part[get_part(row)].append(row)
    if len(rows_by_part) > _MAX_NAMED_PARTS:
        return
    untrained_label = ZERO_SHOT if effect.untrained_arm == ZERO_SHOT else f"with '{effect.untrained_arm}'"
    for part, rows in rows_by_part.items():
        before = format_points(mean(row["baseline_wer"] for row in rows))
        after = format_points(mean(row["wer"] for row in rows))
        metric = append_part(data.metric, part)
        yield f"Mean {metric} is {before}% {untrained_label} and {after}% with '{effect.trained_arm}'."
    yield f"The target is {100 * data.target:g}%."


def _describe_population_effects(data: ReportData) -> Iterator[str]:
    """Describe the effects pooled over all speakers, then the significant arm-by-group interactions."""
    rows = [row for row in _select_treatment_rows(data, data.pooled) if not row["group"]]
    for verdict in _SIGNIFICANT_VERDICTS:
        verdict_rows = _select_by_verdict(rows, verdict)
        for row in verdict_rows[:_MAX_NAMED_POOLED_EFFECTS]:
            interval = format_interval(row["ci_low"], row["ci_high"], "+")
            yield (
                f"Pooled over {row['speakers']} speakers, '{get_arm_label(row)}' is significantly {verdict}: "
                f"{_format_effect(row)} ({data.confidence_level} CI {interval})."
            )
        if len(verdict_rows) > _MAX_NAMED_POOLED_EFFECTS:
            yield f"{_format_other_arms(len(verdict_rows) - _MAX_NAMED_POOLED_EFFECTS, verdict)}."

    speaker_count = max((row["speakers"] for row in rows), default=0)
    if speaker_count > 1:
        if all(row["verdict"] == TOO_LITTLE_DATA for row in rows):
            requirement = "a second seed" if rows[0]["note"] else f"more than these {speaker_count} speakers"
            yield f"A pooled test needs {requirement}."
        elif not any(map(_is_significant, rows)):
            yield f"Pooled over {speaker_count} speakers, no difference is significant."
    equivalent_arms = [get_arm_label(row) for row in rows if row["equivalence"] == EQUIVALENT]
    if equivalent_arms:
        yield f"The mean difference is no larger than {data.margin_text} for {format_quoted_list(equivalent_arms)}."
    yield from _describe_interactions(data)


def _describe_interactions(data: ReportData) -> Iterator[str]:
    effects = {(get_arm_label(row), row["group"]): _format_effect(row) for row in data.pooled}
    rows = [row for row in _select_treatment_rows(data, data.interactions) if _is_significant(row)]
    for row in sorted(rows, key=itemgetter("p_value"))[:_MAX_NAMED_ITEMS]:
        arm = get_arm_label(row)
        group_effects = [f"{effects[arm, group]} for '{group}'" for group in (row["group"], row["other_group"])]
        yield f"The effect of '{arm}' differs significantly between groups: {format_list(group_effects)}."
    if len(rows) > _MAX_NAMED_ITEMS:
        yield f"The interaction table has {format_count(len(rows) - _MAX_NAMED_ITEMS, 'more significant difference')}."


def _describe_limitations(data: ReportData) -> Iterator[str]:
    if data.uses_percentile_bootstrap:
        yield "These verdicts use the percentile bootstrap, which has an inflated false positive rate."
    if data.options["cap"]:
        yield "Each recording's errors are capped at the length of its reference."
    if data.analysis and data.analysis.has_assumed_variance:
        yield "One seed cannot separate a recipe's effect from training noise, so its intervals assume large noise."
        if data.source.manifest is None:
            yield "To compare fixed systems instead of recipes, leave their seeds empty."


def _describe_placebo(data: ReportData) -> Iterator[str]:
    # The placebo is a null comparison only against the arm whose recipe it copies.
    copied_arm = data.source.manifest.baseline if data.source.manifest else "baseline"
    if data.baseline != copied_arm:
        return
    rows = [row for row in data.comparisons if row["arm"] == PLACEBO]
    false_positives = [get_subject_label(row) for row in rows if _is_significant(row)]
    if false_positives:
        yield f"The placebo is significant for {format_list(false_positives)}, so other verdicts may be spurious."
    elif any(row["verdict"] == INCONCLUSIVE for row in rows):
        yield "As expected, the placebo is not significant for any speaker."


def _describe_winners(data: ReportData) -> Iterator[str]:
    studies = [(history.record, history.winner) for history in data.source.searches if history.winner]
    for study, winner in studies[:_MAX_NAMED_WINNERS]:
        speakers = format_study_speakers(study.speakers)
        yield f"For {speakers}, the search '{study.arm}' selected {format_assignments(winner.values)}."
    if len(studies) > _MAX_NAMED_WINNERS:
        yield f"The search table has {format_count(len(studies) - _MAX_NAMED_WINNERS, 'more winner')}."


def _describe_target(data: ReportData) -> Iterator[str]:
    if not data.rates:
        return
    target = f"{100 * data.target:g}% {data.metric}"
    noun = _get_subject_noun(data)
    subject_count = len({get_subject_label(row) for row in data.rates})

    subject_counts_by_arm = Counter(row["arm"] for row in data.rates if row["verdict"] == TARGET_MET)
    if subject_counts_by_arm:
        clauses = [f"'{arm}' for {count}" for arm, count in subject_counts_by_arm.most_common()]
        clauses[0] += f" of {format_count(subject_count, noun)}"
        yield f"The target of {target} is met by {format_list(clauses)}."
    else:
        yield f"No arm is significantly below the target of {target} for any speaker."
    yield from describe_withheld_targets(data)

    arm_count = len({row["arm"] for row in data.rates})
    miss_counts = Counter(get_subject_label(row) for row in data.rates if row["verdict"] == TARGET_MISSED)
    all_missed_count = sum(1 for miss_count in miss_counts.values() if miss_count == arm_count)
    if all_missed_count:
        yield f"Every arm is significantly above it for {_format_proportion(all_missed_count, subject_count, noun)}."


def _describe_forecasts(data: ReportData) -> Iterator[str]:
    rows = [row for row in data.curves if row["outlook"] == FORECAST]
    for row in rows[:_MAX_NAMED_ITEMS]:
        minutes = f"about {format_minutes(row['more_minutes'])}" if row["more_minutes"] else "possibly no"
        yield (
            f"By extrapolation, {get_subject_label(row)} needs {minutes} more minutes of speech to reach the target "
            f"with '{row['curve']}' ({data.confidence_level} CI {format_forecast_interval(row)})."
        )
    if len(rows) > _MAX_NAMED_ITEMS:
        yield f"The learning curve table has {format_count(len(rows) - _MAX_NAMED_ITEMS, 'more forecast')}."

    outlook_counts = Counter(row["outlook"] for row in data.curves if row["outlook"] != FORECAST)
    if outlook_counts:
        curves = _format_proportion(outlook_counts.total(), len(data.curves), "learning curve")
        reasons = ", ".join(f"{count} '{outlook}'" for outlook, count in outlook_counts.most_common())
        yield f"There is no forecast for {curves}: {reasons}."


def _select_treatment_rows(data: ReportData, rows: Sequence[ReportRow]) -> list[ReportRow]:
    """Return `rows` without the placebo, and without the untrained arms unless the baseline is one."""
    untrained_arms = list_untrained_arms(data)
    excluded_arms = [PLACEBO] if data.baseline in untrained_arms else [PLACEBO, *untrained_arms]
    return [row for row in rows if row["arm"] not in excluded_arms]


def _is_significant(row: ReportRow) -> bool:
    """Return whether a comparison, pooled effect or interaction is significant after adjustment."""
    return row["verdict"] not in _NON_SIGNIFICANT_VERDICTS


def _select_by_verdict(rows: Sequence[ReportRow], verdict: str) -> list[ReportRow]:
    """Return the rows that have `verdict`, largest absolute effect first."""
    matches = [row for row in rows if row["verdict"] == verdict]
    return sorted(matches, key=lambda row: abs(row["delta"]), reverse=True)


def _get_subject_noun(data: ReportData) -> str:
    return "test set" if data.parts else "speaker"


def _format_subjects(data: ReportData, rows: Sequence[ReportRow], total_count: int) -> str:
    """Name the subjects of `rows` if they are few, and otherwise count them out of `total_count`."""
    if len(rows) <= _MAX_NAMED_ITEMS:
        return format_list([get_subject_label(row) for row in rows])
    return _format_proportion(len(rows), total_count, _get_subject_noun(data))


def _format_significance_clause(rows: Sequence[ReportRow]) -> str:
    """Return a clause that states how many of the differences in `rows` are significant."""
    significant_count = sum(map(_is_significant, rows))
    if all(row["verdict"] == TOO_LITTLE_DATA for row in rows):
        return "but there is too little data for a verdict"
    if significant_count == 0:
        clauses = {1: "but the difference is not significant", 2: "but neither difference is significant"}
        return clauses.get(len(rows), "but none of these differences is significant")
    if significant_count == len(rows):
        clauses = {1: "and the difference is significant", 2: "and both differences are significant"}
        return clauses.get(len(rows), "and all of these differences are significant")
    verb = "is" if significant_count == 1 else "are"
    return f"and {significant_count:,} of these differences {verb} significant"


def _format_other_arms(count: int, verdict: str) -> str:
    verb = "is" if count == 1 else "are"
    return f"{format_count(count, 'more arm')} {verb} significantly {verdict}"


def _format_effect(row: ReportRow) -> str:
    return f"{format_points(row['delta'], '+')} points"


def _format_proportion(count: int, total_count: int, noun: str) -> str:
    return f"{count:,} of {format_count(total_count, noun)}"
