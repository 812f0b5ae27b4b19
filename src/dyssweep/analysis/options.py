"""Options of an analysis, with their defaults and validation. Imports no numerical library, so `--help` stays fast."""

from math import log2
from typing import Literal, TypedDict, get_args

from dyssweep.common.formatting import suggest_choice
from dyssweep.common.languages import resolve_language
from dyssweep.errors import ConfigError

Metric = Literal["wer", "cer"]
IntervalMethod = Literal["studentised", "percentile"]

TABLE_NAMES = ("comparisons", "rates", "pooled", "interactions", "advice", "searches", "curves")
LANGUAGE_ATTRIBUTE = "language"
"""The key in `DataFrame.attrs` of the language in which a sweep's results were scored."""
DEFAULT_TARGET_RATE = 0.10
DEFAULT_DIFFERENCE = 0.05
"""The smallest difference in error rate that matters: the equivalence margin, and what a power analysis plans for."""
MIN_RUN_COUNT = 2
"""The fewest runs of a trained arm from which its between-run variance can be estimated."""


class AnalysisOptions(TypedDict, total=False):
    """Keyword options of `significance`, `pooled` and `Analysis`.

    Attributes:
        alpha: One minus each interval's confidence level, and the family-wise error rate of a table's verdicts.
        metric: `wer` counts words, and the characters of unspaced scripts such as Han. `cer` counts only characters.
        method: `studentised` accounts for prompt clusters and between-run variance. `percentile` is the percentile
            bootstrap over rows, which is anti-conservative on such data.
        cap: Limit each utterance's error count to the length of its reference.
        sap: Score as the SAP challenge does: capped, against the better of two references.
        normalize: If false, score `reference` and `hypothesis` exactly as written.
        apart: A column whose values are analysed separately, or `kind` to separate single words from sentences.
            Seen and unseen prompts are always analysed separately, unless this is `none`.
        language: The language tag that selects the rules for casing and numerals, such as `de` or `de-CH`. Default: a
            sweep's own language; Chinese, Japanese or Thai for references in those scripts; and otherwise English.
    """

    alpha: float
    metric: Metric
    method: IntervalMethod
    cap: bool
    sap: bool
    normalize: bool
    apart: str | None
    language: str | None


DEFAULT_OPTIONS = AnalysisOptions(
    alpha=0.05, metric="wer", method="studentised", cap=False, sap=False, normalize=True, apart=None, language=None
)


def resolve_options(overrides: AnalysisOptions) -> AnalysisOptions:
    """Return `DEFAULT_OPTIONS` updated with `overrides`. `sap` implies `cap`.

    Raises:
        ConfigError: If an option is unknown or invalid.
    """
    for name in overrides:
        if name not in DEFAULT_OPTIONS:
            raise ConfigError(f"Unknown option '{name}'. {suggest_choice(name, DEFAULT_OPTIONS)}")
    options = DEFAULT_OPTIONS | overrides
    if not 0 < options["alpha"] < 1:
        raise ConfigError(f"alpha must be between 0 and 1, such as 0.05, but it is {options['alpha']}.")
    _validate_choice("metric", options["metric"], get_args(Metric))
    _validate_choice("method", options["method"], get_args(IntervalMethod))
    if options["sap"] and not options["normalize"]:
        raise ConfigError(
            "SAP scoring parses the markup in references, so it cannot score the texts as written. "
            "Remove one of the two options."
        )
    if options["language"] is not None:
        options["language"] = resolve_language(options["language"])
    options["cap"] |= options["sap"]
    return options


def compute_min_sample_size(alpha: float) -> int:
    """Return the fewest prompts or speakers for which an exact sign-flip test can give p < `alpha`.

    With n units, the smallest two-sided p-value is 2 / 2**n (equation 23 of docs/statistical-method.md).
    """
    return int(log2(2 / alpha)) + 1


def validate_rate(name: str, value: float) -> None:
    """Raise `ConfigError`, with a message that begins with `name`, unless `value` is strictly between 0 and 1."""
    if not 0 < value < 1:
        raise ConfigError(f"{name} must be a fraction between 0 and 1, such as 0.05 for 5%, but it is {value}.")


def _validate_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"Unknown {name} '{value}'. {suggest_choice(value, choices)}")
