"""An evaluation's directory: trial results, cached features and summary files."""

import uuid
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError

from dyssweep.common.files import check_output_path, write_file
from dyssweep.corpus.types import is_synthetic
from dyssweep.errors import OutputExistsError, StorageError, format_parameter
from dyssweep.severity.config import EVALUATION_RECORD_FILE
from dyssweep.severity.evaluation.trials import EvaluationTrialResult, SpeakerFeatures
from dyssweep.severity.types import RecordingFeatures
from dyssweep.storage.records import ExperimentRef, load_record
from dyssweep.storage.trial_store import RESULT_FILE, TrialStore

_MLFLOW_EXPERIMENT = "severity"
_FIELDS_BY_TENSOR_NAME = {
    "measures": "measures",
    "states": "embeddings",
    "chunks": "chunks",
    "owners": "chunk_recording_indices",
}
"""Each field of `RecordingFeatures` is cached as the tensor `CONDITION.TENSOR_NAME`."""


class EvaluationRecord(BaseModel):
    """The contents of `evaluation.json`, which marks a directory as an evaluation's.

    Attributes:
        format: The version of the file format.
        id: Identifies the evaluation's parent run in MLflow.
        speakers: All the speakers of the corpus.
        synthetic: Whether the speech is synthetic.
        tracking_uri: The MLflow server, or None for the database in the directory.
    """

    format: Literal[1] = 1
    id: str
    speakers: list[str]
    synthetic: bool
    tracking_uri: str | None


class EvaluationStore(TrialStore):
    """The trial store of a severity evaluation, which also caches each speaker's features."""

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    @property
    def predictions_path(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def _record_path(self) -> Path:
        return self.path / EVALUATION_RECORD_FILE

    def load_experiment_ref(self) -> ExperimentRef:
        record = self._load_record()
        name = self.path.resolve().name
        return ExperimentRef(record.id, name, _MLFLOW_EXPERIMENT, record.tracking_uri, record.synthetic)

    def check_directory(self) -> None:
        """Raise `OutputExistsError` if the path holds anything other than an evaluation or hidden files."""

        def is_reusable(path: Path) -> bool:
            return self._record_path.exists() or (path.is_dir() and not any(path.glob("[!.]*")))

        check_output_path(self.path, is_reusable, "out")

    def check_speakers(self, speakers: Collection[str]) -> None:
        """Raise `OutputExistsError` if the directory holds an evaluation that includes none of `speakers`."""
        if self._record_path.exists() and set(self._load_record().speakers).isdisjoint(speakers):
            raise OutputExistsError(
                f"{self.path} holds an evaluation of other speakers. Set another path with {format_parameter('out')}."
            )

    def start_evaluation(self, speakers: Collection[str], tracking_uri: str | None) -> None:
        """Write the evaluation's record, and delete the summary files, which may be from a different design."""
        evaluation_id = self._load_record().id if self._record_path.exists() else uuid.uuid4().hex
        record = EvaluationRecord(
            id=evaluation_id, speakers=list(speakers), tracking_uri=tracking_uri, synthetic=is_synthetic(speakers)
        )
        write_file(self._record_path, record.model_dump_json(indent=1))
        self.summary_path.unlink(missing_ok=True)
        self.predictions_path.unlink(missing_ok=True)

    def load_result(self, key: str) -> EvaluationTrialResult:
        """Return the result of the completed trial `key`."""
        directory = self.get_trial_directory(key)
        return load_record(EvaluationTrialResult, directory / RESULT_FILE, f"Delete {directory} to rerun the trial.")

    def save_features(self, key: str, speaker_features: SpeakerFeatures) -> None:
        """Cache one speaker's features under `key`."""
        tensors = {}
        for condition, features in speaker_features.items():
            for tensor_name, field_name in _FIELDS_BY_TENSOR_NAME.items():
                tensors[f"{condition}.{tensor_name}"] = getattr(features, field_name)
        write_file(self._get_features_path(key), safetensors.numpy.save(tensors))

    def load_features(self, key: str) -> SpeakerFeatures | None:
        """Return the features cached under `key`, or None. Raises `StorageError` if the file is damaged."""
        path = self._get_features_path(key)
        if not path.exists():
            return None
        try:
            tensors = safetensors.numpy.load_file(path)
        except SafetensorError as error:
            raise StorageError(f"{path} is damaged ({error}). Delete it to extract the features again.") from None
        fields_by_condition: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for name in sorted(tensors):
            condition, _, tensor_name = name.partition(".")
            fields_by_condition[condition][_FIELDS_BY_TENSOR_NAME[tensor_name]] = tensors[name]
        return {condition: RecordingFeatures(**fields) for condition, fields in fields_by_condition.items()}

    def _inspect_trial(self, key: str) -> str:
        self.load_result(key)
        return ""

    def _get_features_path(self, key: str) -> Path:
        return self.path / "features" / f"{key}.safetensors"

    def _load_record(self) -> EvaluationRecord:
        return load_record(EvaluationRecord, self._record_path, f"Choose another path with {format_parameter('out')}.")
