"""A detector behind an HTTP API: concurrency, a rate limit, retries and a budget."""

from __future__ import annotations

import os
import threading
import time
from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat

from aigc_bench import Assessment, Batch, CannotContinue, Service, remember_secrets
from aigc_bench.sdk import (
    PluginError,
    RequestCounter,
    Runtime,
    create_session,
    parse_retry_delay,
    redact_text,
)
from aigc_bench_detectors.adapters.external import ExternalDetector, encode_png

if TYPE_CHECKING:
    from requests import Request, Response

RATE_LIMIT_FRACTION = 0.97
"""Requests do not arrive as evenly as they are sent, so the rate stays just under the limit."""
MAX_BACKOFF_SECONDS, MAX_RETRY_AFTER_SECONDS = 30, 600
MIN_THROTTLED_TO_PAUSE_ALL = 5
"""Fewer simultaneous 429s come from network jitter, and pause only their own requests."""
MAX_BODY_LENGTH, MAX_EXCERPT_LENGTH = 100_000, 200
FATAL_STATUS_REMEDIES = {
    401: "Check the key.",
    402: "Check the account's credit.",
    403: "Check the key and its rights.",
    404: "Check the address in `request`.",
    405: "Check the method in `request`.",
}
"""The remedy for each status that every other image would get too."""


class HttpDetector(ExternalDetector, Service):
    """Subclass this, and define `request` and `read`. Several threads call them at once."""

    key_variable: ClassVar[str | None] = None
    """The environment variable that holds the API key, if the service needs one."""
    never_change_scores: ClassVar[tuple[str, ...]] = (
        "requests_per_second",
        "concurrency",
        "timeout",
        "retries",
        "backoff",
        "budget",
    )

    requests_per_second: float = Field(5, ge=0.001, le=10_000)
    """The service's limit. Retries count too."""
    concurrency: int = Field(16, ge=1, le=1024)
    """The maximum number of requests in flight."""
    timeout: PositiveFloat = 60
    """Seconds from the start of a request to the end of its response."""
    retries: NonNegativeInt = 5
    """The maximum retries for a sample, after a timeout, a lost connection, 408, 429 or 5xx."""
    backoff: PositiveFloat = 0.5
    """The maximum seconds before the first retry. It doubles each time."""
    budget: NonNegativeInt | None = None
    """The maximum number of requests in one run, including retries and cache validation."""

    @abstractmethod
    def request(self, png: bytes, key: str) -> Request:
        """The `requests.Request` that asks about one image."""

    @abstractmethod
    def read(self, response: Response) -> float | Assessment:
        """The score in a successful response. Higher means more likely generated."""

    def call_budget(self) -> int | None:
        return self.budget

    def setup(self, runtime: Runtime) -> None:
        key = os.environ.get(self.key_variable or "", "").strip()
        if self.key_variable and not key:
            raise PluginError(
                f"it needs an API key. Put it in the environment variable {self.key_variable}."
            )
        remember_secrets([key])
        self._client = Client(self, key)

    def close(self) -> None:
        self._client.close()

    def submit(self, batch: Batch) -> Future[Assessment]:
        try:
            (png,) = batch.prepared(encode_png)
        except PluginError as error:
            failed: Future[Assessment] = Future()
            failed.set_exception(error)
            return failed
        return self._client.submit(png.tobytes())

    def assess(self, batch: Batch) -> list[Assessment | Exception]:
        futures = [self._client.submit(png.tobytes()) for png in batch.prepared(encode_png)]
        return [e if isinstance(e := f.exception(), Exception) else f.result() for f in futures]


class RetryableError(PluginError):
    """A transient failure."""


