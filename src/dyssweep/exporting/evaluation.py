"""Scoring a model on a corpus, with no training."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from dyssweep.analysis.significance import Analysis
from dyssweep.audio.io import decode_audio
from dyssweep.common.formatting import format_count, format_items, format_short_repr
from dyssweep.common.progress import ProgressCallback, ignore_progress
from dyssweep.common.validation import validate_config
from dyssweep.config.compatibility import validate_language_for_model
from dyssweep.config.models import ScoringSettings
from dyssweep.config.vocabulary import describe_vocabulary_coverage
from dyssweep.corpus.loader import Corpus, load_corpus
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import TRAITS
from dyssweep.engine.decode_options import DecodeOptions, VocabularyMode, compute_token_limit
from dyssweep.errors import CorpusError
from dyssweep.exporting.model_source import LoadedModel, ModelSource, VocabularySource
from dyssweep.exporting.results_file import append_results, validate_results_file
from dyssweep.planning.targets import TargetValidator
from dyssweep.storage.records import UtteranceResult

ALL_SPEAKERS = ""
_RESULT_COLUMNS = ("speaker", "arm", *UtteranceResult.model_fields, *TRAITS, "token_limit")
_RATE_COLUMNS = ["speaker", "part", "wer", "ci_low", "ci_high", "recordings", "prompts", "words", "loops", "note"]


@dataclass(frozen=True)
class ModelEvaluation:
    """The result of `evaluate`.

    Attributes:
        arm: The model's name in `results`.
        rates: The WER and its 95% confidence interval, as fractions, for each speaker and `part` of their recordings.
            With several speakers, the rows whose `speaker` is empty count all of their words together.
        results: One row for each recording, in the format that `significance` takes.
        caveats: Sentences on the limitations of the result.
    """

    arm: str
    rates: pd.DataFrame
    results: pd.DataFrame
    caveats: list[str]

    __repr__ = format_short_repr


def evaluate(
    model: Path | str,
    corpus: Path | str | pd.DataFrame,
    *,
    speakers: Iterable[str] | None = None,
    language: str | None = None,
    beams: int | None = None,
    vocabulary: VocabularySource | None = None,
    vocabulary_mode: VocabularyMode | None = None,
    normalizer: Literal["words", "whisper"] = "words",
    device: str = "auto",
    arm: str | None = None,
    to: Path | str | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: object,
) -> ModelEvaluation:
    """Transcribe every recording of a corpus, and score the transcripts as a sweep does.

    Args:
        model: A name on the Hugging Face hub, a model directory, or a directory that `export` wrote.
        corpus: An unpacked corpus, a Kaldi data directory, or a manifest as a file or a DataFrame.
        speakers: The speakers to score. By default, all.
        language: The language of the speech. Default: the export's, or else `en`.
        beams: As for `transcribe`.
        vocabulary: As for `transcribe`.
        vocabulary_mode: As for `transcribe`.
        normalizer: As a sweep file's `scoring.normalizer`.
        device: As for `transcribe`.
        arm: The model's name in the results. Default: the last part of `model`, and the decoding options.
        to: A CSV file for the results. If `evaluate` wrote it, they are added as another arm, for `significance`.
        progress: Called with a stage's name, and its completed and total counts.
        settings: Other keys of a sweep file's `corpus` section, such as `kind` and `only`.

    Raises:
        DyssweepError: If an argument, the model or the corpus is invalid, or `to` already has this arm.
    """
    source = ModelSource.find(model, language)
    options = source.resolve_options(beams, vocabulary, vocabulary_mode)
    language = source.language
    arm = arm or _create_arm_name(source, options)
    output_path = None if to is None else Path(to).expanduser()
    if output_path:
        validate_results_file(output_path, _RESULT_COLUMNS, arm)
    info = source.load_info()
    validate_language_for_model(info, language, validate_config(ScoringSettings, {"normalizer": normalizer}))
    loaded = load_corpus(corpus, speakers, language, progress, settings, TargetValidator([info], language).validate)
    recordings = loaded.recordings
    if not recordings:
        raise CorpusError(f"{loaded.path} has no usable recording. 'dyssweep corpus' lists the reasons.")

    progress("Loading the model", 0, 1)
    rows = _score_recordings(source.load(device), recordings, options, normalizer, progress)
    speaker_of_rows = [speaker for speaker in loaded.speakers.values() for _ in speaker.recordings]
    can_loop = info.family == "whisper" and not options.selects_phrase
    records = []
    for speaker, row in zip(speaker_of_rows, rows, strict=True):
        traits = [speaker.traits.get(trait, "") for trait in TRAITS]
        token_limit = compute_token_limit(row.seconds, options.tokens_per_second) if can_loop else 0
        records.append((speaker.name, arm, *vars(row).values(), *traits, token_limit))
    results = pd.DataFrame(records, columns=_RESULT_COLUMNS)
    if output_path:
        append_results(output_path, results, arm)

    is_trained_on = results["audio_digest"].isin(source.metadata.training_audio if source.metadata else ())
    caveats = [*_describe_training_overlap(source, is_trained_on), *_describe_corpus(loaded)]
    if options.vocabulary:
        caveats.append(describe_vocabulary_coverage(options, [recording.text for recording in recordings], language))
    return ModelEvaluation(arm, _estimate_rates(results, recordings, is_trained_on), results, caveats)


def _create_arm_name(source: ModelSource, options: DecodeOptions) -> str:
    changes = [f"beams={options.beams}"] if options.beams > 1 else []
    if options.vocabulary:
        changes.append(f"vocabulary_mode={options.vocabulary_mode}")
    return Path(source.name).name + (f"[{','.join(changes)}]" if changes else "")


def _score_recordings(
    model: LoadedModel,
    recordings: Sequence[Recording],
    options: DecodeOptions,
    normalizer: str,
    progress: ProgressCallback,
) -> list[UtteranceResult]:
    """Return each recording's row. Only one batch of audio is in memory at a time."""
    from dyssweep.training.rows import TranscriptScorer, get_target_text  # imports torch

    language = model.source.language
    scorer = TranscriptScorer(language, normalizer, model.recognizer.directory)
    # Recordings of similar duration end together, which saves decoding steps.
    indices_by_rate = defaultdict(list)
    for index, recording in sorted(enumerate(recordings), key=lambda item: item[1].seconds):
        fitted = model.recognizer.fit_decode_options(options, get_target_text(recording, language), recording.seconds)
        indices_by_rate[fitted.tokens_per_second].append(index)
    rows: dict[int, UtteranceResult] = {}
    progress("Transcribing", 0, len(recordings))
    for tokens_per_second, indices in indices_by_rate.items():
        audio = (decode_audio(recordings[index].read_bytes(), recordings[index].source) for index in indices)
        transcripts = model.transcribe(audio, replace(options, tokens_per_second=tokens_per_second))
        for index, transcript in zip(indices, transcripts, strict=True):
            rows[index] = scorer.create_row(recordings[index], transcript)
            progress("Transcribing", len(rows), len(recordings))
    return [rows[index] for index in range(len(recordings))]


