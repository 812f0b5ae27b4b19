"""The `corpus` and `split` sections of a sweep file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from dyssweep.common.formatting import format_items, suggest_choice
from dyssweep.common.text import fold_case
from dyssweep.common.validation import ConfigSection, DistinctItems, define_setting
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import CorpusKind, TextType
from dyssweep.errors import ConfigError

DEMO_MANIFEST = Path(__file__).parent / "demo" / "manifest.csv"

_SPLIT_MODES_WITHOUT_COLUMN = ("prompt", "recording")
_DEFAULT_FOLD_COUNT = 5
_UASPEECH_TEST_BLOCK = "B2"
# Column values such as "training" or "dev_clean" name predefined sets, which must not be rotated as folds.
_SET_NAME_PATTERN = re.compile(r"(train|test)(ing)?\b|(train|test|eval|dev|valid)[_\d]|(eval|dev|valid|validation)$")


class CorpusSettings(ConfigSection):
    """The location of a corpus, and options for reading it."""

    kind: CorpusKind = define_setting(
        "auto",
        "The corpus layout: `torgo`, `uaspeech`, `sap`, `euphonia`, `kaldi`, `manifest`, or `demo` for the synthetic "
        "corpus",
    )
    path: Path | None = define_setting(None, "An unpacked corpus, a Kaldi data directory or a manifest")
    only: TextType | None = define_setting(None, "Use only single `words`, or only `sentences`")
    microphone: str | None = define_setting(
        None,
        "The preferred microphone. An utterance without a valid file from it falls back to the others",
        default_description="the corpus's best",
    )
    speaker: str | None = define_setting(None, "The speaker of any row that names none")
    speaker_pattern: str | None = define_setting(
        None, "A regular expression whose one group captures the speaker from the path of any row that names none"
    )
    twin_overlap: float = define_setting(
        0.6,
        "Sentences whose word sets have a higher Dice coefficient are near-duplicates, and form one prompt",
        ge=0.3,
        le=1,
    )

    @field_validator("speaker_pattern")
    @classmethod
    def _validate_speaker_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        try:
            group_count = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"this is not a regular expression ({error})") from None
        if group_count != 1:
            raise ValueError("the pattern needs exactly one group, which captures the speaker, as in '^([^/]+)/'")
        return pattern

    @model_validator(mode="after")
    def _validate_key_combination(self) -> Self:
        if self.kind != "demo" and self.path is None:
            raise ValueError("give the corpus's path, as in {path: data/manifest.csv}")
        if self.kind == "demo" and self.path is not None:
            raise ValueError("the demo corpus takes no path. For your own recordings, set corpus.kind to auto")
        if self.speaker and self.speaker_pattern:
            raise ValueError("'speaker' and 'speaker_pattern' both name the speakers. Keep one")
        return self

    @property
    def location(self) -> Path:
        """`path`, or the demo corpus's manifest."""
        return self.path or DEMO_MANIFEST

    @property
    def can_infer_speakers(self) -> bool:
        return bool(self.speaker or self.speaker_pattern)

    def infer_speaker(self, name: str) -> str:
        """Return the speaker of the file or utterance `name`, or an empty string if the settings determine none."""
        if not self.speaker_pattern:
            return self.speaker or ""
        match = re.search(self.speaker_pattern, name)
        if match is None:
            return ""
        return match[1] or ""


