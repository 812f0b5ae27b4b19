"""Loading a sweep's speakers, and splitting their recordings into training, test and development sets."""

import math
from collections.abc import Iterable
from dataclasses import replace

from dyssweep.common.formatting import format_count, format_items
from dyssweep.common.progress import ProgressCallback
from dyssweep.config.limits import validate_min_trial_count
from dyssweep.config.loader import SweepConfig
from dyssweep.config.models import SEARCH_DEVELOPMENT_FRACTION
from dyssweep.corpus.loader import Corpus, CorpusLoader, Speaker
from dyssweep.corpus.splits import InsufficientDataError, SpeakerFolds, Split
from dyssweep.errors import ConfigError, CorpusError, error_context
from dyssweep.hub import ModelInfo
from dyssweep.planning.extra_data import ExtraData
from dyssweep.planning.targets import TargetValidator, describe_unwritable


class SweepData:
    """The recordings that a sweep trains and tests on.

    Args:
        sweep: The sweep.
        models: The arms' models. A recording whose text one of them cannot write is excluded for all arms.
        progress: Receives the progress of validating audio files.

    Attributes:
        corpus: The speakers that the sweep trains adapters for.
        split_settings: The `split` settings, with the defaults that depend on the corpus resolved.
        enrolments: The distinct enrolment limits of the arms. None means no limit.
        folds: Each speaker's folds.
        splits: One split for each speaker and each fold that a seed tests, with the largest of `enrolments`.
        search_splits: The splits that score a search's candidates, by speaker and fold, if any arm has a search.
        extra_data: The training data other than each speaker's own recordings.

    Raises:
        CorpusError: If a speaker has too few usable recordings for the split.
    """

    def __init__(self, sweep: SweepConfig, models: Iterable[ModelInfo], progress: ProgressCallback) -> None:
        self._sweep = sweep
        language = sweep.settings.language
        loader = CorpusLoader(sweep.settings.corpus, language, TargetValidator(models, language).validate)
        self.corpus = _load_corpus(sweep, loader, progress)
        with error_context(sweep.path):
            self.split_settings = sweep.settings.split.resolve_defaults(self.corpus.recordings)
        self.enrolments = {arm.enrolment for arm in sweep.arms}
        self.folds: dict[str, SpeakerFolds] = {}
        self.splits: list[Split] = []
        self.search_splits: dict[tuple[str, int], Split] = {}
        self._split_speakers()
        self.extra_data = ExtraData(sweep, loader, self.corpus, progress)

    def get_seeds(self, split: Split) -> list[int]:
        """Return the seeds that test the fold of `split`."""
        folds = self.folds[split.speaker]
        return [seed for seed in self._sweep.settings.seeds if split.fold in folds.get_test_folds(seed)]

    def _split_speakers(self) -> None:
        largest_enrolment = max(self.enrolments, key=lambda size: size or math.inf)
        settings = self.split_settings.model_copy(update={"enrolment": largest_enrolment})
        has_search = any(arm.space for arm in self._sweep.arms)
        has_default_development = "development" not in self._sweep.settings.split.model_fields_set
        search_fraction = SEARCH_DEVELOPMENT_FRACTION if has_search and has_default_development else 0
        errors = {}
        for name, speaker in self.corpus.speakers.items():
            try:
                folds = SpeakerFolds(name, speaker.recordings, settings, search_fraction)
                test_folds = {fold for seed in self._sweep.settings.seeds for fold in folds.get_test_folds(seed)}
                self.splits += [folds.create_split(fold) for fold in sorted(test_folds)]
                if has_search:
                    self.search_splits |= {(name, fold): folds.create_search_split(fold) for fold in test_folds}
                self.folds[name] = folds
            except InsufficientDataError as error:
                errors[name] = error
        if errors:
            raise CorpusError(self._format_split_errors(errors))

    def _format_split_errors(self, errors: dict[str, InsufficientDataError]) -> str:
        """Return one line for each speaker who cannot be split, followed by the applicable fixes."""
        lines = [
            f"{self._sweep.path}: split: {name} {error}.{_describe_exclusions(self.corpus.speakers[name])}"
            for name, error in errors.items()
        ]
        fixes = ["Change 'split'"]
        if any(error.has_merged_texts for error in errors.values()):
            fixes.append("raise corpus.twin_overlap if the texts are similar by design")
        if any(error.has_held_out_prompts for error in errors.values()) and self.split_settings.by != "prompt":
            fixes.append("set split.share_prompts if the vocabulary is closed")
        if len(errors) < len(self.corpus.speakers):
            skipped_speakers = [*(self._sweep.settings.skip_speakers or ()), *errors]
            fixes.append(f"write skip_speakers: {skipped_speakers!r}")
        return format_items(lines, "\n") + f"\n{', or '.join(fixes)}."


def _load_corpus(sweep: SweepConfig, loader: CorpusLoader, progress: ProgressCallback) -> Corpus:
    settings = sweep.settings
    with error_context(sweep.path, "speakers"):
        requested_names = loader.resolve_speakers(settings.speakers or loader.speaker_names)
    with error_context(sweep.path, "skip_speakers"):
        skipped_names = loader.resolve_speakers(settings.skip_speakers or ())
        names = sorted(set(requested_names) - set(skipped_names))
        if not names:
            raise ConfigError("this leaves no speaker. Skip fewer.")
    with error_context(sweep.path):
        validate_min_trial_count(settings, sweep.recipe_count, len(names))
    corpus = loader.load_speakers(names, is_preferred_copy=settings.split.is_fixed_test_candidate, progress=progress)
    if not corpus.recordings:
        details = format_items((exclusion.detail for exclusion in corpus.left_out), "\n")
        raise CorpusError(f"{corpus.path} has no usable recording:\n{details}")
    return replace(corpus, remarks=(*corpus.remarks, *describe_unwritable(corpus.left_out)))


def _describe_exclusions(speaker: Speaker) -> str:
    if not speaker.left_out:
        return ""
    return f" {format_count(len(speaker.left_out), 'utterance')} excluded, such as {speaker.left_out[0].detail}"
