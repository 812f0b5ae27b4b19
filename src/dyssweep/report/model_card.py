"""The README of an exported model: its recipe, its held-out word error rate and its limitations."""

from collections.abc import Mapping
from importlib.metadata import version
from textwrap import indent

import yaml

from dyssweep.common.formatting import format_count
from dyssweep.config.parameters import shorten_path
from dyssweep.hub import Checkpoint
from dyssweep.report.data import ReportData, ReportRow
from dyssweep.report.recipes import list_untrained_counterparts
from dyssweep.report.tables.layout import Column, Table, render_markdown
from dyssweep.report.text.numbers import format_interval, format_points
from dyssweep.storage.records import EnrolmentSize, ExportLayout, SweepManifest, TrialRecord

_USAGE_BY_LAYOUT = {
    "adapter": "This is a PEFT adapter. Load it onto the base model with `peft.PeftModel.from_pretrained`",
    "merged": 'This is a merged model. Load it with `transformers.pipeline("automatic-speech-recognition", MODEL)`',
    "ctranslate2": "This is a CTranslate2 model. Load it with `faster_whisper.WhisperModel(MODEL)`",
    "int8": "This is a CTranslate2 model with 8-bit weights. The rates below were measured before quantisation. "
    "Load it with `faster_whisper.WhisperModel(MODEL)`",
}
_LIBRARY_BY_LAYOUT = {"adapter": "peft", "merged": "transformers", "ctranslate2": "ctranslate2", "int8": "ctranslate2"}
_COUNT_COLUMNS = ("prompts", "words", "seeds")


