"""The JSON records stored in a sweep directory.

Field names are the stored keys. Any change other than a new field with a default needs a new `FORMAT_VERSION` and a
migration.
"""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from dyssweep.common.formatting import format_short_repr
from dyssweep.config.parameters import ParameterRange, ParameterValues
from dyssweep.engine.decode_options import DecodeOptions, VocabularyMode
from dyssweep.errors import DamagedFileError, StorageError

FORMAT_VERSION = 1

ADAPTER_CARD_FILE = "dyssweep.json"
"""The file in an adapter's directory that stores its `AdapterMetadata`."""

AUDIO_DIGEST_LENGTH = 32
"""The number of leading hexadecimal digits of a `Recording.digest` that results and adapters store."""

NO_FOLD = -1
"""The fold of a trial that trains on all of a speaker's recordings."""

WARM_START_ARM = "warm start"
"""The arm name that is displayed for a warm-start trial."""

COHORT_SPEAKER = "(other speakers)"
"""The speaker of a warm-start trial. Using the target speaker's name would prevent two speakers from sharing it."""

Key = Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
"""A trial key. It is validated because it is used as a file name and may be received from a cluster."""

ExportLayout = Literal["adapter", "merged", "ctranslate2", "int8"]
"""What an export holds. `int8` is CTranslate2's format with quantised weights."""

SerializedRecipe = dict[str, Any]
"""A `Recipe` as JSON data. In an arm with a search, a range's text may replace any value or section."""

_Record = TypeVar("_Record", bound=BaseModel)

_IMPLICIT_RECIPE_VALUES: SerializedRecipe = {
    "adapter": {"method": "lora", "part": "both"},
    "train": {"reroll": 0},
    "extra_audio": None,
    "warm_start": None,
}
"""The values in effect where a stored recipe omits these keys. They must not follow changes to `Recipe`'s defaults."""

_SUMMED_FIELDS = ("errors", "words", "substitutions", "deletions", "insertions", "character_errors", "characters")


class TrialRecord(BaseModel, frozen=True):
    """One speaker, arm, seed and fold of a sweep, and the `key` of its result. A zero-shot trial has no `seed`."""

    speaker: str
    arm: str
    seed: int | None
    fold: int
    key: Key

    def __str__(self) -> str:
        if self.speaker == COHORT_SPEAKER:
            return self.arm
        seed = "" if self.seed is None else f" seed {self.seed}"
        fold = "on all recordings" if self.fold == NO_FOLD else f"fold {self.fold}"
        return f"{self.speaker} {self.arm}{seed} {fold}"


class Candidate(BaseModel):
    """One set of parameter values in a study, stored in `searches/KEY/NUMBER.json`.

    Attributes:
        number: The position in the order of proposal, from 1.
        values: The value of each of the study's ranges.
        state: `stopped` means that it was pruned, and `scored` that it completed every stage.
        stages: For each completed stage, the development WER over the trials so far, averaged over speakers. All
            candidates have the same trials at a given stage. Values from different stages are not comparable.
        speakers: Each speaker's development WER, once the candidate is scored.
        trials: The trials scheduled for it so far.
        problem: The error message, if it failed.
    """

    format: Literal[1] = 1
    number: int = Field(ge=1)
    values: ParameterValues
    state: Literal["running", "scored", "stopped", "failed"] = "running"
    stages: list[float] = []
    speakers: dict[str, float] = {}
    trials: list[TrialRecord] = []
    problem: str = ""

    @property
    def score(self) -> float | None:
        """The development WER at the last stage, or None unless the candidate is scored."""
        return self.stages[-1] if self.state == "scored" else None


class StudyChoice(BaseModel):
    """The winner of a study.

    Attributes:
        number: The winning candidate's number.
        recipe: Its complete recipe.
        keys: The key of each of its test trials, by the placeholder key that it replaces.
    """

    number: int
    recipe: SerializedRecipe
    keys: dict[Key, Key]


