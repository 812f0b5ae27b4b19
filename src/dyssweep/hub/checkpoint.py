"""Pinning a model to one revision, downloading it, and inspecting it on the hub without downloading its weights."""

import logging
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from dyssweep.common.model_json import read_model_json
from dyssweep.common.model_weights import PYTORCH, SAFETENSORS, WeightFormat, select_weight_format
from dyssweep.errors import ModelError
from dyssweep.hub import files
from dyssweep.hub.client import REQUEST_TIMEOUT_SECONDS, fetch_model_file, is_local_model, translate_hub_errors

logger = logging.getLogger(__name__)

_ACCESS_DENIED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


@dataclass(frozen=True)
class Checkpoint:
    """One revision of a model.

    Attributes:
        name: The model's name on the hub, or the absolute path of its directory.
        revision: The commit on the hub, or a hash of the directory's model files.
    """

    name: str
    revision: str

    @property
    def is_local(self) -> bool:
        return is_local_model(self.name)

    def has_moved_or_changed(self) -> bool:
        """Return whether this is a local directory that no longer holds `revision`."""
        if not self.is_local:
            return False
        directory = Path(self.name)
        return not directory.is_dir() or files.hash_model_directory(directory) != self.revision

    def find_cached_directory(self) -> Path | None:
        """Return the directory that holds the complete checkpoint, or None if it must be downloaded.

        Raises:
            ModelError: If it is a local directory, and a required file is missing or damaged.
        """
        if self.is_local:
            return files.validate_model_directory(Path(self.name))
        try:
            directory = self._get_snapshot(SAFETENSORS, local_files_only=True)
        except OSError as error:
            logger.debug("%s is not in the Hugging Face cache: %s", self.name, error)
            return None
        return None if files.find_missing_file(str(directory), files.list_file_names(directory)) else directory

    def download(self) -> Path:
        """Return the directory that holds the complete checkpoint, after downloading it if it is not cached.

        Raises:
            ModelError: If the download fails or a required file is missing or damaged.
        """
        directory = self.find_cached_directory()
        if directory is not None:
            return directory
        with translate_hub_errors(self.name):
            directory = self._get_snapshot(SAFETENSORS, local_files_only=False)
            # Many repositories have both formats, so the other is requested only if there are no safetensors.
            if files.list_file_names(directory).isdisjoint(SAFETENSORS):
                self._get_snapshot(PYTORCH, local_files_only=False)
        return files.validate_model_directory(directory)

    def fetch_weight_names(self) -> set[str] | None:
        """Validate the checkpoint's files on the hub, and return the names of its weights without downloading them.

        Returns:
            The names, or None if the weights are in PyTorch's format, which has no header to read them from.

        Raises:
            HubRequestError: If the hub cannot be reached.
            ModelError: If a required file is missing or damaged, or access to the model is denied.
        """
        from huggingface_hub import get_safetensors_metadata, model_info

        options: dict[str, Any] = {"revision": self.revision, "timeout": REQUEST_TIMEOUT_SECONDS}
        with translate_hub_errors(self.name):
            siblings = model_info(self.name, **options).siblings or ()
            file_names = files.filter_model_files({sibling.rfilename for sibling in siblings})
            files.validate_model_files(self.name, file_names)
            if select_weight_format(file_names) == PYTORCH:
                return None
            return set(get_safetensors_metadata(self.name, **options).weight_map)

    def requires_token(self) -> bool:
        """Return whether this is a gated or private model on the hub, which this machine reads with its token."""
        if self.is_local:
            return False
        from huggingface_hub import get_hf_file_metadata, get_token, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError

        if get_token() is None:
            return False
        url = hf_hub_url(self.name, "config.json", revision=self.revision)
        try:
            with translate_hub_errors(self.name):
                try:
                    get_hf_file_metadata(url, token=False, timeout=REQUEST_TIMEOUT_SECONDS)
                except HfHubHTTPError as error:
                    return error.response.status_code in _ACCESS_DENIED_STATUSES
        except ModelError as error:
            logger.info("Could not check whether %s is public: %s", self.name, error)
        return False

    def _get_snapshot(self, weight_format: WeightFormat, *, local_files_only: bool) -> Path:
        from huggingface_hub import snapshot_download

        patterns = files.list_file_patterns(weight_format)
        directory = snapshot_download(
            self.name, revision=self.revision, allow_patterns=patterns, local_files_only=local_files_only
        )
        return Path(directory)


def resolve_checkpoint(name: str) -> tuple[Checkpoint, dict[str, Any]]:
    """Pin a model of any architecture to its current revision. A cached model needs no request to the hub.

    Args:
        name: The model's name on the hub, or the absolute path of its directory.

    Returns:
        The checkpoint and the contents of its config.json.

    Raises:
        ModelError: If the model cannot be found or read.
    """
    config_path = fetch_model_file(name, "config.json")
    config = read_model_json(config_path)
    # The hub's cache stores each snapshot in a directory named after its commit.
    revision = files.hash_model_directory(Path(name)) if is_local_model(name) else config_path.parent.name
    return Checkpoint(name, revision), config
