"""A Hugging Face hub on loopback with one model, for the real client."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
from huggingface_hub import constants, hf_api

MODEL_NAME = "example/model"
COMMIT = "c0" * 20
TOKEN = "hf_a_token_for_tests"


class MockHub(ThreadingHTTPServer):
    """Serves `files` as `MODEL_NAME`. `downloads` lists the files that were requested whole."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.files = {}
        self.downloads = []
        self.is_gated = False
        self.dropped_file = None
        """The name of a file whose every transfer ends after its headers."""


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path.startswith(f"/api/models/{MODEL_NAME}/tree/"):
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in hub.files.items()
            ]
            self._respond(200, json.dumps(entries).encode())
        elif self.path.startswith(f"/api/models/{MODEL_NAME}/revision/"):
            info = {"id": MODEL_NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in hub.files]}
            self._respond(200, json.dumps(info).encode())
        elif not self.path.startswith(f"/{MODEL_NAME}/resolve/"):
            self._respond(401, headers={"X-Error-Code": "RepoNotFound"})
        elif hub.is_gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self._respond(401, headers={"X-Error-Code": "GatedRepo"})
        else:
            self._send_file(self.path.rpartition("/")[2])

    do_HEAD = do_GET

    def _send_file(self, name):
        hub = self.server
        if name not in hub.files:
            self._respond(404, headers={"X-Error-Code": "EntryNotFound"})
            return
        content = hub.files[name]
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if byte_range:
            self._respond(206, content[int(byte_range[1]) : int(byte_range[2]) + 1], headers)
            return
        if self.command == "GET":
            hub.downloads.append(name)
        self._respond(200, content, headers, sent_bytes=0 if name == hub.dropped_file else None)

    def _respond(self, status, content=b"", headers=None, sent_bytes=None):
        self.send_response(status)
        for name, value in {"X-Repo-Commit": COMMIT, "Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[:sent_bytes])

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_mock_hub(monkeypatch, directory):
    """Yield a `MockHub`, which this process's client uses with an empty cache in `directory` and no token."""
    with MockHub() as hub:
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        url_template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(directory / "cache"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(directory / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setenv("no_proxy", "*")
        huggingface_hub.close_session()
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
            huggingface_hub.close_session()
