"""Logs the name of a plugin whose call has not returned for minutes."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aigc_bench.io import progress
from aigc_bench.io.log import logger

HANG_LOG_INTERVAL_SECONDS = 180
_active_calls: dict[object, tuple[str, float]] = {}
"""The subject and start time of each call in progress."""
_threads: dict[threading.Thread, threading.Event] = {}
"""The watchdog thread, if it is running, and its stop event."""


@contextmanager
def watch_for_hang(subject: str) -> Iterator[None]:
    """Logs `subject` every few minutes until the block ends."""
    _active_calls[call := object()] = subject, time.monotonic()
    _start_thread()
    try:
        yield
    finally:
        _active_calls.pop(call, None)


def _log_long_calls(stop_event: threading.Event) -> None:
    log_time = 0.0
    while not stop_event.wait(HANG_LOG_INTERVAL_SECONDS / 10):
        now = time.monotonic()
        # Only the innermost call: an outer call whose inner calls return is making progress.
        for subject, start_time in list(_active_calls.values())[-1:]:
            idle_seconds = now - max(start_time, log_time, progress.last_progress_time)
            if idle_seconds >= HANG_LOG_INTERVAL_SECONDS:
                log_time = now
                logger.info(
                    f"{subject} has been in one call for {(now - start_time) / 60:.0f} min."
                )


def _start_thread() -> None:
    if _active_calls and not _threads:
        stop_event = threading.Event()
        thread = threading.Thread(target=_log_long_calls, args=[stop_event], daemon=True)
        thread.start()
        _threads[thread] = stop_event


def _stop_thread() -> None:
    while _threads:
        thread, stop_event = _threads.popitem()
        stop_event.set()
        thread.join()


if hasattr(os, "register_at_fork"):
    # A child would inherit the locks that the thread holds, so no thread runs across a fork.
    os.register_at_fork(
        before=_stop_thread, after_in_parent=_start_thread, after_in_child=_active_calls.clear
    )
