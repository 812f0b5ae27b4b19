"""A fake of the parts of Ray's dashboard that the cluster client uses, on the loopback interface."""

import io
import json
import math
import subprocess
import threading
import zipfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import parse_qs, urlsplit

from support.fake_executor import FakeExecutor

from dyssweep.cluster.head import driver, entrypoint
from dyssweep.errors import DyssweepError
from dyssweep.storage.events import PersistentEvent, SweepCompleted


class _JobKilledError(Exception):
    pass


class FakeDashboard(ThreadingHTTPServer):
    """Runs each sweep's job in a thread and any other job in a shell, with `home_directory` as the head's HOME.

    Attributes:
        root: The head's `NODE_ROOT`.
        statuses: The Ray status of each sweep's job, by submission ID.
        shell_jobs: The Jobs API's description of each other job, by submission ID.
        packages: The uploads, by URI.
        tunnels_open: For each tunnel that has been opened, whether it still is.
        event_limits: For each of the first jobs, the number of persistent events after which it is killed.
        failing_request_count: The number of coming job queries to answer with a server error.
        max_body_bytes: A larger request is refused without being read, as by an ingress.
    """

    def __init__(self, home_directory):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        home_directory.mkdir()
        self.root = home_directory / ".dyssweep"
        self.shell_jobs = {}
        self.max_body_bytes = math.inf
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.statuses = {}
        self.logs = {}
        self.packages = {}
        self.tunnels_open = []
        self.event_limits = []
        self.failing_request_count = 0

    def get_job_directory(self, job_id):
        return self.root / "jobs" / job_id

    def submit_job(self, job_id, command, package_uri):
        if entrypoint.__name__ in command:
            self.statuses[job_id] = "RUNNING"
            threading.Thread(target=self._run_job, args=(job_id,), daemon=True).start()
            return
        working_directory = self.root.parent / "working_directories" / job_id
        working_directory.mkdir(parents=True)
        if package_uri:
            zipfile.ZipFile(io.BytesIO(self.packages.pop(package_uri))).extractall(working_directory)
        environment = {"HOME": str(self.root.parent), "PATH": "/usr/bin:/bin"}
        process = subprocess.run(
            command, shell=True, cwd=working_directory, env=environment, capture_output=True, text=True
        )
        self.shell_jobs[job_id] = {"status": "FAILED" if process.returncode else "SUCCEEDED", "message": process.stderr}

    def run_trials(self, workload, allocation, *, read_recording, read_stored_trial, get_trial_limit, send_event):
        """Replace `tuner.run_trials`. Every trial has a WER of 0.5."""
        assert get_trial_limit(False) == allocation.workers
        for spec in workload.pending.trials:
            for recording in spec.speaker_recordings:
                assert read_recording(recording) == recording.read_bytes()
        events = FakeExecutor(lambda spec: 0.5).run(workload.pending)
        event_limit = self.event_limits.pop(0) if self.event_limits else None
        for event in islice((event for event in events if isinstance(event, PersistentEvent)), event_limit):
            send_event(event)
        if event_limit is not None:
            raise _JobKilledError
        send_event(SweepCompleted())

    def _run_job(self, job_id):
        status = "FAILED"
        try:
            driver.run_job(self.get_job_directory(job_id), {})
            status = "SUCCEEDED"
        except DyssweepError as error:
            self.logs[job_id] = f"\n{entrypoint.ERROR_LINE_PREFIX}{json.dumps(str(error))}\n"
        except _JobKilledError:
            pass
        finally:
            self.statuses[job_id] = status


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body_bytes = int(self.headers.get("Content-Length", 0))
        if body_bytes > self.server.max_body_bytes:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            return
        status, content = self._route(urlsplit(self.path), self.rfile.read(body_bytes))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    do_POST = do_GET
    do_PUT = do_GET

    def log_message(self, *_):
        pass

    def _route(self, url, body):
        server = self.server
        match self.command, *url.path.strip("/").split("/")[1:]:
            case "GET", "version":
                return HTTPStatus.OK, {"ray_version": ""}
            case "POST", "jobs":
                submission = json.loads(body)
                package_uri = submission["runtime_env"].get("working_dir")
                server.submit_job(submission["submission_id"], submission["entrypoint"], package_uri)
            case "POST", "jobs", job_id, "stop":
                server.statuses[job_id] = "STOPPED"
            case "GET", "jobs", job_id, "logs":
                return HTTPStatus.OK, {"logs": server.logs.get(job_id, "")}
            case "GET", "jobs", _ if server.failing_request_count:
                server.failing_request_count -= 1
                return HTTPStatus.SERVICE_UNAVAILABLE, b"overloaded"
            case "GET", "jobs", job_id if job_id in server.shell_jobs:
                return HTTPStatus.OK, server.shell_jobs[job_id]
            case "GET", "jobs", job_id:
                return HTTPStatus.OK, {"status": server.statuses[job_id], "driver_node_id": "head"}
            case "PUT", "packages", "gcs", name:
                server.packages[f"gcs://{name}"] = body
            case "GET", "packages", "gcs", name if f"gcs://{name}" not in server.packages:
                return HTTPStatus.NOT_FOUND, b""
            case "GET", "v0", "nodes":
                return HTTPStatus.OK, {"data": {"result": {"result": [{"state": "ALIVE"}]}}}
            case "GET", "v0", "logs", "file":
                path = server.root / "jobs" / parse_qs(url.query)["filename"][0]
                if not path.exists():
                    return HTTPStatus.INTERNAL_SERVER_ERROR, b"A file is not found"
                return HTTPStatus.OK, path.read_bytes()
        return HTTPStatus.OK, {}
