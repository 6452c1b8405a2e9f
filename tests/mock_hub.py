"""A loopback server that mocks the Hugging Face hub, plain URLs and Google Drive."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import requests
from huggingface_hub import constants

DRIVE_URL = "https://drive.google.com"


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.repositories, self.plain, self.gated = {}, {}, set()
        self.branches = {"main": "1" * 40}
        self.sent = []
        """The name and start offset of each file transfer."""
        self.request_headers = []
        self.script = []
        """For the next requests: None, or a status, a body and headers to reply with instead."""
        self.stalled_files = set()
        self.truncations = []
        """For the next transfers, the byte count after which the connection is closed."""
        self.supports_range, self.etag_format = True, '"{}"'

    def handle_error(self, request, address):
        """A killed client leaves broken connections."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.request_headers.append(self.headers)
        if server.script and (reply := server.script.pop(0)):
            return self.send_reply(*reply)
        segments = [unquote(segment) for segment in url.path.split("/")[1:]]
        if segments[0] in ("files", "uc"):
            name = segments[1] if segments[1:] else parse_qs(url.query)["id"][0]
            return self.send_file(name, server.plain.get(name))
        is_api = segments[0] == "api"
        owner, name, *rest = segments[is_api + ("datasets" in segments[:2]) :]
        files = server.repositories.get(f"{owner}/{name}")
        is_gated = f"{owner}/{name}" in server.gated
        action, revision, *path = rest or ("revision", "main")
        commit = revision if len(revision) == 40 else server.branches.get(revision)
        if files is None or commit is None:
            code = "RepoNotFound" if files is None else "RevisionNotFound"
            return self.send_reply(404, b"", {"X-Error-Code": code})
        if not is_api and is_gated:
            return self.send_reply(401, b"", {"X-Error-Code": "GatedRepo"})
        if action == "resolve":
            return self.send_file("/".join(path), files.get("/".join(path)), commit)
        if action == "revision":
            return self.send_json({"id": f"{owner}/{name}", "sha": commit})
        return self.send_json([describe_file(*file, is_gated) for file in files.items()])

    do_HEAD = do_GET

    def send_json(self, value):
        self.send_reply(200, json.dumps(value).encode())

    def send_file(self, name, data, commit=""):
        server = self.server
        if data is None:
            return self.send_reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        etag = server.etag_format.format(hashlib.sha256(data).hexdigest())
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        validator = self.headers.get("If-Range")
        if not server.supports_range or (validator and (validator != etag or etag[0] == "W")):
            start = 0
        if self.command == "GET":
            server.sent.append((name, start))
        if start and start >= len(data):
            return self.send_reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
        headers = {"ETag": etag, "X-Repo-Commit": commit, "Content-Length": len(data) - start}
        headers["Content-Disposition"] = 'attachment; filename="file"'
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        end = start + server.truncations.pop(0) if server.truncations else None
        is_stalled = name in server.stalled_files and self.command == "GET"
        self.send_reply(206 if start else 200, data[start : -1 if is_stalled else end], headers)
        return self.rfile.read(1) if is_stalled else None

    def send_reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def describe_file(path, data, is_masked):
    sha256 = "*" * 64 if is_masked else hashlib.sha256(data).hexdigest()
    entry = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
    return entry | {"lfs": {"size": len(data), "oid": sha256, "pointerSize": 1}}


@contextmanager
def serve_hub(monkeypatch, tmp_path):
    """Points huggingface_hub and gdown at a new server. requests can reach nothing else."""
    with Server() as server:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        for name, value in {
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "ENDPOINT": server.url,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        }.items():
            monkeypatch.setattr(constants, name, value)
        for name, value in {
            "HF_ENDPOINT": server.url,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HOME": str(tmp_path / "hub-home"),
            "NETRC": str(tmp_path / "netrc"),
            "NO_PROXY": "127.0.0.1,localhost",
            "no_proxy": "127.0.0.1,localhost",
        }.items():
            monkeypatch.setenv(name, value)
        send_request = requests.Session.request

        def send_to_loopback(session, method, url, **options):
            url = url.replace(DRIVE_URL, server.url)
            assert urlsplit(url).hostname == "127.0.0.1"
            return send_request(session, method, url, **options)

        monkeypatch.setattr(requests.Session, "request", send_to_loopback)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