class StudyRecord(BaseModel):
    """One Optuna study: an arm with ranges, searched for one speaker or for all.

    Attributes:
        key: The name of the directory that holds its candidates.
        ranges: The ranges, by dotted name such as `train.learning_rate`.
        candidates: The number of candidates to evaluate. Stored candidates beyond this number are ignored.
        stages: A candidate's cumulative trial count at the end of each stage. The last is its total.
        choice: The winner, once it is selected.
    """

    key: str
    arm: str
    speakers: list[str]
    ranges: dict[str, ParameterRange]
    candidates: int
    stages: list[int]
    choice: StudyChoice | None = None

    def __str__(self) -> str:
        if len(self.speakers) == 1:
            return f"{self.arm} for {self.speakers[0]}"
        return f"{self.arm} for {len(self.speakers)} speakers"


class EnrolmentSize(BaseModel):
    """The number (`clips`) and duration of a speaker's training recordings in one arm, averaged over its trials."""

    clips: float
    seconds: float


class SpeakerCoverage(BaseModel):
    """The number of a speaker's `folds`, and of the `prompts` that all of those folds test."""

    folds: int
    prompts: int


class LaunchArguments(BaseModel):
    """The arguments of `launch`, and the `working_directory` that their paths are relative to."""

    working_directory: str
    sweep_file: str
    overrides: list[str]
    local: bool
    address: str | None


class SweepManifest(BaseModel):
    """The experimental design of the latest launch, stored in `sweep.json`. Only its trials appear in the results.

    Attributes:
        id: A random identifier, which stays the same across launches.
        synthetic: Whether the speech is synthetic.
        settings: The `language`, `split` and `scoring` settings, which all arms share.
        arms: Each arm's complete recipe, with ranges as text such as `loguniform(0.0001, 0.003)`. An arm that
            overrides the enrolment also has the key `enrolment`. An untrained arm has only `model` and any `decode`.
        trials: Every trial. Those of a study have placeholder keys until it has a winner.
        searches: The studies.
        enrolments: The training set sizes, by trained arm and speaker.
        severities: The severity of each speaker whom the corpus rates.
        traits: Each speaker's other metadata.
        manifest: The path of the corpus.
        corpus: The other settings that the corpus was read with.
        corpus_kind: The corpus layout that was requested or detected. Earlier versions did not store it.
        skipped: The speakers who are excluded from warm starts.
        families: `whisper` or `ctc`, by model.
        has_development: Whether any split has a development set.
        notes: Caveats about the data, for readers of the results.
        coverage: What cross-validation would test, by speaker.
        launch: The arguments that repeat this launch. They contain paths, so they are never put in a report.
    """

    format: Literal[1] = 1
    id: str
    name: str
    baseline: str
    synthetic: bool
    settings: dict[str, Any]
    tracking_uri: str | None
    experiment: str
    arms: dict[str, SerializedRecipe]
    trials: list[TrialRecord]
    searches: list[StudyRecord] = []
    enrolments: dict[str, dict[str, EnrolmentSize]] = {}
    severities: dict[str, str] = {}
    traits: dict[str, dict[str, str]] = {}
    manifest: str | None = None
    corpus: dict[str, Any] = {}
    corpus_kind: str | None = None
    skipped: list[str] = []
    families: dict[str, str] = {}
    has_development: bool = False
    notes: list[str] = []
    coverage: dict[str, SpeakerCoverage] = {}
    launch: LaunchArguments | None = None

    __repr__ = format_short_repr

    @field_validator("arms")
    @classmethod
    def _complete_recipes(cls, arms: dict[str, SerializedRecipe]) -> dict[str, SerializedRecipe]:
        return {
            name: _fill_missing_keys(recipe, _IMPLICIT_RECIPE_VALUES) if "adapter" in recipe else recipe
            for name, recipe in arms.items()
        }

    @property
    def corpus_section(self) -> dict[str, Any]:
        """The `corpus` section of the sweep file. The built-in demo corpus has no path."""
        if self.manifest is None or self.corpus.get("kind") == "demo":
            return dict(self.corpus)
        return self.corpus | {"path": self.manifest}

    def get_recipe(self, arm: str, speaker: str) -> SerializedRecipe:
        """Return the recipe of `arm` for `speaker`, with the winner's values if a study has selected them."""
        for study in self.searches:
            if study.arm == arm and speaker in study.speakers and study.choice:
                return self.arms[arm] | study.choice.recipe
        return dict(self.arms[arm])

    def apply_choice(self, study_key: str, choice: StudyChoice) -> Self:
        """Return a copy in which the study has its winner, and its trials have their final keys.

        A choice whose placeholder keys are not in this manifest was made for another design, and is ignored.
        """
        if not choice.keys.keys() <= {trial.key for trial in self.trials}:
            return self
        trials = [
            trial.model_copy(update={"key": choice.keys[trial.key]}) if trial.key in choice.keys else trial
            for trial in self.trials
        ]
        studies = [
            study.model_copy(update={"choice": choice}) if study.key == study_key else study for study in self.searches
        ]
        return self.model_copy(update={"trials": trials, "searches": studies})

    def group_trials_by_key(self) -> dict[str, list[TrialRecord]]:
        """Return the trials by key. Arms with identical recipes share their keys."""
        trials_by_key: dict[str, list[TrialRecord]] = {}
        for trial in self.trials:
            trials_by_key.setdefault(trial.key, []).append(trial)
        return trials_by_key


