"""Requests to the Hugging Face hub, and the errors that they raise."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dyssweep.common.model_json import read_model_json
from dyssweep.errors import ModelError

REQUEST_TIMEOUT_SECONDS = 10
_LOGIN_ADVICE = "run 'hf auth login' or set HF_TOKEN"
_CACHE_ERRNOS = (errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.EROFS)


class HubRequestError(ModelError):
    """The hub has no model with the requested name, or cannot be reached."""


def is_local_model(name: str) -> bool:
    """Return whether `name` is the path of a directory, and not a name on the hub."""
    return Path(name).is_absolute()


def load_model_json(name: str, filename: str) -> dict[str, Any]:
    """Return the contents of one of a model's JSON files."""
    return read_model_json(fetch_model_file(name, filename))


def fetch_model_file(name: str, filename: str) -> Path:
    """Return the local path of one of a model's files, after downloading it if it is not cached."""
    if is_local_model(name):
        return Path(name, filename)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with translate_hub_errors(name, filename):
        cached_path = try_to_load_from_cache(name, filename)
        if isinstance(cached_path, str):
            return Path(cached_path)
        return Path(hf_hub_download(name, filename))


def create_missing_file_error(name: str, filename: str) -> ModelError:
    """Return the error for the model `name` that lacks the required file `filename`."""
    advice = "Save both the model and its processor with save_pretrained"
    if is_local_model(name):
        return ModelError(f"{name} has no {filename}. {advice}.")
    return ModelError(f"{name} has no {filename} on the Hugging Face hub. {advice}, and use that directory.")


@contextmanager
def translate_hub_errors(name: str, filename: str = "such file") -> Iterator[None]:
    """Re-raise an error of the hub's client as a `ModelError` about the model `name`, or its file `filename`."""
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    try:
        yield
    except errors.GatedRepoError:
        raise ModelError(
            f"{name} is a gated model. Request access at {constants.ENDPOINT}/{name}, then {_LOGIN_ADVICE}."
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise create_missing_file_error(name, filename) from None
    except errors.SafetensorsParsingError:
        raise ModelError(f"The weights of {name} on the Hugging Face hub are damaged. Use another model.") from None
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in _CACHE_ERRNOS:
            raise ModelError(
                f"Cannot store {name} in {constants.HF_HUB_CACHE}: {error.strerror}. "
                "Fix that, or set HF_HUB_CACHE to another directory."
            ) from None
        is_not_found = isinstance(error, errors.RepositoryNotFoundError)
        advice = f"name. If the model is private, {_LOGIN_ADVICE}" if is_not_found else "name and the connection"
        raise HubRequestError(
            f"{name} is not a directory, and could not be downloaded from the Hugging Face hub "
            f"({_format_cause(error)}). Check the {advice}."
        ) from None
    except (httpx.HTTPError, errors.XetDownloadError, RuntimeError) as error:  # hf_xet raises RuntimeError
        raise HubRequestError(
            f"The download of {name} from the Hugging Face hub failed ({_format_cause(error)}). "
            "Check the connection, and run the command again."
        ) from None


def _format_cause(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
