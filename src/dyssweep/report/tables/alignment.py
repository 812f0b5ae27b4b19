"""Tables and summaries of the alignment of two recordings, and of a corpus's speaker profiles."""

import json
from typing import TYPE_CHECKING, Literal

from dyssweep.alignment.profiles import CorpusProfile, SpeakerProfile
from dyssweep.common.formatting import format_count
from dyssweep.common.tables import format_csv
from dyssweep.report.tables.layout import Column, Table, format_paragraphs, render_plain
from dyssweep.report.text.numbers import format_list, format_points

if TYPE_CHECKING:
    from dyssweep.alignment.result import RecordingAlignment
    from dyssweep.alignment.segments import Segment

AlignmentFormat = Literal["table", "json", "csv"]

_INSERTION_KINDS = ("pause", "repeat", "extra")
_MAX_LISTED_SENTENCES = 2
_SEGMENT_CSV_COLUMNS = ["kind", "sample_start", "sample_end", "reference_start", "reference_end", "tempo", "cost"]


def render_alignment(alignment: "RecordingAlignment", format: AlignmentFormat, width: int | None) -> str:
    """Return the output of `dyssweep align` for two recordings. `width` is the terminal's, or None not to wrap."""
    if format == "json":
        return json.dumps(alignment.as_dict())
    if format == "csv":
        rows = [
            [segment["kind"], *segment["sample"], *segment["reference"], segment["tempo"], segment["cost"]]
            for segment in alignment.as_dict()["stretches"]
        ]
        return format_csv(_SEGMENT_CSV_COLUMNS, rows).rstrip()
    summary = format_paragraphs(summarize_alignment(alignment), width)
    return f"{summary}\n\n{render_plain(build_segment_table(alignment), width)}"


def render_corpus_profile(profile: CorpusProfile, format: AlignmentFormat, width: int | None) -> str:
    """Return the output of `dyssweep align` for a corpus. `width` is the terminal's, or None not to wrap."""
    if format == "json":
        return profile.model_dump_json(indent=1)
    if format == "csv":
        rows = [_build_csv_row(speaker) for speaker in profile.speakers]
        return format_csv(list(SpeakerProfile.model_fields), rows).rstrip()
    tables = [build_profile_table(profile), build_hardest_prompts_table(profile)]
    return "\n\n".join(render_plain(table, width) for table in tables).rstrip()


def summarize_alignment(alignment: "RecordingAlignment") -> list[str]:
    """Return a sentence each on the tempo, the cost, and with Drop-DTW the dropped fractions."""
    sentences = [
        f"The sample has {alignment.tempo:.2f} times the reference's tempo: its speech lasts "
        f"{alignment.sample.speech_seconds:.2f} s, and the reference's {alignment.reference.speech_seconds:.2f} s.",
        f"The mean cosine distance between matched frames (the cost) is {alignment.cost:.3f} on {alignment.features}. "
        f"Identical audio costs 0, and a random pair of frames {alignment.cost_scale.interpolate(1):.2f}.",
    ]
    if alignment.may_drop:
        sentences.append(
            f"Drop-DTW dropped {alignment.dropped_share('sample'):.0%} of the sample's speech, and "
            f"{alignment.dropped_share('reference'):.0%} of the reference's is missing from the sample."
        )
    return sentences


def build_segment_table(alignment: "RecordingAlignment") -> Table:
    """Return a table with a row for each segment of `alignment`."""
    from dyssweep.alignment.segments import TEMPO_RATIO_THRESHOLD  # a sweep's report must not import Numba

    columns = [Column("segment", is_text=True), *map(Column, ("sample (s)", "reference (s)", "tempo", "cost"))]
    rows = [_build_segment_row(segment) for segment in alignment.stretches]
    if rows:
        note = f"Drawn out and rushed mean over {TEMPO_RATIO_THRESHOLD} times slower or faster than the median tempo."
    else:
        note = "No segment differs markedly from the reference."
    return Table("Segments", columns, rows, [note])