class Client:
    """One run's calls to one service."""

    def __init__(self, detector: HttpDetector, key: str) -> None:
        from pyrate_limiter import limiter_factory
        from requests.adapters import HTTPAdapter

        self._detector, self._key = detector, key
        self._session = create_session(use_netrc=False)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=detector.concurrency))
        self._limiter = limiter_factory.create_token_bucket_limiter(
            1000,
            round(1_000_000 / (RATE_LIMIT_FRACTION * detector.requests_per_second)),
            # The unused part of the limit lets a late request catch up.
            burst=1 + int((1 - RATE_LIMIT_FRACTION) * detector.requests_per_second),
            buffer_ms=0,
        )
        self._executor = ThreadPoolExecutor(detector.concurrency, "aigc-bench-http")
        self._queue_slots = threading.Semaphore(2 * detector.concurrency)
        self._send_lock, self._pause_lock = threading.Lock(), threading.Lock()
        self._requests, self._throttled_count, self._paused_until = RequestCounter(), 0, 0.0
        self._stop_event, self._stop_reason = threading.Event(), ""

    def submit(self, png: bytes) -> Future[Assessment]:
        self._queue_slots.acquire()
        future = self._executor.submit(self._assess, png)
        future.add_done_callback(lambda _: self._queue_slots.release())
        return future

    def close(self) -> None:
        """Sends nothing more, but waits for the requests in flight, which are paid for."""
        self._stop("the run was stopped.")
        self._executor.shutdown()
        self._session.close()
        self._limiter.close()

    def _assess(self, png: bytes) -> Assessment:
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            stop=tenacity.stop_after_attempt(self._detector.retries + 1),
            wait=tenacity.wait_random_exponential(self._detector.backoff, MAX_BACKOFF_SECONDS),
            sleep=self._stop_event.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            return self._parse_response(retrying(self._send, png))
        except CannotContinue as error:
            raise self._stop(str(error)) from None

    def _send(self, png: bytes) -> Response:
        import requests

        self._wait_for_rate_limit()
        # Built for each attempt, since a signature may contain the time, and a stream is read once.
        if not isinstance(request := self._detector.request(png, self._key), requests.Request):
            raise CannotContinue("`request` must return a `requests.Request`, and not send it.")
        try:
            response = self._send_with_deadline(request)
        except requests.exceptions.SSLError as error:
            raise RetryableError(f"no secure connection was made: {error}") from None
        except (requests.Timeout, TimeoutError):
            raise RetryableError(
                f"no complete response arrived in {self._detector.timeout:g} s"
            ) from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            raise RetryableError(f"the connection failed: {error}") from None
        self._require_success(response)
        return response

    def _send_with_deadline(self, request: Request) -> Response:
        """The timeout of requests bounds only each socket read, so another thread does the I/O."""
        timeout, session = self._detector.timeout, self._session
        prepared = session.prepare_request(request)
        options = session.merge_environment_settings(prepared.url or "", {}, True, None, None)
        completed: Future[Response] = Future()
        responses: list[Response] = []

        def transfer() -> None:
            try:
                # A redirect would send the image and the key to a URL that the plugin never named.
                response = session.send(prepared, timeout=timeout, allow_redirects=False, **options)
                responses.append(response)
                _ = response.content
                completed.set_result(response)
            except Exception as error:
                completed.set_exception(error)

        threading.Thread(target=transfer, daemon=True).start()
        try:
            return completed.result(timeout)
        except TimeoutError:
            with suppress(IndexError, RuntimeError, OSError, ValueError):
                responses[0].raw.shutdown()
            raise

    def _wait_for_rate_limit(self) -> None:
        with self._send_lock:
            while not self._stop_event.is_set():
                if self._requests.count == self._detector.budget:
                    raise CannotContinue(
                        f"its budget of {self._detector.budget:,} calls is spent. Run it again "
                        "to resume from the stored scores, or raise `budget`."
                    )
                if (pause := self._paused_until - time.monotonic()) > 0:
                    self._stop_event.wait(pause)
                    continue
                self._limiter.try_acquire()
                if self._paused_until <= time.monotonic() and not self._stop_event.is_set():
                    self._requests.increment()
                    return
        raise CannotContinue(self._stop_reason)

    def _require_success(self, response: Response) -> None:
        if (status := response.status_code) < 300:
            return
        # An authentication error's body may echo credentials, and its status is the diagnosis.
        is_auth_error = status in (401, 403)
        body = response.reason if is_auth_error else redact_text(response.text[:MAX_BODY_LENGTH])
        message = f"the service answered {status}: {' '.join(body.split())[:MAX_EXCERPT_LENGTH]}."
        if status < 400:
            raise CannotContinue(f"{message} Redirects are not followed: name the final address.")
        if status in FATAL_STATUS_REMEDIES:
            raise CannotContinue(f"{message} {FATAL_STATUS_REMEDIES[status]}")
        if status < 500 and status not in (408, 429):
            raise PluginError(message)
        seconds = parse_retry_delay(response.headers)
        if seconds > MAX_RETRY_AFTER_SECONDS:
            raise CannotContinue(f"{message} It asks for a wait of {seconds:,.0f} s. Run it later.")
        if seconds > 0:
            self._wait_for_retry_after(seconds)
        raise RetryableError(message)

    def _wait_for_retry_after(self, seconds: float) -> None:
        with self._pause_lock:
            self._throttled_count += 1
            if self._throttled_count >= MIN_THROTTLED_TO_PAUSE_ALL:
                self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        self._stop_event.wait(seconds)
        with self._pause_lock:
            self._throttled_count -= 1

    def _parse_response(self, response: Response) -> Assessment:
        try:
            result = self._detector.read(response)
            return result if isinstance(result, Assessment) else Assessment(float(result))
        except PluginError:
            raise
        except Exception as error:
            raise PluginError(
                f"`read` failed with {type(error).__name__}: {error}, on a response of "
                f"{len(response.content):,} bytes ({response.headers.get('Content-Type')})"
            ) from None

    def _stop(self, reason: str) -> CannotContinue:
        self._stop_reason = self._stop_reason or reason
        self._stop_event.set()
        return CannotContinue(self._stop_reason)
