"""A paid API on loopback that counts billed requests, and the plugin that calls it."""

import hashlib
import io
import json
import random
import threading
import time
from collections import Counter, deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

KEYS = ("first-secret-key", "second-secret-key")
PLUGIN = """
import os

import requests

from aigc_bench import hookimpl
from aigc_bench_detectors import HttpDetector


class Vendor(HttpDetector):
    key_variable = "VENDOR_KEY"
    requests_per_second: float = 2000
    backoff: float = 0.001

    def request(self, png, key):
        address = f"http://127.0.0.1:{os.environ['VENDOR_PORT']}/detect"
        return requests.Request("POST", address, headers={"X-Key": key}, data=png)

    def read(self, response):
        return response.json()["score"]


@hookimpl
def aigc_bench_detectors():
    return {"vendor": Vendor}
"""


def compute_smoothness(image):
    return -float(np.abs(np.diff(np.asarray(image, float), axis=1)).mean())


class Vendor(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, score=compute_smoothness, limit=None, latency=0, failures=0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.score, self.limit, self.latency, self.failure_rate = score, limit, latency, failures
        self.paid, self.statuses, self.arrivals = Counter(), Counter(), []
        self.byte_delay, self.authorization = 0, None
        self.script = deque()
        """Responses to send first: a status, headers and a body."""
        self.lock, self.rng, self.admitted = threading.Lock(), random.Random(0), deque()
        self.environment = {"VENDOR_PORT": str(self.server_port), "VENDOR_KEY": KEYS[0]}
        self.environment["no_proxy"] = "127.0.0.1"

    def build_response(self, key, body):
        with self.lock:
            self.arrivals.append(now := time.monotonic())
            while self.admitted and self.admitted[0] <= now - 1:
                self.admitted.popleft()
            if self.script:
                return self.script.popleft()
            if key not in KEYS:
                return 401, {}, f"no such key: {key}"
            if self.limit and len(self.admitted) >= self.limit:
                return 429, {"Retry-After": "1"}, "slow down"
            self.admitted.append(now)
            fails = self.rng.random() < self.failure_rate
        time.sleep(self.latency)
        if fails:
            return 503, {}, "try again"
        score = self.score(Image.open(io.BytesIO(body)))
        with self.lock:
            self.paid[hashlib.sha256(body).hexdigest()] += 1
        return 200, {}, json.dumps({"score": score})

    def handle_error(self, request, address):
        """A killed client leaves broken connections."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        key = self.headers["X-Key"] or self.headers.get("Authorization", "").partition(" ")[2]
        self.server.authorization = self.headers["Authorization"]
        if self.headers["Content-Type"]:
            body = body[body.index(b"\x89PNG") : body.rindex(b"\r\n--")]
        status, headers, text = self.server.build_response(key, body)
        with self.server.lock:
            self.server.statuses[status] += 1
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(text.encode())}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in text if self.server.byte_delay else [text]:
            self.wfile.write(chunk.encode())
            time.sleep(self.server.byte_delay)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_vendor(**options):
    with Vendor(**options) as vendor:
        threading.Thread(target=vendor.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield vendor
        finally:
            vendor.shutdown()
