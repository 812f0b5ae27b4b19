"""The arguments and options that `significance` and `report` share, and loading the results that they select."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyssweep.analysis.options import IntervalMethod, Metric
from dyssweep.cli.console import open_sweep
from dyssweep.errors import ConfigError

if TYPE_CHECKING:
    from dyssweep.analysis.table.groups import GroupSource
    from dyssweep.report.source import ResultSource

_MAX_ALPHA = 0.5


def _parse_rate(value: str | float) -> float:
    """Parse `5%` or `0.05` as a fraction. Typer also passes the option's default, which is a float."""
    number, percent_sign, suffix = str(value).partition("%")
    error = typer.BadParameter(f"{value} is not a rate between 0 and 100%. Write it as 5% or as 0.05.")
    try:
        rate = float(number + suffix)
    except ValueError:
        raise error from None
    if percent_sign:
        rate /= 100
    if not 0 < rate < 1:
        raise error
    return rate


def _parse_alpha(value: str | float) -> float:
    """Parse a significance level, and reject a value that is probably a confidence level."""
    alpha = _parse_rate(value)
    if alpha >= _MAX_ALPHA:
        raise typer.BadParameter(
            f"this is the significance level, not the confidence level. Did you mean {100 * (1 - alpha):g}%?"
        )
    return alpha


SourcesArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="DIR | RESULTS | ARM=FILE",
        help="A sweep directory (default: the newest); a CSV, TSV, JSON Lines or Parquet results table; or, with "
        "--reference, hypotheses in Kaldi text or trn format. Repeat an arm for each additional seed. To compare "
        "sweeps or tables, name each, as in old=DIR new=DIR.",
    ),
]
BaselineOption = Annotated[
    str | None,
    typer.Option(
        metavar="ARM", help="The arm to compare with. Default: the sweep's baseline, 'baseline', or the first ARM=FILE."
    ),
]
ReferenceOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Reference transcripts, in Kaldi text or trn format.")
]
Utt2spkOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A Kaldi utt2spk file with the speaker of each reference.")
]
MetricOption = Annotated[
    Metric, typer.Option(help="Word or character error rate. Unspaced scripts, such as Han, always count characters.")
]
LanguageOption = Annotated[
    str | None,
    typer.Option(
        metavar="CODE", help="The language of the texts, for casing and numerals. Default: the sweep's, or en."
    ),
]
MethodOption = Annotated[
    IntervalMethod,
    typer.Option(help="The bootstrap method. 'percentile' ignores repeated prompts and between-run variance."),
]
CapOption = Annotated[bool, typer.Option("--cap", help="Cap each recording's errors at the length of its reference.")]
SapOption = Annotated[
    bool, typer.Option("--sap", help="Use the SAP challenge's scoring: the better of two references, capped.")
]
ExactTextOption = Annotated[bool, typer.Option("--exact-text", help="Score the texts without normalisation.")]
ApartOption = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="Analyse each value of this column separately. 'kind' separates single words from sentences, and 'none' "
        "combines seen and unseen prompts.",
    ),
]
GroupsOption = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN|FILE",
        help="The speakers' groups: a results column, or a table of speaker and group such as 'severity predict' "
        "writes. Default: severity.",
    ),
]
TargetOption = Annotated[
    float, typer.Option(parser=_parse_rate, metavar="RATE", help="The target error rate, such as 10% or 0.1.")
]
SettleOption = Annotated[
    float,
    typer.Option(
        "--settle",
        "--difference",
        parser=_parse_rate,
        metavar="RATE",
        help="The smallest difference that matters: the margin of the equivalence test, and the difference that the "
        "power analysis plans for.",
    ),
]
AlphaOption = Annotated[
    float, typer.Option(parser=_parse_alpha, metavar="RATE", help="The family-wise significance level of each table.")
]


def load_source(sources: list[str] | None, reference: Path | None, utt2spk: Path | None) -> "ResultSource":
    """Load the results that the positional arguments name.

    Args:
        sources: Sweep directories or results files, or none for the newest sweep. With `reference`, hypothesis files.
        reference: The reference transcripts for hypothesis files.
        utt2spk: The speaker of each utterance in `reference`.
    """
    from dyssweep.report.source import ResultSource

    sources = sources or []
    if reference is not None:
        return _load_hypothesis_files(sources, reference, utt2spk)
    if utt2spk:
        raise ConfigError("--utt2spk applies to hypothesis files, which need --reference.")
    if len(sources) > 1:
        paths_by_name = _group_paths_by_arm(sources)
        for name, paths in paths_by_name.items():
            if len(paths) > 1:
                raise ConfigError(
                    f"'{name}' is given twice. Give each sweep its own name. Hypothesis files need --reference."
                )
        return ResultSource.load({name: path for name, [path] in paths_by_name.items()})
    return ResultSource.load(sources[0] if sources else open_sweep(None).path)


def resolve_groups(groups: str | None, source: "ResultSource") -> "GroupSource":
    """Interpret `--groups` as a column of the results if there is one of that name, and otherwise as a file."""
    from dyssweep.analysis.table.groups import read_groups

    if not groups or groups in source.results.columns:
        return groups
    path = Path(groups)
    if path.suffix or path.exists():
        return read_groups(path)
    return groups  # probably a misspelt column, for which the analysis suggests a correction


def _load_hypothesis_files(arguments: list[str], reference: Path, utt2spk: Path | None) -> "ResultSource":
    from dyssweep.analysis.table.readers import read_transcripts
    from dyssweep.report.source import ResultSource

    paths_by_arm = _group_paths_by_arm(arguments)
    results = read_transcripts(reference, paths_by_arm, utt2spk=utt2spk)
    baseline = "baseline" if "baseline" in paths_by_arm else next(iter(paths_by_arm))
    has_repeated_runs = any(len(paths) > 1 for paths in paths_by_arm.values())
    caveats = [
        f"The arm '{arm}' has one file, so its between-run variance is assumed to be zero."
        for arm, paths in paths_by_arm.items()
        if has_repeated_runs and len(paths) == 1
    ]
    return ResultSource(results, reference, baseline, caveats)


def _group_paths_by_arm(arguments: list[str]) -> dict[str, list[Path]]:
    """Parse `ARM=FILE` and `FILE` arguments. A file without an arm is named after its stem."""
    paths_by_arm = defaultdict(list)
    for argument in arguments:
        if "=" in argument and not Path(argument).exists():
            arm, path = _split_arm_and_path(argument)
        else:
            path = Path(argument)
            arm = path.stem
            if arm in paths_by_arm:
                raise ConfigError(f"Two files have the arm name '{arm}'. Name each file's arm, as in new={argument}.")
        paths_by_arm[arm].append(path)
    return dict(paths_by_arm)


def _split_arm_and_path(argument: str) -> tuple[str, Path]:
    """Split `ARM=FILE` at the first `=` that precedes an existing path, or else at the last. Both may contain `=`."""
    separator_indices = [index for index, character in enumerate(argument) if character == "="]
    splits = [(argument[:index], Path(argument[index + 1 :]).expanduser()) for index in separator_indices]
    for arm, path in splits:
        if path.exists():
            return arm, path
    return splits[-1]
