"""A paragraph for the methods section of a paper, generated from the sweep and the analysis options."""

from collections.abc import Iterator
from importlib.metadata import version

from dyssweep.analysis.scoring import UNITS_BY_METRIC
from dyssweep.analysis.stats.bootstrap import PERCENTILE_RESAMPLE_COUNT, STUDENTIZED_RESAMPLE_COUNT
from dyssweep.analysis.stats.equivalence import EQUIVALENT
from dyssweep.analysis.stats.inference import TOO_LITTLE_DATA
from dyssweep.common.formatting import format_count
from dyssweep.corpus.types import SEEN
from dyssweep.report.data import ReportData
from dyssweep.report.text.numbers import format_count_range
from dyssweep.report.text.training_methods import describe_training


def build_methods_paragraph(data: ReportData) -> str:
    """Describe the training (if the results are a sweep's), the scoring and the statistical analysis."""
    sentences: list[str] = []
    if data.source.manifest:
        sentences.extend(describe_training(data.source.manifest, data.source.searches, data.baseline))
    sentences.extend(_describe_scoring(data))
    sentences.extend(_describe_comparisons(data))
    sentences.extend(_describe_inference(data))
    sentences.append(f"The analysis used dyssweep {version('dyssweep')}.")
    return " ".join(sentences)


def _describe_scoring(data: ReportData) -> Iterator[str]:
    if data.has_two_references:
        yield (
            "As in the SAP challenge, a recording that had references with and without disfluencies was scored "
            "against the one that gave the lower error rate."
        )
    yield from _describe_normalization(data)
    unit = UNITS_BY_METRIC[data.metric.lower()]
    name, units = unit, f"{unit}s"
    if data.metric == "MER":
        name, units = "mixed", f"{units}, which are words and the characters of unspaced scripts"
    cap = ", with each recording's errors capped at the length of its reference" if data.options["cap"] else ""
    yield f"The {name} error rate ({data.metric}) is total errors divided by total reference {units}{cap}."


def _describe_normalization(data: ReportData) -> Iterator[str]:
    """Describe text normalisation, unless the results were scored by another tool, whose normaliser is unknown."""
    manifest = data.source.manifest
    if not data.options["normalize"]:
        yield "Texts were scored without normalisation."
    elif _uses_whisper_normalizer(data):
        yield "Texts were normalised with Whisper's normaliser before scoring."
    elif manifest or (data.analysis and not data.analysis.table.has_precomputed_counts):
        yield "Texts were case-folded and stripped of punctuation and markup. A numeral matched any of its readings."


def _uses_whisper_normalizer(data: ReportData) -> bool:
    manifest = data.source.manifest
    if manifest is None or manifest.settings["scoring"]["normalizer"] != "whisper":
        return False
    # SAP scoring rescores the marked-up transcripts with the default normaliser.
    is_rescored = data.options["sap"] and (data.source.results["sap_transcript"] != "").any()
    return not is_rescored


def _describe_comparisons(data: ReportData) -> Iterator[str]:
    rows = [row for row in data.comparisons if row["prompts"]]
    if rows:
        speakers = format_count(len({row["speaker"] for row in rows}), "speaker")
        prompts = format_count_range([row["prompts"] for row in rows], "test prompt")
        seed_counts = [row[column] for row in rows for column in ("seeds", "baseline_seeds")]
        seeds = format_count_range(seed_counts, "seed")
        factors = _list_stratification_factors(data)
        stratification = f", separately by {' and by '.join(factors)}," if factors else ""
        yield f"For {speakers}, each arm was compared with '{data.baseline}'{stratification} on {prompts} and {seeds}."
    if data.source.unfinished_count:
        yield "Some runs had no result."
    if data.analysis and data.analysis.has_unpaired_runs:
        yield "Arms with different runs were compared on all of them, paired by prompt and by their common runs."


def _list_stratification_factors(data: ReportData) -> list[str]:
    """Return a description of each factor by which the test sets were partitioned."""
    factors = []
    column = data.options["apart"]
    if column is not None and column not in ("none", SEEN):
        factors.append(column)
    # A part is named `seen` or `unseen`, followed by its value of `column` if there is one.
    if any(part.partition(" ")[0] == SEEN for part in data.parts):
        factors.append("whether the prompt occurred in training")
    return factors


def _describe_inference(data: ReportData) -> Iterator[str]:
    yield from _describe_intervals(data)
    yield (
        "P-values are two-sided, and were adjusted by Holm's method over "
        f"{format_count(len(data.comparisons), 'comparison')} at a family-wise level of {data.options['alpha']:g}."
    )
    if any(row["equivalence"] == EQUIVALENT for row in (*data.comparisons, *data.pooled)):
        yield f"Equivalence within {data.margin_text} was tested by two one-sided tests, with the same adjustment."
    if any(row["speakers"] > 1 for row in data.pooled):
        has_interaction_tests = any(row["verdict"] != TOO_LITTLE_DATA for row in data.interactions)
        interactions = ", and groups were compared by Welch's test" if has_interaction_tests else ""
        yield f"Pooled effects are unweighted means over speakers, with Student's t intervals{interactions}."
    if any(curve.fit for curve in data.learning_curves):
        yield (
            "Learning curves were extrapolated by a power law with an asymptote or an offset. Their confidence bands "
            "come from a paired bootstrap over prompts, with between-run variance and lack-of-fit variance added."
        )


def _describe_intervals(data: ReportData) -> Iterator[str]:
    if data.uses_percentile_bootstrap:
        yield (
            f"The {data.confidence_level} confidence intervals come from a paired percentile bootstrap "
            f"({PERCENTILE_RESAMPLE_COUNT:,} resamples) that treats every scored recording as independent."
        )
        return
    yield (
        f"The {data.confidence_level} confidence intervals come from a paired, studentised bootstrap over prompts "
        f"({STUDENTIZED_RESAMPLE_COUNT:,} resamples). Between-run variance was estimated by the method of moments, "
        "partially pooled over arms and speakers, and added with Satterthwaite's degrees of freedom."
    )
    if data.analysis and data.analysis.has_assumed_variance:
        yield "For arms with one seed, the between-seed variance could not be estimated, and a value was assumed."