def _estimate_rates(
    results: pd.DataFrame, recordings: Sequence[Recording], is_trained_on: "pd.Series[bool]"
) -> pd.DataFrame:
    """Estimate the WER of each speaker and of all of them, in all and in each part that is a proper subset."""
    is_sentence = pd.Series([recording.is_sentence for recording in recordings])
    is_unseen = ~is_trained_on.groupby([results["speaker"], results["prompt"]]).transform("any")
    parts = {"all": results}
    for part, is_included in (("words", ~is_sentence), ("sentences", is_sentence), ("unseen", is_unseen)):
        if 0 < is_included.sum() < len(results):
            parts[part] = results[is_included]
    table = pd.concat([rows.assign(subset=part) for part, rows in parts.items()])
    speakers = list(results["speaker"].unique())
    if len(speakers) > 1:
        table = pd.concat([table, table.assign(speaker=ALL_SPEAKERS)])
    # Each cell is analysed as a speaker of its own. Speakers who read the same prompt share one cluster.
    keys = [(speaker, part) for speaker in (*speakers, ALL_SPEAKERS) for part in parts]
    indices = {key: index for index, key in enumerate(keys)}
    cells = table[["arm", "prompt", "errors", "words", "looped"]].assign(
        speaker=[indices[key] for key in zip(table["speaker"], table["subset"], strict=True)],
        utterance=range(len(table)),
    )
    rates = Analysis(cells, results["arm"].iloc[0]).rates()
    rates["recordings"] = rates["speaker"].map(cells["speaker"].value_counts())
    rates["speaker"], rates["part"] = zip(*(keys[index] for index in rates["speaker"]), strict=True)
    return rates[_RATE_COLUMNS]


def _describe_training_overlap(source: ModelSource, is_trained_on: "pd.Series[bool]") -> Iterator[str]:
    if is_trained_on.any():
        yield (
            f"The model was trained on {format_count(is_trained_on.sum(), 'recording')} of these "
            f"{len(is_trained_on):,}, so its WER here is too low. "
            "Only the part 'unseen', if there is one, excludes their prompts."
        )
    elif source.metadata and not source.metadata.training_audio:
        yield "This export does not list its training recordings. If it was trained on these, its WER here is too low."


def _describe_corpus(corpus: Corpus) -> Iterator[str]:
    yield from corpus.remarks
    if corpus.left_out:
        reasons = Counter(exclusion.reason for exclusion in corpus.left_out).most_common()
        yield (
            f"Excluded: {format_count(len(corpus.left_out), 'utterance')} "
            f"({format_items(f'{reason} {count:,}' for reason, count in reasons)}). 'dyssweep corpus' lists them."
        )
    if corpus.kind == "demo":
        yield "The speech is synthetic, so these results are not evidence about dysarthric speech."
