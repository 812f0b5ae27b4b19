"""The error analysis of a results table, for each speaker, part of the test set and arm."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import BoolArray
from dyssweep.analysis.options import LANGUAGE_ATTRIBUTE, AnalysisOptions, resolve_options
from dyssweep.analysis.phonemes import Unit
from dyssweep.analysis.phonemes.alignment import TranscriptAligner
from dyssweep.analysis.phonemes.lexicon import Lexicon, select_unit
from dyssweep.analysis.phonemes.patterns import ErrorTally, select_patterns
from dyssweep.analysis.table.columns import EncodedColumn
from dyssweep.analysis.table.encoding import encode_results
from dyssweep.analysis.table.texts import TEXT_COLUMNS, has_columns
from dyssweep.common.formatting import suggest_choice
from dyssweep.common.scripts import split_tokens
from dyssweep.common.text import fold_case
from dyssweep.errors import AnalysisError, ConfigError, format_parameter

Names = str | Iterable[str] | None
"""One name, several, or None for all."""


@dataclass(frozen=True, repr=False)
class ErrorAnalysis:
    """The result of `analyze_errors`. Each table begins with the columns `speaker`, `part` and `arm`.

    Attributes:
        patterns: One row of `counts` for each symbol and error type that fails systematically.
        counts: The count, rate and confidence interval of each error, by `symbol` and `position`. Rates are fractions.
        words: The number of words with each outcome, and of the decoder loops that were excluded.
        unit: What the symbols are: `phoneme`, in ARPAbet, or `character`.
        alpha: One minus each interval's confidence level, and the false discovery rate of each arm's patterns.
        caveats: Sentences on the limitations of the result.
    """

    patterns: pd.DataFrame
    counts: pd.DataFrame
    words: pd.DataFrame
    unit: Unit
    alpha: float
    caveats: list[str]

    def __repr__(self) -> str:
        return f"ErrorAnalysis(unit={self.unit!r}, patterns={len(self.patterns)})"


class AlignedResults:
    """A results table whose transcripts are aligned by pronunciation on demand.

    Args:
        frame: A table as documented for `significance`, with `reference` and `hypothesis`.
        options: Any of `alpha`, `apart`, `language` and `normalize`. `apart` defaults to `kind`.
        unit: The symbols to count. Default: phonemes for English, and otherwise characters.

    Attributes:
        table: The encoded table.
        language: The language tag, or None if neither `options` nor `frame` states one.
        lexicon: Converts words to symbols.

    Raises:
        DyssweepError: If `frame` is invalid or has no texts, or an option is invalid.
    """

    def __init__(self, frame: pd.DataFrame, options: AnalysisOptions, unit: Unit | None = None) -> None:
        if unit not in (None, *get_args(Unit)):
            raise ConfigError(f"Unknown {format_parameter('unit')} '{unit}'. {suggest_choice(unit, get_args(Unit))}")
        self._options = resolve_options(options | {"apart": options.get("apart") or "kind"})
        self.table = encode_results(frame, self._options)
        if not has_columns(self.table.frame, TEXT_COLUMNS):
            raise AnalysisError("Error analysis needs the columns 'reference' and 'hypothesis'. Add the missing one.")
        self.language: str | None = self._options["language"] or frame.attrs.get(LANGUAGE_ATTRIBUTE)
        words = (word for text in self.table.reference.names for word in split_tokens(text))
        supported_unit = select_unit(self.language or ("en" if unit == "phoneme" else None), words)
        if unit == "phoneme" and supported_unit != unit:
            raise ConfigError(
                f"There is no pronouncing dictionary for the language '{self.language}'. "
                f"Omit {format_parameter('unit')} to count characters."
            )
        self._is_unit_inferred = unit is None and self.language is None
        self.lexicon = Lexicon(unit or supported_unit)
        self._aligner = TranscriptAligner(self.lexicon)

    def select_rows(self, speakers: Names = None, arms: Names = None) -> BoolArray:
        """Return whether each row has one of `speakers` and one of `arms`.

        Raises:
            ConfigError: If a name is not in the results, or no row has both.
        """
        is_selected = _match_names(self.table.speaker, "speaker", speakers) & _match_names(self.table.arm, "arm", arms)
        if not is_selected.any():
            raise ConfigError("The selected speakers have no results in the selected arms. Select another arm.")
        return is_selected

    def tally_errors(self, row_indices: Iterable[int]) -> ErrorTally:
        """Count the errors in the rows at `row_indices`, except in decoder loops."""
        table, hypothesis = self.table, self.table.encode_hypotheses()

        def get_texts(index: int) -> tuple[str, str]:
            return table.reference.names[table.reference.codes[index]], hypothesis.names[hypothesis.codes[index]]

        transcripts = (
            (table.prompt_codes[index], self._aligner.align(*get_texts(index)))
            for index in row_indices
            if not table.is_looped[index]
        )
        return ErrorTally(transcripts, self.lexicon)

    def analyze(self, speakers: Names = None, arms: Names = None, caveats: Sequence[str] = ()) -> ErrorAnalysis:
        """Analyse each selected speaker, part and arm separately. `caveats` are copied to the result."""
        table = self.table
        has_several_parts = len(np.unique(table.part.codes)) > 1
        indices_by_group = defaultdict(list)
        for index in np.flatnonzero(self.select_rows(speakers, arms)).tolist():
            indices_by_group[table.speaker.codes[index], table.part.codes[index], table.arm.codes[index]].append(index)

        count_tables, pattern_tables, word_rows = [], [], []
        for (speaker_code, part_code, arm_code), row_indices in sorted(indices_by_group.items()):
            key = {
                "speaker": table.speaker.names[speaker_code],
                "part": table.part.names[part_code] if has_several_parts else "",
                "arm": table.arm.names[arm_code],
            }
            tally = self.tally_errors(row_indices)
            counts = tally.tabulate(self._options["alpha"])
            counts = pd.concat([pd.DataFrame(key, counts.index), counts], axis=1)
            count_tables.append(counts)
            pattern_tables.append(select_patterns(counts))
            word_count = sum(tally.word_counts.values()) - tally.word_counts["inserted"]
            loop_count = int(table.is_looped[row_indices].sum())
            word_rows.append(
                {**key, "prompts": tally.prompt_count, "words": word_count, **tally.word_counts, "loops": loop_count}
            )

        caveats = list(caveats)
        if self._is_unit_inferred and self.lexicon.unit == "character":
            caveats.append(
                "Many reference words are not in the English dictionary, so characters are counted. "
                f"Set {format_parameter('language')} to the texts' language."
            )
        patterns, counts = (_concatenate(tables) for tables in (pattern_tables, count_tables))
        return ErrorAnalysis(
            patterns, counts, pd.DataFrame(word_rows), self.lexicon.unit, self._options["alpha"], caveats
        )


def _concatenate(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, without letting an empty one determine a column's type."""
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def _match_names(column: EncodedColumn, noun: str, names: Names) -> BoolArray:
    """Return whether each row's value in `column` is one of `names`, in any letter case."""
    codes_by_name = {fold_case(str(name)): code for code, name in enumerate(column.names)}
    codes = []
    for name in [names] if isinstance(names, str | int) else names or column.names:
        if fold_case(str(name)) not in codes_by_name:
            raise ConfigError(f"The results have no {noun} '{name}'. {suggest_choice(name, column.names)}")
        codes.append(codes_by_name[fold_case(str(name))])
    return np.isin(column.codes, codes)
