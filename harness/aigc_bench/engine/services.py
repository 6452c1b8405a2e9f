"""Requests to a scoring service. Each response is stored on arrival, so that a kill loses none."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from aigc_bench.engine.runner import DetectorRunner, PredictionOrError
from aigc_bench.plugins.batch import Batch, Sample
from aigc_bench.plugins.capabilities import Service, call_optional
from aigc_bench.plugins.detector import Assessment
from aigc_bench.runtime.supervisor import watch_for_hang

ResponseCallback = Callable[[PredictionOrError, float], None]
"""Takes a prediction, and the seconds that the run spent on it."""


class PendingRequests:
    """Tracks requests one by one, so that no batch waits for its slowest response."""

    def __init__(self) -> None:
        self.lock = threading.Condition()
        """Held during a callback, which runs in one of the service's threads."""
        self._pending_count, self._last_response_time = 0, 0.0
        self._error: Exception | None = None

    def submit(
        self, runner: DetectorRunner, sample: Sample, path: str, callback: ResponseCallback
    ) -> None:
        submit_time = time.perf_counter()

        def handle_response(future: Future[Assessment]) -> None:
            with self.lock:
                response_time = time.perf_counter()
                seconds = response_time - max(submit_time, self._last_response_time)
                try:
                    callback(runner.read_response(future, path), seconds)
                except Exception as error:
                    # Such as a full disk. The future would only log it, while paid calls continue.
                    self._error = error
                self._pending_count -= 1
                self._last_response_time = response_time
                self.lock.notify_all()

        if self._error:
            raise self._error
        future = call_optional(runner.detector, Service.submit, Batch([sample]))
        with self.lock:
            self._pending_count += 1
        future.add_done_callback(handle_response)

    def wait(self) -> None:
        with self.lock, watch_for_hang("A service's response"):
            self.lock.wait_for(lambda: not self._pending_count)
        if self._error:
            raise self._error
