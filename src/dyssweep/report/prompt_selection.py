"""Selecting the sentences that a speaker should record next, and writing them as a manifest."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from dyssweep.analysis.options import DEFAULT_OPTIONS, AnalysisOptions
from dyssweep.analysis.phonemes import Unit
from dyssweep.analysis.phonemes.lexicon import Cell
from dyssweep.analysis.phonemes.selection import CoverageObjective
from dyssweep.analysis.phonemes.transcripts import AlignedResults, Names
from dyssweep.common.files import read_lines
from dyssweep.common.formatting import format_count
from dyssweep.common.hashing import hash_json
from dyssweep.common.languages import DEFAULT_LANGUAGE, get_base_language
from dyssweep.common.scripts import has_unspaced_script, split_tokens
from dyssweep.common.tables import format_csv
from dyssweep.common.text import is_sentence, normalize_text
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.loader import CorpusLoader
from dyssweep.corpus.near_duplicates import SentenceIndex
from dyssweep.corpus.writer import write_new_csv
from dyssweep.errors import ConfigError, DyssweepError, error_context, format_parameter
from dyssweep.report.source import ResultSource

# Slow speech must fit a 30 s window. An unspaced script's tokens are characters, of which twice as many fit.
_MAX_WORDS = 20
_MAX_FILE_MEGABYTES = 20
_DEFAULT_OVERLAP = CorpusSettings.model_fields["twin_overlap"].default
_FILE_NAME_DIGEST_LENGTH = 8


@dataclass(frozen=True, repr=False)
class PromptSelection:
    """The result of `select_prompts`.

    Attributes:
        manifest: The columns `audio`, `speaker` and `text`, with the most useful sentence first.
        coverage: The `count` in those sentences of each `symbol` and `position` whose `reason` is `failing` or
            `missing`.
        unit: What the symbols are: `phoneme`, in ARPAbet, or `character`.
        caveats: Sentences on the limitations of the result.
    """

    manifest: pd.DataFrame
    coverage: pd.DataFrame
    unit: Unit
    caveats: list[str]

    def __repr__(self) -> str:
        return f"PromptSelection(sentences={len(self.manifest)})"


def select_prompts(
    source: pd.DataFrame | Path | str | None = None,
    *,
    speaker: str,
    count: int,
    sentences: Path | str | Iterable[str] | None = None,
    arms: Names = None,
    language: str | None = None,
    to: Path | str | None = None,
) -> PromptSelection:
    """Select sentences that cover a speaker's failing and missing phonemes, and that overlap no test prompt.

    Args:
        source: As for `analyze_errors`.
        speaker: The speaker who will record the sentences.
        count: The number of sentences.
        sentences: The candidates: a text file with one on each line, or a list. Default: built-in English sentences.
        arms: The arms whose errors are counted. By default, all.
        language: As for `analyze_errors`.
        to: A CSV file for the manifest. An existing file with other content is never replaced.

    Raises:
        DyssweepError: If an argument is invalid, there are fewer than `count` usable candidates, or `to` exists.
    """
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise ConfigError(f"{format_parameter('count')} must be a positive integer, but it is {count!r}.")
    results = ResultSource.load(source)
    with error_context(results.path):
        aligned = AlignedResults(results.results, AnalysisOptions(language=language))
        row_indices = np.flatnonzero(aligned.select_rows([speaker], arms))
    table = aligned.table
    speaker = str(table.speaker.names[table.speaker.codes[row_indices[0]]])
    language = aligned.language or DEFAULT_LANGUAGE
    caveats: list[str] = []
    candidates = _normalize_candidates(_read_candidates(sentences, aligned), language, caveats)

    speaker_codes = np.unique(table.reference.codes[aligned.select_rows([speaker])])
    recorded_texts = {table.reference.names[code] for code in speaker_codes}
    recorded_texts |= _load_recorded_texts(results, speaker, language, caveats)
    # Another speaker's test prompts matter too, since this speaker's recordings can be used in their warm start.
    excluded_texts = recorded_texts.union(table.reference.names, _iter_prompt_names(table.frame, language))
    overlap = results.manifest.corpus.get("twin_overlap", _DEFAULT_OVERLAP) if results.manifest else _DEFAULT_OVERLAP
    texts = _exclude_overlapping(list(candidates), sorted(excluded_texts - {""}), overlap)

    counts = aligned.tally_errors(row_indices).tabulate(DEFAULT_OPTIONS["alpha"])
    objective = CoverageObjective(counts, recorded_texts, aligned.lexicon)
    selected_texts = _select_distinct(objective, texts, count, overlap)
    if len(selected_texts) < count:
        raise ConfigError(
            f"Only {len(selected_texts):,} of the {format_count(len(candidates), 'candidate sentence')} overlap "
            f"neither a recorded prompt nor one another. Lower {format_parameter('count')}, or supply more with "
            f"{format_parameter('sentences')}."
        )

    rows = [(_create_audio_path(speaker, text), speaker, candidates[text]) for text in selected_texts]
    manifest = pd.DataFrame(rows, columns=["audio", "speaker", "text"])
    if to is not None:
        write_new_csv(Path(to).expanduser(), format_csv(list(manifest), rows))
    coverage = _tabulate_coverage(objective, selected_texts, [*texts, *recorded_texts])
    return PromptSelection(manifest, coverage, aligned.lexicon.unit, caveats)


def sanitize_file_name(name: str) -> str:
    """Replace the characters of `name` that are unsafe in a file name."""
    return re.sub(r"\W+", "-", name).strip("-") or "speaker"


def _create_audio_path(speaker: str, text: str) -> str:
    """Name the file after its text, so that a later manifest never assigns an existing file to another sentence."""
    return f"{sanitize_file_name(speaker)}/{hash_json([speaker, text])[:_FILE_NAME_DIGEST_LENGTH]}.wav"


def _read_candidates(sentences: Path | str | Iterable[str] | None, aligned: AlignedResults) -> Iterable[str]:
    if isinstance(sentences, Path | str):
        return read_lines(Path(sentences).expanduser(), max_megabytes=_MAX_FILE_MEGABYTES)
    if sentences is not None:
        return sentences
    if aligned.lexicon.unit != "phoneme":
        language = get_base_language(aligned.language or "")
        raise ConfigError(
            f"The built-in sentences are English, and these results are {f'in {language!r}' if language else 'not'}. "
            f"Supply a file with one sentence on each line as {format_parameter('sentences')}."
        )
    return files("dyssweep.analysis.phonemes").joinpath("sentences.txt").read_text("utf-8").splitlines()


def _normalize_candidates(lines: Iterable[str], language: str, caveats: list[str]) -> dict[str, str]:
    """Map each normalised candidate to its first spelling. A caveat counts the lines that are too long."""
    candidates: dict[str, str] = {}
    long_count = 0
    for line in lines:
        text = normalize_text(line, language)
        if len(split_tokens(text)) > _MAX_WORDS * (1 + has_unspaced_script(text)):
            long_count += 1
        elif text:
            candidates.setdefault(text, " ".join(line.split()))
    advice = f"Write one sentence of at most {_MAX_WORDS} words on each line."
    if not candidates:
        raise ConfigError(f"{format_parameter('sentences')} has no usable sentence. {advice}")
    if long_count:
        caveats.append(f"Skipped as too long: {format_count(long_count, 'line')}. {advice}")
    return candidates


def _load_recorded_texts(results: ResultSource, speaker: str, language: str, caveats: list[str]) -> set[str]:
    """Return the speaker's texts in the sweep's corpus, which include the folds that no trial has tested yet."""
    problem = "These results do not name their corpus."
    settings = results.manifest.corpus if results.manifest else {}
    is_demo = settings.get("kind") == "demo"
    path = results.manifest.manifest if results.manifest and not is_demo else None
    if path or is_demo:
        corpus_settings = CorpusSettings(**settings, path=Path(path) if path else None)
        try:
            loader = CorpusLoader(corpus_settings, language)
            corpus = loader.load_speakers(loader.resolve_speakers([speaker]))
        except DyssweepError as error:
            problem = f"The sweep's corpus cannot be read: {error}"
        else:
            prompts = (normalize_text(recording.utterance.prompt or "", language) for recording in corpus.recordings)
            return {recording.normalized_text for recording in corpus.recordings}.union(prompts)
    caveats.append(f"{problem} Only the texts in the results are known to be recorded, and are excluded.")
    return set()


def _iter_prompt_names(frame: pd.DataFrame, language: str) -> Iterator[str]:
    """Yield the normalised column `prompt`, which can differ from what the speaker said."""
    if "prompt" in frame.columns:
        yield from (normalize_text(str(prompt), language) for prompt in frame["prompt"].dropna().unique())


def _exclude_overlapping(texts: list[str], excluded_texts: list[str], overlap: float) -> list[str]:
    """Return the `texts` that are not near-duplicates of `excluded_texts`, nor equal to one but for spaces."""
    is_duplicate = np.zeros(len(texts), bool)
    if overlap < 1:
        sentences = [text for text in excluded_texts if is_sentence(text)]
        index = SentenceIndex([*texts, *sentences], overlap)
        for rows, _ in index.iter_pairs(np.arange(len(texts)), len(texts) + np.arange(len(sentences))):
            is_duplicate[rows] = True
    keys = {text.replace(" ", "") for text in excluded_texts}
    return [text for row, text in enumerate(texts) if not is_duplicate[row] and text.replace(" ", "") not in keys]


def _select_distinct(objective: CoverageObjective, texts: list[str], count: int, overlap: float) -> list[str]:
    """Return up to `count` of the best `texts`, no two of which are near-duplicates."""
    index = SentenceIndex(texts, overlap)
    selected_rows: list[int] = []

    def is_duplicate(row: int) -> bool:
        pairs = index.iter_pairs(np.array([row]), np.array(selected_rows, np.intp))
        return overlap < 1 and any(len(rows) for rows, _ in pairs)

    for row in objective.iter_best(texts, is_duplicate):
        selected_rows.append(row)
        if len(selected_rows) == count:
            break
    return [texts[row] for row in selected_rows]


def _tabulate_coverage(objective: CoverageObjective, selected_texts: list[str], texts: Sequence[str]) -> pd.DataFrame:
    """Count in `selected_texts` each failing or missing cell that occurs in any of `texts`."""
    counts: Counter[Cell] = sum(map(objective.count_cells, selected_texts), Counter())
    rows = [
        (*cell, "failing" if objective.is_failing(cell) else "missing", counts[cell])
        for cell in sorted(objective.count_cells(" ".join(texts)))
        if objective.is_failing(cell) or objective.is_missing(cell)
    ]
    return pd.DataFrame(rows, columns=["symbol", "position", "reason", "count"])
