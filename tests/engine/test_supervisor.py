"""Request counts across a crash, hang logging, and progress output."""

import io
import logging
import os
import subprocess
import sys

import pytest

from aigc_bench.io import progress
from aigc_bench.io.log import logger
from aigc_bench.runtime import watchdog
from aigc_bench.runtime.supervisor import track_active_detector
from support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")

CRASHING_PROGRAM = """
import os
from aigc_bench.runtime import supervisor

supervisor.fork_supervised_child()
for name, request_count in [("vendor", 3), ("other", 1), ("vendor", 2)]:
    with supervisor.track_active_detector(name):
        counter = supervisor.RequestCounter()
    print(counter.count, flush=True)
    for _ in range(request_count):
        counter.increment()
if not supervisor.crashed_detectors:
    with supervisor.track_active_detector("crash"):
        os._exit(3)
"""


def test_request_counts_survive_a_restart_per_detector_and_run():
    result = subprocess.run(
        [sys.executable, "-c", CRASHING_PROGRAM], capture_output=True, text=True
    )
    assert result.returncode == 0 and result.stdout.split() == ["0", "0", "0", "3", "1", "2"]


STICKY_ERROR_PROGRAM = """
import os
from aigc_bench.runtime import supervisor

supervisor.fork_supervised_child()
if supervisor.crashed_detectors:
    print(*supervisor.crashed_detectors, os.environ.get("CUDA_LAUNCH_BLOCKING"))
else:
    supervisor.find_sticky_cuda_error = lambda: "illegal memory access"
    # An asynchronous kernel's error surfaces in the next detector's call.
    name = "faulty" if os.environ.get("CUDA_LAUNCH_BLOCKING") else "next"
    with supervisor.track_active_detector(name):
        raise RuntimeError("CUDA error")
"""


def test_a_sticky_cuda_error_is_traced_to_its_detector_before_the_restart_without_it():
    command = [sys.executable, "-c", STICKY_ERROR_PROGRAM]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.split() == ["faulty", "None"]


@pytest.mark.filterwarnings("ignore:This process")
def test_a_hung_detector_is_logged_repeatedly_and_no_thread_spans_a_fork(monkeypatch):
    messages = []
    monkeypatch.setattr(watchdog, "HANG_LOG_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(logger, "info", messages.append)
    with track_active_detector("stuck"):
        (thread,) = watchdog._threads
        if not (pid := os.fork()):
            os._exit(len(watchdog._threads))
        assert os.waitpid(pid, 0)[1] == 0 and not thread.is_alive()
        wait_until(lambda: len(messages) >= 2)
    watchdog._stop_thread()
    assert all("Detector 'stuck'" in message for message in messages)


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_progress_is_a_bar_or_a_line_a_minute_or_silent(monkeypatch, request, is_terminal, level):
    stream, now = io.StringIO(), 0
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    request.addfinalizer(lambda: logger.setLevel(logging.INFO))
    logger.setLevel(level)
    with progress.track_progress("Scoring", 15, "samples") as advance:
        for _ in range(15):
            now += 10
            advance(1)
    output = stream.getvalue()
    if level == logging.WARNING:
        assert not output
    elif is_terminal:
        assert "━" in output and "15/15" in output
    else:
        assert [line.split()[1] for line in output.splitlines()] == ["6/15", "12/15", "15/15"]
