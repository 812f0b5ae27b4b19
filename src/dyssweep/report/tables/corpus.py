"""The output of `dyssweep corpus`: each speaker's recordings and exclusions, as a table, JSON or CSV."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Literal

from dyssweep.common.formatting import format_count, format_items
from dyssweep.common.tables import format_csv
from dyssweep.corpus.clipping import MAX_UNUSED_FILES, ClippingCount, count_clipping
from dyssweep.corpus.loader import Corpus, Speaker
from dyssweep.corpus.recordings import Recording, UntrainableReason
from dyssweep.corpus.types import TRAITS, Exclusion
from dyssweep.errors import format_parameter
from dyssweep.report.tables.layout import align_columns, format_paragraphs

_MAX_EXAMPLES_PER_REASON = 3
_KIND_TITLES = {
    "torgo": "TORGO",
    "uaspeech": "UA-Speech",
    "sap": "SAP",
    "kaldi": "Kaldi",
    "euphonia": "Project Euphonia",
    "demo": "Synthetic demo",
}
_ALWAYS_SHOWN_COLUMNS = ("speaker", "clips", "minutes", "prompts", "left_out")
_HEADINGS = {"clips": "recordings", "test_only": "test only", "left_out": "excluded", "why": "reasons"}

_SpeakerSummary = dict[str, str | int | float]
"""One speaker's statistics, by JSON key and CSV column."""


def render_corpus_summary(corpus: Corpus, output_format: Literal["table", "json", "csv"]) -> str:
    """Return the summary of `corpus` in `output_format`. Only JSON lists every exclusion."""
    summaries = [_summarize_speaker(speaker) for speaker in corpus.speakers.values()]
    rejected_files = [exclusion for speaker in corpus.speakers.values() for exclusion in speaker.passed_over]
    clipping = {name: count_clipping(speaker.recordings) for name, speaker in corpus.speakers.items()}
    if output_format == "csv":
        rows = (
            [*summary.values(), _format_clipping(counts)]
            for summary, counts in zip(summaries, clipping.values(), strict=True)
        )
        return format_csv([*summaries[0], "clipping"], rows).rstrip()
    if output_format == "json":
        document = {
            "kind": corpus.kind,
            "path": str(corpus.path),
            "remarks": corpus.remarks,
            "speakers": summaries,
            "clipping": [{"speaker": name, **count._asdict()} for name, counts in clipping.items() for count in counts],
            "left_out": [asdict(exclusion) for exclusion in corpus.left_out],
            "passed_over": [asdict(exclusion) for exclusion in rejected_files],
        }
        return json.dumps(document, indent=1)
    sections = [
        _render_speaker_table(summaries),
        format_paragraphs(_describe_corpus(corpus)),
        _render_clipping(clipping),
        format_paragraphs(_describe_exclusions("Excluded", corpus.left_out)),
        format_paragraphs(_describe_exclusions("Replaced by another microphone's file", rejected_files)),
    ]
    return "\n\n".join(section for section in sections if section)


def _summarize_speaker(speaker: Speaker) -> _SpeakerSummary:
    recordings = speaker.recordings
    reason_counts = speaker.count_exclusion_reasons().most_common()
    return {
        "speaker": speaker.name,
        **{trait: speaker.traits.get(trait, "") for trait in TRAITS},
        "clips": len(recordings),
        "minutes": round(_sum_minutes(recordings), 2),
        "prompts": len({recording.prompt for recording in recordings}),
        "texts": len({recording.normalized_text for recording in recordings}),
        "sentences": sum(recording.is_sentence for recording in recordings),
        "sessions": len({recording.get_label("session") for recording in recordings} - {""}),
        "test_only": sum(recording.untrainable_reason is not None for recording in recordings),
        "clipped": sum(recording.is_clipped for recording in recordings),
        "left_out": len(speaker.left_out),
        "why": ", ".join(f"{reason} {count}" for reason, count in reason_counts),
    }


def _sum_minutes(recordings: Iterable[Recording]) -> float:
    return sum(recording.seconds for recording in recordings) / 60


