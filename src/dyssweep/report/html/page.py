"""Writing the report as one self-contained HTML file."""

from pathlib import Path

from dyssweep.analysis.options import TABLE_NAMES
from dyssweep.common.files import check_output_path, write_file
from dyssweep.corpus.config import CorpusSettings
from dyssweep.errors import ConfigError, format_parameter
from dyssweep.report import OutputFormat
from dyssweep.report.data import ReportData
from dyssweep.report.html.charts import build_chart_data
from dyssweep.report.html.paths import remove_directories
from dyssweep.report.html.templates import is_generated_page, render_template
from dyssweep.report.html.transcripts import SubjectTranscripts, build_transcripts
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.alignment import build_hardest_prompts_table, build_profile_table
from dyssweep.report.tables.builders import build_table
from dyssweep.report.tables.formats import render_tables
from dyssweep.report.tables.opening import build_opening_tables
from dyssweep.report.tables.phonemes import build_error_tables
from dyssweep.report.text.methods import build_methods_paragraph
from dyssweep.report.text.summary import build_summary
from dyssweep.storage.records import SweepManifest
from dyssweep.storage.sweep_store import SweepStore

_GENERATOR = "dyssweep"
_EXPORT_FORMATS: tuple[OutputFormat, ...] = ("latex", "markdown", "csv")


def write_report_page(
    data: ReportData, to: Path | None = None, *, audio: bool = False, corpus_manifest: Path | None = None
) -> Path:
    """Write the report, and return its path.

    Args:
        data: The analysis to report.
        to: The output file or directory. Default: the sweep directory, or beside the results file.
        audio: Whether to embed the recordings.
        corpus_manifest: The corpus to read the recordings from. Default: the one that the sweep was launched with.

    Raises:
        ConfigError: If the audio options conflict with each other or with the results.
        CorpusError: If the recordings cannot be embedded.
        OutputExistsError: If the output path holds a file that is not a report.
    """
    if corpus_manifest and not audio:
        raise ConfigError(
            f"{format_parameter('manifest')} is only used to locate the audio. Omit it, or set "
            f"{format_parameter('audio')}."
        )
    output_path = _resolve_output_path(data.source, to, has_audio=audio)
    transcripts = build_transcripts(data.analysis) if data.analysis and data.comparisons else []
    if audio:
        _embed_audio(transcripts, _get_corpus_settings(data.source.manifest, corpus_manifest), data.source)
    for subject in transcripts:
        names = remove_directories(recording["id"] for recording in subject["recordings"])
        for recording in subject["recordings"]:
            recording["id"] = names[recording["id"]]
    write_file(output_path, _render_report(data, transcripts, has_audio=audio))
    if data.source.manifest and data.source.path:
        store = SweepStore(data.source.path)
        if output_path.resolve() == store.report_path.resolve():
            store.outdated_report_path.unlink(missing_ok=True)
    return output_path


def _render_report(data: ReportData, transcripts: list[SubjectTranscripts], *, has_audio: bool) -> str:
    exports = {}
    if data.comparisons:
        exports = {output_format: render_tables(data, output_format) for output_format in _EXPORT_FORMATS}
    profiles = data.source.profiles
    alignment_tables = [build_profile_table(profiles), build_hardest_prompts_table(profiles)] if profiles else []
    return render_template(
        "report.html.j2",
        generator=_GENERATOR,
        data=data,
        summary=build_summary(data),
        opening_tables=build_opening_tables(data),
        tables={name: build_table(data, name) for name in TABLE_NAMES},
        alignment_tables=alignment_tables,
        error_tables=build_error_tables(data),
        methods=build_methods_paragraph(data),
        exports=exports,
        charts=build_chart_data(data),
        transcripts=transcripts,
        has_audio=has_audio,
    )


def _resolve_output_path(source: ResultSource, to: Path | None, *, has_audio: bool) -> Path:
    file_name = "report-with-audio.html" if has_audio else "report.html"
    sweep_directory = source.path if source.manifest else None
    if to is not None:
        path = to
    elif sweep_directory:
        return sweep_directory / file_name
    elif source.path:
        path = source.path.with_name(f"{source.path.stem}-{file_name}")
    else:
        path = Path(file_name)
    if path.is_dir():
        path /= file_name

    if has_audio and sweep_directory and path.resolve() == SweepStore(sweep_directory).report_path.resolve():
        raise ConfigError(
            f"{path} is uploaded to MLflow, so it never holds audio. Choose another path with {format_parameter('to')}."
        )
    check_output_path(path, lambda existing_path: is_generated_page(existing_path, _GENERATOR), parameter="to")
    return path


def _get_corpus_settings(sweep: SweepManifest | None, corpus_manifest: Path | None) -> CorpusSettings:
    """Return the sweep's corpus settings, with `corpus_manifest` as the path if it is set."""
    original_path = sweep.manifest if sweep else None
    path = corpus_manifest or original_path
    if not path:
        raise ConfigError(
            "These results do not record where their audio is. "
            f"Pass their corpus manifest as {format_parameter('manifest')}."
        )
    settings = dict(sweep.corpus) if sweep else {}
    is_original_corpus = str(path) == original_path and settings.get("kind") != "demo"
    if Path(path).is_file() and not is_original_corpus:
        # The file is a corpus manifest, so the settings for the original corpus's layout do not apply.
        settings.pop("kind", None)
        settings.pop("microphone", None)
    return CorpusSettings(**settings, path=Path(path))


def _embed_audio(transcripts: list[SubjectTranscripts], corpus: CorpusSettings, source: ResultSource) -> None:
    """Set the `audio` of every recording in `transcripts`."""
    from dyssweep.report.html.audio import encode_recordings  # the audio libraries are slow to import

    if not transcripts:
        raise ConfigError(
            f"Audio is embedded beside the transcripts, and these results have none. Omit {format_parameter('audio')}."
        )
    recordings = [(subject["speaker"], recording) for subject in transcripts for recording in subject["recordings"]]
    urls = encode_recordings(corpus, [(speaker, recording["id"]) for speaker, recording in recordings], source.results)
    for speaker, recording in recordings:
        recording["audio"] = urls[speaker, recording["id"]]