def build_profile_table(profile: CorpusProfile) -> Table:
    """Return a table with each speaker's tempo, cost and dropped fractions relative to the controls."""
    columns = [
        Column("speaker", is_text=True),
        *map(Column, ("recordings", "tempo", "middle 80%", "cost", "dropped %", "missing %")),
        Column("tempo rates to try", is_text=True),
    ]
    rows = [_build_profile_row(speaker) for speaker in profile.speakers]
    return Table("Alignment with the controls", columns, rows, _build_profile_notes(profile))


def build_hardest_prompts_table(profile: CorpusProfile) -> Table:
    """Return a table with the words and sentences on which each speaker differs most from the controls."""
    columns = [Column(heading, is_text=True) for heading in ("speaker", "hardest words", "hardest sentences")]
    rows = []
    for speaker in profile.speakers:
        if not speaker.control and (speaker.hardest_words or speaker.hardest_sentences):
            sentences = speaker.hardest_sentences[:_MAX_LISTED_SENTENCES]
            rows.append([speaker.speaker, ", ".join(speaker.hardest_words), "; ".join(sentences)])
    note = (
        "Prompts are ranked by their alignment cost above the controls', highest first. Only words that were read in "
        "isolation are ranked as words. One recording is weak evidence."
    )
    return Table("Hardest prompts", columns, rows, [note] if rows else [])


def _build_segment_row(segment: "Segment") -> list[str]:
    return [
        f"dropped: {segment.kind}" if segment.kind in _INSERTION_KINDS else segment.kind,
        _format_span(*segment.sample),
        _format_span(*segment.reference),
        _format_number(segment.tempo),
        _format_number(segment.cost),
    ]


def _build_profile_row(speaker: SpeakerProfile) -> list[str]:
    return [
        f"{speaker.speaker} (control)" if speaker.control else speaker.speaker,
        f"{speaker.takes:,} of {speaker.takes + speaker.unpaired:,}",
        _format_number(speaker.tempo),
        f"{speaker.tempo_low:.2f} to {speaker.tempo_high:.2f}" if speaker.tempo_low else "",
        _format_number(speaker.cost, decimals=3),
        _format_share(speaker.dropped_share),
        _format_share(speaker.missing_share),
        json.dumps(speaker.suggested_rates) if speaker.suggested_rates else "",
    ]


def _build_csv_row(speaker: SpeakerProfile) -> list[object]:
    values = speaker.model_dump().values()
    return [json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value for value in values]


def _build_profile_notes(profile: CorpusProfile) -> list[str]:
    if len(profile.controls) > 1:
        confound_size = "Each control's row, which compares it with the other controls, shows by how much."
    else:
        confound_size = "A second control would show by how much."
    notes = [
        f"Each recording was aligned with the same text from {format_list(profile.controls)}, on {profile.features}, "
        f"on {profile.date}. A tempo under 1 is slower than theirs.",
        f"Differences in voice, microphone and room acoustics inflate the cost and the dropped share. {confound_size}",
    ]
    example_rates = next((speaker.suggested_rates for speaker in profile.speakers if speaker.suggested_rates), None)
    if example_rates:
        notes.append(
            "The rates span the speaker's slow and fast recordings, and the controls' tempo. Test whether they help "
            f"with a sweep arm such as {{augment: [{{tempo: {{rates: {example_rates}}}}}]}}."
        )
    unpaired_names = [speaker.speaker for speaker in profile.speakers if not speaker.takes]
    if unpaired_names:
        speaker_count = format_count(len(unpaired_names), "speaker")
        notes.append(f"{speaker_count} had no text in common with a control: {format_list(unpaired_names)}.")
    if profile.synthetic:
        notes.append("The speech is synthetic, so these figures say nothing about dysarthria.")
    return notes


def _format_span(start: float, end: float) -> str:
    return f"{start:.2f} to {end:.2f}" if end > start else f"at {start:.2f}"


def _format_number(value: float | None, decimals: int = 2) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _format_share(share: float | None) -> str:
    return "" if share is None else format_points(share)