class SplitSettings(ConfigSection):
    """How each speaker's recordings are divided into training, test and development sets."""

    by: str = define_setting("prompt", "What to split by: `prompt`, `recording`, `session`, `block` or any column")
    folds: int | None = define_setting(
        None,
        "The number of folds for each speaker. A trial tests on one and trains on the rest",
        default_description=f"`{_DEFAULT_FOLD_COUNT}`, or a column's values",
        ge=2,
        le=1000,
    )
    cross_validate: bool = define_setting(
        False, "`false`: seed k tests fold k modulo `folds`. `true`: every seed tests every fold"
    )
    test: DistinctItems[str] | None = define_setting(
        None,
        "The column's values that form one fixed test set",
        default_description=f"`test`, or block {_UASPEECH_TEST_BLOCK}",
    )
    train: DistinctItems[str] | None = define_setting(
        None, "The column's values to train on", default_description="`train`, or the rest"
    )
    share_prompts: bool | None = define_setting(
        None, "Whether a test prompt may also be trained on", default_description="by recording or block"
    )
    development: float = define_setting(
        0.0,
        "The fraction of prompts to hold out for choosing among arms, up to 0.5",
        default_description="`0`. A search then [selects on 20% of the prompts](search.md)",
        ge=0,
        le=0.5,
    )
    enrolment: int | None = define_setting(
        None,
        "The maximum number of training recordings. It is the only key of `split` that an arm can override, with a "
        "number or `all`",
        default_description="all",
        ge=1,
    )

    @field_validator("by")
    @classmethod
    def _normalize_column_name(cls, name: str) -> str:
        return name.strip().lower()

    @model_validator(mode="after")
    def _validate_key_combination(self) -> Self:
        if not self.is_by_column and (self.test or self.train):
            raise ValueError("'test' and 'train' name values of a column, so 'by' must name it, as in by: session")
        if self.by == "prompt" and self.share_prompts:
            raise ValueError("folds by prompt cannot share prompts. For a closed vocabulary, write by: recording")
        if self.by == "recording" and self.share_prompts is False:
            raise ValueError("folds by recording share prompts. To keep prompts disjoint, write by: prompt")
        shared_values = _fold_values(self.test) & _fold_values(self.train)
        if shared_values:
            raise ValueError(f"{format_items(sorted(shared_values))} is in both 'test' and 'train'. Keep it in one")
        return self

    @property
    def is_by_column(self) -> bool:
        """Whether `by` names a label of the utterances, such as their session."""
        return self.by not in _SPLIT_MODES_WITHOUT_COLUMN

    @property
    def min_folds_per_seed(self) -> int:
        """The number of folds that each seed tests, or 1 if that depends on the corpus."""
        return (self.folds or _DEFAULT_FOLD_COUNT) if self.cross_validate and not self.is_by_column else 1

    def get_column_value(self, recording: Recording) -> str:
        """Return the case-folded value of `recording` in the column `by`, or an empty string if it has none."""
        return fold_case(recording.get_label(self.by))

    def is_fixed_test_candidate(self, recording: Recording) -> bool:
        """Return whether `recording` is in the fixed test set, assuming that `resolve_defaults` selects one."""
        if not self.is_by_column:
            return False
        return self.get_column_value(recording) in _fold_values(self.test or self._default_test_values)

    def resolve_defaults(self, recordings: Sequence[Recording]) -> Self:
        """Return a copy in which the defaults that depend on the corpus are filled in.

        Args:
            recordings: The recordings of all speakers in the sweep.

        Raises:
            ConfigError: If the settings name a column or value that no recording has, or leave the test set ambiguous.
        """
        share_prompts = self.share_prompts
        if share_prompts is None:
            share_prompts = self.by in ("recording", "block")
        if not self.is_by_column:
            return self.model_copy(update={"folds": self.folds or _DEFAULT_FOLD_COUNT, "share_prompts": share_prompts})

        column_values = self._collect_column_values(recordings)
        self._validate_listed_values(column_values)
        test = self.test
        if not test:
            present_defaults = tuple(value for value in self._default_test_values if fold_case(value) in column_values)
            test = present_defaults or None
        train = self.train
        if not train and "train" in column_values:
            train = ("train",)

        has_predefined_sets = train or any(_SET_NAME_PATTERN.match(value) for value in column_values)
        if has_predefined_sets and not test:
            choices = format_items(column_values.values())
            raise ConfigError(f"split.test: no recording has the {self.by} 'test'. Choose one of: {choices}.")
        if test and self.folds:
            raise ConfigError(
                f"split.folds: {format_items(test)} is the fixed test set, so there are no folds. Remove the key."
            )
        return self.model_copy(update={"test": test, "train": train, "share_prompts": share_prompts})

    @property
    def _default_test_values(self) -> tuple[str, ...]:
        if self.by == "block" and not self.cross_validate:
            return ("test", _UASPEECH_TEST_BLOCK)
        return ("test",)

    def _collect_column_values(self, recordings: Sequence[Recording]) -> dict[str, str]:
        """Return the distinct values of the column `by`, keyed by their case-folded form."""
        values = {recording.get_label(self.by) for recording in recordings} - {""}
        if not values:
            columns = {name for recording in recordings for name, value in recording.utterance.labels.items() if value}
            suggestion = suggest_choice(self.by, [*_SPLIT_MODES_WITHOUT_COLUMN, *sorted(columns)])
            raise ConfigError(f"split.by: no recording has a '{self.by}'. {suggestion}")
        return {fold_case(value): value for value in sorted(values)}

    def _validate_listed_values(self, column_values: dict[str, str]) -> None:
        for key, listed_values in (("test", self.test), ("train", self.train)):
            for value in listed_values or ():
                if fold_case(value) not in column_values:
                    suggestion = suggest_choice(value, column_values.values())
                    raise ConfigError(f"split.{key}: no recording has the {self.by} '{value}'. {suggestion}")


def _fold_values(values: Sequence[str] | None) -> set[str]:
    return {fold_case(value) for value in values or ()}