def render_model_card(
    report_data: ReportData,
    trial: TrialRecord,
    base_model: Checkpoint,
    retraining_size: EnrolmentSize | None,
    *,
    layout: ExportLayout,
) -> str:
    """Return a model card in Markdown. It contains no speaker's name, no transcript and no absolute path.

    Args:
        report_data: The analysis of the sweep that contains `trial`.
        trial: The trial that was exported, or whose recipe was retrained.
        base_model: The model that was adapted.
        retraining_size: The amount of audio that the recipe was retrained on, or None if it was not retrained.
        layout: What the export holds.
    """
    manifest = report_data.source.manifest
    assert manifest is not None
    language = manifest.settings["language"]
    recipe = manifest.get_recipe(trial.arm, trial.speaker)
    training_settings = {**recipe, "revision": base_model.revision, "seed": trial.seed, "language": language}
    if retraining_size:
        training_settings.pop("enrolment", None)  # retraining ignores the limit on enrolment
    evaluation_settings = {name: manifest.settings[name] for name in ("split", "scoring")}
    usage = _USAGE_BY_LAYOUT[layout]
    blocks = [
        _format_front_matter(base_model, language, layout),
        "# A speech recogniser for one speaker",
        f"{usage}, or run `dyssweep transcribe MODEL AUDIO`.",
        "## Training",
        f"{_describe_training(trial, retraining_size)} dyssweep {version('dyssweep')} trained it with this recipe:",
        _format_settings(training_settings),
        "## Held-out word error rate",
        render_markdown(_build_rate_table(report_data, manifest, trial)).strip(),
        _describe_rates(report_data, manifest, trial, is_retrained=retraining_size is not None),
        _format_settings(evaluation_settings),
        "## Limitations",
        _describe_limitations(manifest, recipe),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_front_matter(base_model: Checkpoint, language: str, layout: ExportLayout) -> str:
    """Return the YAML metadata that the Hugging Face Hub reads."""
    metadata = {
        "language": language,
        "library_name": _LIBRARY_BY_LAYOUT[layout],
        "pipeline_tag": "automatic-speech-recognition",
    }
    if not base_model.is_local:
        metadata["base_model"] = base_model.name
    return f"---\n{yaml.safe_dump(metadata)}---"


def _describe_training(trial: TrialRecord, retraining_size: EnrolmentSize | None) -> str:
    if retraining_size is None:
        return f"These weights are from the sweep's trial for fold {trial.fold}, with that fold's recordings held out."
    recordings = format_count(round(retraining_size.clips), "usable recording")
    minutes = retraining_size.seconds / 60
    return f"The model was trained on all the speaker's {recordings} ({minutes:.1f} minutes), with none held out."


def _build_rate_table(report_data: ReportData, manifest: SweepManifest, trial: TrialRecord) -> Table:
    """Return the speaker's WER with the exported arm, followed by that of its base model with the same decoding."""
    zero_shot_arms = list_untrained_counterparts(manifest, trial.arm)[:1]
    label_names = ["part", "arm"] if report_data.parts else ["arm"]
    columns = [Column(name, is_text=True) for name in label_names]
    columns += [Column(f"{report_data.metric} (%)"), Column(f"{report_data.confidence_level} CI")]
    columns += [Column(name) for name in _COUNT_COLUMNS]
    columns.append(Column("note", is_text=True))
    rows = []
    for arm in (trial.arm, *zero_shot_arms):
        for rate in report_data.rates:
            if rate["speaker"] == trial.speaker and rate["arm"] == arm:
                rows.append(_format_rate_row(rate, label_names))
    return Table(title="", columns=columns, rows=rows, notes=[])


def _format_rate_row(rate: ReportRow, label_names: list[str]) -> list[str]:
    labels = [str(rate[name]) for name in label_names]
    counts = [str(rate[name]) for name in _COUNT_COLUMNS]
    return [
        *labels,
        format_points(rate["wer"]),
        format_interval(rate["ci_low"], rate["ci_high"]),
        *counts,
        "; ".join(filter(None, (rate["note"], rate["loop_note"]))),
    ]


def _describe_rates(report_data: ReportData, manifest: SweepManifest, trial: TrialRecord, is_retrained: bool) -> str:
    sentences = [
        "These rates are for the recipe, over the sweep's trials. Each trial was tested on held-out recordings."
    ]
    if is_retrained:
        mean_count = manifest.enrolments[trial.arm][trial.speaker].clips
        sentences.append(
            f"Those trials trained on {mean_count:.0f} of the speaker's recordings on average. "
            "The exported weights have not been tested."
        )
    if report_data.source.unfinished_count:
        sentences.append("The sweep was incomplete, so the rates are from its completed trials only.")
    if "seen" in report_data.parts:
        sentences.append("A `seen` prompt is also in the speaker's largest training set, which makes it much easier.")
    if any(study.arm == trial.arm for study in manifest.searches):
        sentences.append(
            "A hyperparameter search selected the recipe on development prompts, which are excluded from these rates."
        )
    trained_arms = {record.arm for record in manifest.trials if record.seed is not None}
    if len(trained_arms) > 1:
        sentences.append(
            f"The sweep had {len(trained_arms)} trained arms. If this one was selected for its test WER, that WER is "
            "optimistically biased."
        )
    return " ".join(sentences)


def _describe_limitations(manifest: SweepManifest, recipe: Mapping[str, object]) -> str:
    sentences = ["The rates apply to this speaker, and to texts and recording conditions like those tested."]
    if manifest.synthetic:
        sentences.append("The speech is synthetic, so they do not apply to dysarthria.")
    training_data = "this speaker's recordings"
    if recipe.get("warm_start") or recipe.get("extra_audio"):
        training_data = "recordings of this speaker and of others"
    sentences += [
        f"The weights were trained on {training_data}, and can reveal their content. Share them only with consent.",
        "The base model's licence applies.",
    ]
    return " ".join(sentences)


def _format_settings(settings: dict[str, object]) -> str:
    """Return anonymised `settings` as YAML in an indented Markdown code block."""
    text = yaml.safe_dump(
        _anonymize_value(settings), sort_keys=False, default_flow_style=None, allow_unicode=True, width=116
    )
    return indent(text, "    ").rstrip()


def _anonymize_value(value: object) -> object:
    """Replace lists of speakers with counts, and shorten absolute paths, which can name a user, clinic or patient."""
    if isinstance(value, str):
        return shorten_path(value)
    if isinstance(value, list):
        return [_anonymize_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    anonymized = {}
    for key, item in value.items():
        if item is not None:
            anonymized[key] = format_count(len(item), "speaker") if key == "speakers" else _anonymize_value(item)
    return anonymized