def _fill_missing_keys(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    filled = dict(values)
    for key, default in defaults.items():
        value = filled.setdefault(key, default)
        if isinstance(value, dict) and isinstance(default, dict):
            filled[key] = _fill_missing_keys(value, default)
    return filled


class UtteranceResult(BaseModel):
    """One scored utterance. The fields are columns of the results table, in this order."""

    utterance: str
    prompt: str
    reference: str
    hypothesis: str
    errors: int
    words: int
    substitutions: int
    deletions: int
    insertions: int
    character_errors: int
    characters: int
    looped: bool
    seconds: float
    raw_reference: str
    raw_hypothesis: str
    seen: str = ""
    sap_transcript: str = ""
    audio_digest: str = ""


class TrialResult(BaseModel):
    """The result of one trial, stored in `trials/KEY/result.json`.

    Attributes:
        started: The start time, in seconds since the Unix epoch.
        finished: The end time, likewise.
        environment: The device, thread count, precision and library versions.
        losses: The training loss at each step.
        copies_left_out: The number of augmented copies that could not be trained on.
        rows: The scores on the test set.
        development_rows: The scores on the development set.
        diverged: The error message, if a candidate's trial diverged and so has no rows. Any other trial that
            diverges is stored as a failure.
        weights_digest: The SHA-256 digest of the adapter's weights file, if it is known.
        reused_seconds: The `work_seconds` of the trial whose adapter or transcripts this one reused.
        device_share: The fraction of a GPU that the trial's worker had, or 1 on a CPU.
    """

    format: Literal[1] = 1
    started: float
    finished: float
    environment: dict[str, str]
    losses: list[float]
    copies_left_out: int
    rows: list[UtteranceResult]
    development_rows: list[UtteranceResult] = []
    diverged: str = ""
    weights_digest: str = ""
    reused_seconds: float = 0.0
    device_share: float = 1.0

    @property
    def work_seconds(self) -> float:
        """The time that the result took to compute, including any reused work."""
        return self.finished - self.started + self.reused_seconds

    @property
    def has_adapter(self) -> bool:
        """Whether an adapter was stored with the result, as it is for every trained trial but a candidate's."""
        is_candidate = bool(self.development_rows) and not self.rows
        return bool(self.losses) and not self.diverged and not is_candidate

    def compute_metrics(self) -> dict[str, float]:
        """Return the error rates and totals, by MLflow metric name. A rate with a zero denominator is omitted."""
        rows_by_metric = {
            "wer_seen": [row for row in self.rows if row.seen == "seen"],
            "wer_unseen": [row for row in self.rows if row.seen == "unseen"],
            "development_wer": self.development_rows,
            "wer": self.rows,
        }
        metrics: dict[str, float] = {}
        for name, rows in rows_by_metric.items():
            word_count = sum(row.words for row in rows)
            if word_count:
                metrics[name] = sum(row.errors for row in rows) / word_count
        totals = {name: sum(getattr(row, name) for row in self.rows) for name in _SUMMED_FIELDS}
        if totals["characters"]:
            metrics["cer"] = totals["character_errors"] / totals["characters"]
        metrics |= totals
        metrics["loops"] = sum(row.looped for row in self.rows)
        metrics["copies_left_out"] = self.copies_left_out
        return metrics


class FailureRecord(BaseModel):
    """The Unix time and error message of a trial's latest failed attempt, stored in `failures/KEY.json`."""

    format: Literal[1] = 1
    finished: float
    message: str


class ClusterTarget(BaseModel, frozen=True):
    """A Ray cluster, identified by its cluster `file` or else by the `address` of its dashboard."""

    file: Path | None = None
    address: str = ""

    def __str__(self) -> str:
        return f"the cluster of {self.file}" if self.file else f"the cluster at {self.address}"


class ClusterJobRecord(BaseModel):
    """A Ray Job whose results have not all been fetched, stored in `cluster.json` under the field aliases.

    Attributes:
        job: The job's submission ID.
        work_hash: A hash of the requested trials and their resources.
        fetched: The number of the job's events that are stored locally.
        study_event_count: How many of those events updated a study, rather than ended a trial.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal[1] = 1
    cluster: ClusterTarget
    job: str = Field(pattern=r"^dyssweep-[0-9a-f]+$")
    work_hash: str = Field(alias="work")
    fetched: int = 0
    study_event_count: int = Field(default=0, alias="of_searches")

    @property
    def fetched_result_count(self) -> int:
        """The number of fetched events that ended a trial."""
        return self.fetched - self.study_event_count


class AdapterMetadata(BaseModel):
    """The base model's revision and the decoding options, stored in `dyssweep.json` in an adapter's directory.

    Attributes:
        training_audio: The start of the `Recording.digest` of each of the speaker's training recordings, if known.
    """

    format: Literal[1] = 1
    revision: str
    language: str
    tokens_per_second: float
    beams: int = 1
    vocabulary: tuple[str, ...] = ()
    vocabulary_mode: VocabularyMode = "bias"
    training_audio: tuple[str, ...] = ()

    @property
    def decode_options(self) -> DecodeOptions:
        return DecodeOptions(**{option.name: getattr(self, option.name) for option in fields(DecodeOptions)})


@dataclass(frozen=True)
class ExperimentRef:
    """The MLflow destination of a store's runs.

    Attributes:
        id: Distinguishes the parent run from others on a shared tracking server.
        name: The name of the parent run.
        experiment: The name of the MLflow experiment.
        tracking_uri: The tracking server, or None for the store's own database.
        synthetic: Whether the speech is synthetic.
    """

    id: str
    name: str
    experiment: str
    tracking_uri: str | None
    synthetic: bool

    @property
    def tags(self) -> dict[str, str]:
        """The tags that every run has."""
        return {"dyssweep.corpus": "synthetic"} if self.synthetic else {}


def load_record(record_type: type[_Record], path: Path, fix: str) -> _Record:
    """Read and validate the JSON file at `path`.

    Args:
        record_type: The pydantic model of the file.
        path: The file to read.
        fix: A sentence that tells the user what to do if the file is damaged.

    Raises:
        DamagedFileError: If the file is damaged.
        StorageError: If it has another format version.
    """
    content = path.read_bytes()
    try:
        return record_type.model_validate_json(content)
    except ValidationError as error:
        details = error.errors()
        if any(detail["loc"] == ("format",) for detail in details):
            version = json.loads(content)["format"]
            raise StorageError(
                f"{path} has format {version}, and this version reads format {FORMAT_VERSION}. Upgrade dyssweep."
            ) from None
        raise DamagedFileError(f"{path} is damaged ({details[0]['msg']}). {fix}") from None
