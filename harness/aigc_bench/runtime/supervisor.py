"""Identifies the detector that crashed the process, e.g. by a segfault, and restarts without it."""

import faulthandler
import mmap
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from aigc_bench.io.errors import BenchError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger
from aigc_bench.runtime.device import find_sticky_cuda_error
from aigc_bench.runtime.watchdog import watch_for_hang as watch_for_hang
from aigc_bench.runtime.workers import CAN_FORK, set_parent_death_signal

MARKER_BYTES = 4096
DEVICE_LOST_STATUS = 70
crashed_detectors: dict[str, str] = {}
"""By detector name, how it crashed an earlier attempt at this command."""
_marker = mmap.mmap(-1, MARKER_BYTES)
"""The name of the active detector, in shared memory that outlives this process."""
_is_restartable = False


class DeviceLostError(BenchError):
    """CUDA is unusable for the rest of this process."""


class RequestCounter:
    """Counts the active detector's requests in one run, across restarts after a crash."""

    journal: IO[bytes] | None = None
    """One line per request, in a file that the supervisor keeps open."""
    counts_before_restart: Counter[bytes] = Counter()
    _run_counts: Counter[str] = Counter()

    def __init__(self) -> None:
        # A command may hold several runs, as with --seeds, and a restart repeats them in order.
        name = _read_marker()
        self._run_counts[name] += 1
        self._line = f"{compute_digest(name, self._run_counts[name])[:16]}\n".encode()
        self.count = self.counts_before_restart[self._line]

    def increment(self) -> None:
        self.count += 1
        if self.journal:
            self.journal.write(self._line)


def _read_marker() -> str:
    return _marker[:].rstrip(b"\0").decode(errors="replace")


def _write_marker(name: str) -> None:
    _marker[:] = name.encode(errors="replace")[:MARKER_BYTES].ljust(MARKER_BYTES, b"\0")


@contextmanager
def track_active_detector(name: str) -> Iterator[None]:
    """Attributes a crash or a hang during the block to the detector `name`."""
    previous_name = _read_marker()
    _write_marker(name)
    try:
        with watch_for_hang(f"Detector '{name}'"):
            yield
    except Exception as error:
        require_working_device(error)
        raise
    finally:
        _write_marker(previous_name)


def require_working_device(error: Exception) -> None:
    """Treats a sticky CUDA error as a crash, since it would fail every later detector too."""
    if isinstance(error, DeviceLostError) or not (cause := find_sticky_cuda_error()):
        return
    message = f"the GPU became unusable while '{_read_marker()}' was running: {cause}."
    if _is_restartable:
        logger.warning(message)
        os._exit(DEVICE_LOST_STATUS)
    raise DeviceLostError(
        f"{message} The scores so far are cached. Run again in a new process, or use the "
        "`aigc-bench` command, which resumes without the faulty detector."
    ) from error


def set_crash_marker_file(file: Path | None) -> str:
    """Maps the marker to `file`, or to memory of its own. Returns the name that it contained."""
    global _marker, _is_restartable
    _is_restartable = file is not None
    if file is None:
        _marker = mmap.mmap(-1, MARKER_BYTES)
    else:
        with file.open("a+b") as stream:
            stream.truncate(MARKER_BYTES)
            _marker = mmap.mmap(stream.fileno(), MARKER_BYTES)
    name = _read_marker()
    _write_marker("")
    return name


def fork_supervised_child() -> None:
    """Returns in a child process, and again in a new child each time a detector crashes one."""
    global _is_restartable
    _is_restartable, is_tracing = CAN_FORK, False
    faulthandler.enable()
    journal = RequestCounter.journal = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    while CAN_FORK:
        _write_marker("")
        journal.seek(0)
        RequestCounter.counts_before_restart = Counter(journal.read().splitlines(keepends=True))
        parent_pid = os.getpid()
        if not (child_pid := os.fork()):
            set_parent_death_signal(parent_pid)
            _ignore_repeated_interrupts()
            os.environ.update({"CUDA_LAUNCH_BLOCKING": "1"} if is_tracing else {})
            return
        handler = signal.signal(signal.SIGINT, lambda number, _: os.kill(child_pid, number))
        status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        signal.signal(signal.SIGINT, handler)
        name = _read_marker()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if status == DEVICE_LOST_STATUS:
            cause = "a CUDA error"
        # CUDA reports a kernel's error at a later call, which may be another detector's.
        if is_tracing := status == DEVICE_LOST_STATUS and not is_tracing:
            logger.warning("Resuming with synchronous CUDA calls, to find the faulty detector.")
            continue
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            context = f" while {name} was running" if name else ""
            logger.error(f"the run was killed{context}. If memory ran out, lower --batch-size.")
        elif name and name not in crashed_detectors:
            crashed_detectors[name] = f"it crashed the process ({cause})."
            logger.warning(f"{name} crashed the process ({cause}). Resuming without it.")
            continue
        sys.exit(status if status >= 0 else 128 - status)


def _ignore_repeated_interrupts() -> None:
    """SIGINT arrives from the terminal and from the parent; the second would abort the clean-up."""
    interrupt_time = 0.0

    def handle_interrupt(number: int, frame: object) -> None:
        nonlocal interrupt_time
        if time.monotonic() - interrupt_time > 1:
            interrupt_time = time.monotonic()
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle_interrupt)
