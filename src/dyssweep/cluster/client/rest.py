"""A client for the REST API of Ray's dashboard, which reconnects after a failure.

Ray's own client has no timeouts, follows RAY_ADDRESS to another cluster, and cannot read a binary file.
"""

import io
import logging
import os
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, NamedTuple

import requests
from pydantic import BaseModel

from dyssweep.cluster.client.find_head import HeadUnreachableError, find_head
from dyssweep.cluster.client.ssh import open_tunnel
from dyssweep.cluster.ray_internals import DUPLICATE_JOB_TEXT, FILE_NOT_FOUND_TEXT
from dyssweep.errors import ClusterError, format_parameter
from dyssweep.storage.records import ClusterTarget

logger = logging.getLogger(__name__)

_DEFAULT_RECONNECT_TIMEOUT_SECONDS = 300
_RECONNECT_INTERVAL_SECONDS = 1
_CONNECT_TIMEOUT_SECONDS = 10
_SOCKET_TIMEOUT_SECONDS = 60
_DOWNLOAD_TIMEOUT_SECONDS = 3600
_MAX_CAUSE_LENGTH = 300


class ClusterUnavailableError(ClusterError):
    """The dashboard could not be reached, even after any retries.

    Attributes:
        summary: One sentence with the cluster and the cause, without the advice that the message adds.
        is_down: Whether the cluster is known to be down, so that no job can be running on it.
    """

    def __init__(self, cluster: ClusterTarget, cause: HeadUnreachableError) -> None:
        self.summary = f"Cannot reach {cluster} ({cause})."
        self.is_down = cause.is_down
        if cluster.file:
            start_advice = f"start it with 'ray up {shlex.quote(str(cluster.file))}'"
            check_advice = "check your credentials, and that its firewall admits this machine"
        else:
            start_advice = "start it"
            check_advice = "check the address"
        advice = f"{start_advice}, or launch with {format_parameter('local')} to run on this machine."
        if self.is_down:
            super().__init__(f"The cluster is not up. {self.summary} Either {advice}")
        else:
            super().__init__(f"{self.summary} If the cluster is up, {check_advice}. If it is not up, {advice}")


class RayJobInfo(BaseModel):
    """The fields that are used from the Jobs API's description of a job."""

    status: Literal["PENDING", "RUNNING", "STOPPED", "SUCCEEDED", "FAILED"]
    message: str | None = None
    driver_node_id: str | None = None
    driver_exit_code: int | None = None

    @property
    def is_running(self) -> bool:
        return self.status in ("PENDING", "RUNNING")


class _HttpConnection(NamedTuple):
    session: requests.Session
    base_url: str


def _is_not_found(response: requests.Response) -> bool:
    return response.status_code == HTTPStatus.NOT_FOUND


