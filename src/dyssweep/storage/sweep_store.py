"""A sweep directory. The trial results are the source of truth, and the tables and the report are derived from them."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from dyssweep.common.files import check_output_path, read_directory, write_file
from dyssweep.errors import DamagedFileError, OutputExistsError, StorageError, format_parameter
from dyssweep.storage.integrity import ADAPTER_WEIGHTS_FILE, find_adapter_damage, summarize_result_file
from dyssweep.storage.records import (
    Candidate,
    ClusterJobRecord,
    ExperimentRef,
    StudyRecord,
    SweepManifest,
    TrialResult,
    load_record,
)
from dyssweep.storage.trial_store import ADAPTER_DIRECTORY, RESULT_FILE, RUNS_DIRECTORY, TrialStore

MANIFEST_FILE = "sweep.json"
EXCLUSIONS_FILE = "left-out.csv"


class SweepStore(TrialStore):
    """Adds a sweep's manifest, search candidates, cluster job and derived files to a `TrialStore`."""

    @classmethod
    def open(cls, path: Path | str | None = None) -> Self:
        """Return the store of an existing sweep.

        Args:
            path: The sweep directory. The default is the most recently launched sweep among the working directory,
                its subdirectories and those of `RUNS_DIRECTORY`.

        Raises:
            StorageError: If there is no such sweep.
        """
        if path is None:
            return cls._find_latest()
        if not Path(path).exists():
            raise StorageError(f"{path} does not exist. Check the path.")
        store = cls(Path(path))
        if not store._manifest_path.is_file():
            raise StorageError(f"{path} is not a sweep directory: it has no {MANIFEST_FILE}. Check the path.")
        return store

    @classmethod
    def _find_latest(cls) -> Self:
        stores = [
            cls(manifest_path.parent)
            for pattern in (".", "*", f"{RUNS_DIRECTORY}/*")
            for manifest_path in Path().glob(f"{pattern}/{MANIFEST_FILE}")
        ]
        stores = [store for store in stores if store._trials_directory.is_dir()]
        if not stores:
            raise StorageError(
                f"There is no sweep in {RUNS_DIRECTORY.absolute()}. Name its directory, or launch one first."
            )
        return max(stores, key=lambda store: store._manifest_path.stat().st_mtime)

    @property
    def results_path(self) -> Path:
        return self.path / "results.csv"

    @property
    def development_results_path(self) -> Path:
        return self.path / "development.csv"

    @property
    def exclusions_path(self) -> Path:
        return self.path / EXCLUSIONS_FILE

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def outdated_report_path(self) -> Path:
        """Where the previous report is kept, from the start of a launch until a new report is written."""
        return self.path / "report.outdated.html"

    def load_manifest(self) -> SweepManifest:
        if self._trials_directory.is_dir():
            fix = "Delete it and launch again; no result is lost."
        else:
            fix = "If dyssweep did not write it, use another directory."
        return load_record(SweepManifest, self._manifest_path, fix)

    def load_previous_manifest(self, sweep_name: str) -> SweepManifest | None:
        """Return the manifest from an earlier launch of the sweep `sweep_name`, or None if there was none.

        Raises:
            OutputExistsError: If the directory holds another sweep, or files that a launch would overwrite.
        """
        if self._manifest_path.exists():
            manifest = self.load_manifest()
            if manifest.name != sweep_name:
                raise OutputExistsError(
                    f"{self.path} holds the sweep '{manifest.name}', not '{sweep_name}'. "
                    f"Choose another {format_parameter('out')}."
                )
            return manifest
        if self.path.exists() and not self.path.is_dir():
            raise OutputExistsError(f"{self.path} is a file. Set {format_parameter('out')} to a directory.")
        for path in (self.results_path, self.exclusions_path, self.report_path, self.mlflow_database_path):
            check_output_path(path, lambda _: self._trials_directory.exists(), "out")
        return None

    def validate_development_results_path(self) -> None:
        """Raise `OutputExistsError` if `development_results_path` exists and this sweep did not write it."""
        check_output_path(self.development_results_path, lambda _: self._has_development_set(), "out")

    def save_manifest(self, manifest: SweepManifest) -> None:
        """Replace the manifest, and delete the development results that were derived from the previous one."""
        if self.development_results_path.exists() and self._has_development_set():
            self.development_results_path.unlink(missing_ok=True)
        self._trials_directory.mkdir(parents=True, exist_ok=True)
        write_file(self._manifest_path, manifest.model_dump_json(indent=1))

    def load_experiment_ref(self) -> ExperimentRef:
        manifest = self.load_manifest()
        return ExperimentRef(manifest.id, manifest.name, manifest.experiment, manifest.tracking_uri, manifest.synthetic)

    def load_result(self, key: str) -> TrialResult:
        return load_record(TrialResult, self._get_result_path(key), "Launch again to rerun that trial.")

    def get_finish_time(self, key: str) -> float | None:
        """Return when the trial `key` finished, or None if its result is unreadable. Its adapter may be damaged."""
        with suppress(FileNotFoundError, DamagedFileError):
            return summarize_result_file(self._get_result_path(key)).finished
        return None

    def read_adapter_files(self, key: str) -> dict[str, bytes]:
        """Return the files of the adapter of the trial `key`, by name.

        Raises:
            DamagedFileError: If a file is missing or truncated, or the weights do not have their recorded digest.
        """
        directory = self.get_adapter_directory(key)
        damage = find_adapter_damage(directory, summarize_result_file(self._get_result_path(key)).weights_digest)
        if damage:
            raise DamagedFileError(f"{damage}. Delete {directory}, and launch again to rerun that trial.")
        return read_directory(directory)

    def get_adapter_directory(self, key: str) -> Path:
        return self.get_trial_directory(key) / ADAPTER_DIRECTORY

    def load_candidates(self, study: StudyRecord) -> list[Candidate]:
        """Return the stored candidates of `study` in order of proposal, up to its number of candidates."""
        candidates = []
        for number in range(1, study.candidates + 1):
            path = self._get_candidate_path(study.key, number)
            if not path.exists():
                break
            fix = f"Delete {path.parent} and launch again to restart the study."
            candidates.append(load_record(Candidate, path, fix))
        return candidates

    def load_candidate_trial_keys(self) -> set[str]:
        """Return the trial keys of all stored candidates, including those of studies from earlier manifests."""
        keys: set[str] = set()
        for path in self._studies_directory.glob("*/*.json"):
            candidate = load_record(Candidate, path, "Delete it.")
            keys.update(trial.key for trial in candidate.trials)
        return keys

    def save_candidate(self, study_key: str, candidate: Candidate) -> None:
        """Store `candidate`, unless its number is already stored with other values.

        The first proposal for a number is final. A job that was left running on a cluster may have made another.
        """
        path = self._get_candidate_path(study_key, candidate.number)
        if path.exists():
            stored = load_record(Candidate, path, "Delete it.")
            if stored == candidate or stored.values != candidate.values:
                return
        write_file(path, candidate.model_dump_json(indent=1))

    def load_cluster_job(self) -> ClusterJobRecord | None:
        """Return the Ray Job whose results have not all been fetched, if there is one."""
        fix = "End the sweep's job with 'ray job stop', then delete this file."
        try:
            return load_record(ClusterJobRecord, self._cluster_job_path, fix)
        except FileNotFoundError:
            return None

    def save_cluster_job(self, job: ClusterJobRecord | None) -> None:
        """Store `job`, or delete the stored job if it is None."""
        if job is None:
            self._cluster_job_path.unlink(missing_ok=True)
        else:
            write_file(self._cluster_job_path, job.model_dump_json(indent=1))

    def _inspect_trial(self, key: str) -> str:
        result_path = self._get_result_path(key)
        summary = summarize_result_file(result_path)
        if not summary.has_adapter:
            return ""
        directory = self.get_adapter_directory(key)
        damage = find_adapter_damage(directory)
        # The result is written last. Hashing every adapter would take minutes, so only modified ones are hashed.
        if not damage and (directory / ADAPTER_WEIGHTS_FILE).stat().st_mtime_ns > result_path.stat().st_mtime_ns:
            return find_adapter_damage(directory, summary.weights_digest)
        return damage

    def _get_result_path(self, key: str) -> Path:
        return self.get_trial_directory(key) / RESULT_FILE

    @property
    def _manifest_path(self) -> Path:
        return self.path / MANIFEST_FILE

    @property
    def _cluster_job_path(self) -> Path:
        return self.path / "cluster.json"

    @property
    def _studies_directory(self) -> Path:
        return self.path / "searches"

    def _get_candidate_path(self, study_key: str, number: int) -> Path:
        return self._studies_directory / study_key / f"{number}.json"

    def _has_development_set(self) -> bool:
        return self._manifest_path.exists() and self.load_manifest().has_development