def _render_speaker_table(summaries: Sequence[_SpeakerSummary]) -> str:
    """Render one row for each speaker, omitting the optional columns that are empty or zero for all speakers."""
    first_summary = summaries[0]
    columns = [
        column
        for column in first_summary
        if column in _ALWAYS_SHOWN_COLUMNS or any(summary[column] for summary in summaries)
    ]
    headings = [_HEADINGS.get(column, column) for column in columns]
    rows = []
    for summary in summaries:
        rows.append([_format_cell(summary[column]) for column in columns])
    numeric_indices = [index for index, column in enumerate(columns) if not isinstance(first_summary[column], str)]
    return align_columns(headings, rows, numeric_indices)


def _format_cell(value: str | int | float) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _format_clipping(counts: Iterable[ClippingCount]) -> str:
    return ", ".join(f"{count.microphone} {count.clipped} of {count.checked}".lstrip() for count in counts)


def _render_clipping(clipping: Mapping[str, Sequence[ClippingCount]]) -> str:
    """Render one row for each microphone of each speaker who has a clipped file."""
    rows = [
        [name, count.microphone or "-", str(count.clipped), str(count.checked), f"{count.clipped / count.checked:.0%}"]
        for name, counts in clipping.items()
        if any(count.clipped for count in counts)
        for count in counts
    ]
    if not rows:
        return ""
    caption = "Clipping, which can raise WER. Clipped recordings are still used."
    if any(len(counts) > 1 for counts in clipping.values()):
        caption += f" Up to {MAX_UNUSED_FILES} unused files are checked for each speaker and microphone."
    table = align_columns(["speaker", "microphone", "clipped", "checked", "share"], rows, [2, 3, 4])
    return f"{format_paragraphs([caption])}\n{table}"


def _describe_corpus(corpus: Corpus) -> Iterator[str]:
    recordings = corpus.recordings
    title = _KIND_TITLES.get(corpus.kind, "Manifest")
    yield (
        f"{title} at {corpus.path}: {format_count(len(corpus.speakers), 'speaker')}, "
        f"{format_count(len(recordings), 'recording')}, {_sum_minutes(recordings):,.1f} minutes."
    )
    yield from corpus.remarks
    yield "Repetitions of a text, near-duplicate sentences and identical audio count as one prompt."
    yield from _describe_microphones(recordings)
    yield from _describe_untrainable(recordings)


def _describe_microphones(recordings: Sequence[Recording]) -> Iterator[str]:
    counts = Counter(recording.source.microphone for recording in recordings if recording.source.microphone)
    if not counts:
        return
    breakdown = format_items(f"{microphone} {count:,}" for microphone, count in counts.most_common())
    unused_count = sum(len(recording.utterance.audio) - 1 for recording in recordings)
    yield (
        f"Each utterance has one recording, from one microphone: {breakdown}. "
        f"These utterances have {format_count(unused_count, 'other file')}."
    )


def _describe_untrainable(recordings: Sequence[Recording]) -> Iterator[str]:
    counts = Counter(recording.untrainable_reason for recording in recordings if recording.untrainable_reason)
    for reason, count in counts.items():
        action = "transcribed in full" if reason is UntrainableReason.EXCEEDS_WINDOW else "transcribed"
        yield f"Test only: {format_count(count, 'recording')} {reason} can be {action}, but not trained on."


def _describe_exclusions(heading: str, exclusions: Iterable[Exclusion]) -> Iterator[str]:
    """Yield the count and a few examples of each reason, most frequent first."""
    details_by_reason = defaultdict(list)
    for exclusion in exclusions:
        details_by_reason[exclusion.reason].append(exclusion.detail)
    for reason, details in sorted(details_by_reason.items(), key=lambda item: len(item[1]), reverse=True):
        yield f"{heading}, {reason}: {len(details):,}"
        for detail in details[:_MAX_EXAMPLES_PER_REASON]:
            yield f"  {detail}"
        omitted_count = len(details) - _MAX_EXAMPLES_PER_REASON
        if omitted_count > 0:
            yield f"  and {omitted_count:,} more, which {format_parameter('left_out')} FILE lists"