class DashboardClient:
    """Connects on first use, through an SSH tunnel if the cluster has a cluster file.

    A request is retried only if an earlier connection succeeded. Every method raises `ClusterUnavailableError` once
    its retries are exhausted.

    Args:
        cluster: The cluster to connect to.
        on_reconnect: Called with the cause before each attempt to reconnect. It may raise an error to cancel.
        reconnect_timeout_seconds: How long one request keeps retrying.
    """

    def __init__(
        self,
        cluster: ClusterTarget,
        on_reconnect: Callable[[str], None] = lambda cause: None,
        reconnect_timeout_seconds: float = _DEFAULT_RECONNECT_TIMEOUT_SECONDS,
    ) -> None:
        self.cluster = cluster
        self.reconnect_timeout_seconds = reconnect_timeout_seconds
        self._on_reconnect = on_reconnect
        self._exit_stack = ExitStack()
        self._connection: _HttpConnection | None = None
        self._has_ever_connected = False

    def connect(self) -> None:
        """Connect now, to find out whether the cluster is up."""
        self._request("GET", "/api/version")

    def close(self) -> None:
        """Close the session and any tunnel. The next request opens them again."""
        self._connection = None
        self._exit_stack.close()

    def get_job_info(self, job_id: str) -> RayJobInfo | None:
        """Return the job's status, or None if this Ray instance has no such job."""
        response = self._request("GET", f"/api/jobs/{job_id}", is_expected_error=_is_not_found)
        return RayJobInfo.model_validate_json(response.content) if response.ok else None

    def is_node_alive(self, node_id: str) -> bool:
        query = {"filter_keys": "node_id", "filter_predicates": "=", "filter_values": node_id}
        nodes = self._request("GET", "/api/v0/nodes", params=query).json()["data"]["result"]["result"]
        return any(node["state"] == "ALIVE" for node in nodes)

    def submit_job(
        self, job_id: str, command: str, package_name: str = "", environment: Mapping[str, str] | None = None
    ) -> None:
        """Run a shell command on the head.

        Args:
            job_id: The submission ID. A duplicate is ignored, since the request may be a retry.
            command: The command.
            package_name: The uploaded package to extract as the job's working directory, if any.
            environment: Environment variables for the job and its workers.
        """
        runtime_env: dict[str, Any] = {"working_dir": f"gcs://{package_name}"} if package_name else {}
        if environment:
            runtime_env["env_vars"] = dict(environment)
        body = {"submission_id": job_id, "entrypoint": command, "runtime_env": runtime_env}
        self._request(
            "POST", "/api/jobs/", json=body, is_expected_error=lambda response: DUPLICATE_JOB_TEXT in response.text
        )

    def stop_job(self, job_id: str) -> None:
        """Ask Ray to stop the job, if it exists, without waiting for it to end."""
        self._request("POST", f"/api/jobs/{job_id}/stop", is_expected_error=_is_not_found)

    def fetch_job_log(self, job_id: str) -> str:
        """Return the job's output, or an empty string if it is unavailable."""
        response = self._request("GET", f"/api/jobs/{job_id}/logs", is_expected_error=lambda response: True)
        return response.json()["logs"] if response.ok else ""

    def pin_package(self, name: str) -> bool:
        """Return whether the package exists. If so, Ray keeps it for some minutes, and while any job uses it."""
        return self._request("GET", f"/api/packages/gcs/{name}", is_expected_error=_is_not_found).ok

    def upload_package(self, name: str, content: bytes) -> None:
        """Store a ZIP archive in the head's memory, until the last job that uses it has ended and any pin expires."""
        self._request("PUT", f"/api/packages/gcs/{name}", content=content)

    def fetch_log_file(self, node_id: str, path: str) -> bytes | None:
        """Return the file at `path` under a node's log directory, or None if there is no such file."""
        query = {"node_id": node_id, "filename": path, "lines": -1, "timeout": _DOWNLOAD_TIMEOUT_SECONDS}
        response = self._request(
            "GET",
            "/api/v0/logs/file",
            params=query,
            is_expected_error=lambda response: FILE_NOT_FOUND_TEXT in response.text,
        )
        # Ray usually reports a missing file as an error, and sometimes as an empty file.
        return response.content if response.ok and response.content else None

    def _request(
        self,
        method: str,
        path: str,
        *,
        content: bytes | None = None,
        is_expected_error: Callable[[requests.Response], bool] = lambda response: False,
        **arguments: Any,
    ) -> requests.Response:
        """Send a request with retries. An error response is returned, and not raised, if `is_expected_error`."""
        deadline = None
        while True:
            try:
                response = self._send_once(method, path, content, arguments)
                if not response.ok and not is_expected_error(response):
                    raise self._create_response_error(method, path, response)
                return response
            except HeadUnreachableError as error:
                cause = error
            self.close()
            if deadline is None:
                deadline = time.monotonic() + self.reconnect_timeout_seconds
            if not self._has_ever_connected or time.monotonic() >= deadline:
                raise ClusterUnavailableError(self.cluster, cause)
            logger.info("Reconnecting to %s after %s %s failed: %s", self.cluster, method, path, cause)
            self._on_reconnect(str(cause))
            time.sleep(_RECONNECT_INTERVAL_SECONDS)

    def _send_once(self, method: str, path: str, content: bytes | None, arguments: dict[str, Any]) -> requests.Response:
        try:
            if self._connection is None:
                self._connection = self._open_connection()
            # With a file object, the timeout applies to each block instead of the whole body.
            body = io.BytesIO(content) if content else None
            url = self._connection.base_url + path
            return self._connection.session.request(
                method, url, data=body, timeout=_SOCKET_TIMEOUT_SECONDS, **arguments
            )
        except requests.exceptions.SSLError as error:
            raise HeadUnreachableError("its TLS certificate is not trusted") from error
        except requests.RequestException as error:
            # If a new tunnel works and the dashboard's port refuses the connection, Ray is not running on the head.
            is_new_tunnel = bool(self.cluster.file) and self._connection is None
            is_down = is_new_tunnel and isinstance(error, requests.ConnectionError)
            raise HeadUnreachableError("Ray's dashboard does not respond", is_down=is_down) from error

    def _create_response_error(self, method: str, path: str, response: requests.Response) -> ClusterError:
        """Return a `HeadUnreachableError` if the request is worth retrying, and otherwise a plain `ClusterError`."""
        if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return ClusterError(
                f"A proxy or ingress in front of {self.cluster} refused an upload as too large (HTTP 413). Raise its "
                "limit on request bodies to 100 MB: for ingress-nginx, set the annotation "
                "nginx.ingress.kubernetes.io/proxy-body-size to 100m. Or bypass it with 'kubectl port-forward'."
            )
        last_line = (response.text.strip() or response.reason).splitlines()[-1]
        cause = f"{response.status_code}: {last_line[:_MAX_CAUSE_LENGTH]}"
        is_server_error = response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
        if is_server_error or response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            return HeadUnreachableError(cause)
        return ClusterError(f"{method} {path} was rejected by {self.cluster} ({cause}).")

    def _open_connection(self) -> _HttpConnection:
        if self.cluster.file:
            base_url = self._exit_stack.enter_context(open_tunnel(find_head(self.cluster.file)))
        else:
            base_url = self.cluster.address
        session = self._exit_stack.enter_context(requests.Session())
        session.trust_env = False  # or a proxy named in the environment would receive the recordings
        session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
        self._authenticate(session, base_url)
        self._has_ever_connected = True
        return _HttpConnection(session, base_url)

    def _authenticate(self, session: requests.Session, base_url: str) -> None:
        """Check that `base_url` is a Ray dashboard, and add the token to `session` if the dashboard requires it."""
        version_url = f"{base_url}/api/version"
        timeouts = (_CONNECT_TIMEOUT_SECONDS, _SOCKET_TIMEOUT_SECONDS)
        response = session.get(version_url, timeout=timeouts)
        # A cluster without authentication rejects any token, so the token is sent only on demand.
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            session.headers["Authorization"] = f"Bearer {_load_token()}"
            response = session.get(version_url, timeout=timeouts)
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise ClusterError(
                f"This machine's Ray token was rejected by {self.cluster}. Copy the head's ~/.ray/auth_token to the "
                "same path on this machine, or set RAY_AUTH_TOKEN to its contents."
            )
        if "ray_version" not in response.text:
            raise HeadUnreachableError("the server at that address is not Ray's dashboard")


def _load_token() -> str:
    token = os.environ.get("RAY_AUTH_TOKEN")
    if token:
        return token.strip()
    token_path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    return token_path.read_text().strip() if token_path.exists() else "none"
