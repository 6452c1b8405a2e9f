"""Progress on stderr: a bar in terminals and notebooks, log lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from aigc_bench.io.log import escape_control_characters, logger
from aigc_bench.io.redaction import redact_text

LOG_INTERVAL_SECONDS = 60
REFRESH_INTERVAL_SECONDS = 0.1
type ProgressUpdate = Callable[[int, int | None], None]
last_progress_time = 0.0
"""The `time.monotonic()` at which any work of this process last advanced."""


def format_bytes(byte_count: float) -> str:
    """Formats a size in decimal units, such as `1.5 GB`."""
    return filesize.decimal(round(byte_count))


@contextmanager
def track_progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of newly completed units."""
    completed = 0

    def advance(count: int) -> None:
        nonlocal completed
        completed += count
        if count:
            update(completed, total)

    with show_progress(title, unit) as update:
        update(0, total)
        yield advance


@contextmanager
def show_progress(title: str, unit: str = "bytes", quiet: bool = False) -> Iterator[ProgressUpdate]:
    """Yields a function that takes the completed count and the total, if it is known."""
    start_time = update_time = time.monotonic()
    console = Console(stderr=True)
    has_bar = (console.is_jupyter or console.file.isatty()) and logger.isEnabledFor(logging.INFO)
    interval = REFRESH_INTERVAL_SECONDS if has_bar else LOG_INTERVAL_SECONDS
    columns = TextColumn("{task.description}", markup=False), BarColumn(), "{task.fields[status]}"
    # A refresh thread could hold a lock at the moment loader workers are forked.
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)
    task = bar.add_task(escape_control_characters(redact_text(title)), status="")

    def update(completed: int, total: int | None) -> None:
        global last_progress_time
        nonlocal update_time
        now = last_progress_time = time.monotonic()
        if quiet or not total or (0 < completed < total and now - update_time < interval):
            return
        update_time = now
        status = f"{completed:,}/{total:,} {unit}"
        if unit == "bytes":
            status = f"{format_bytes(completed)}/{format_bytes(total)}"
        if rate := completed / max(now - start_time, 1e-9):
            speed = format_bytes(rate) if unit == "bytes" else f"{rate:,.1f}"
            status += f", {speed}/s, {timedelta(seconds=round((total - completed) / rate))} left"
        if has_bar:
            bar.start()
            bar.update(task, completed=completed, total=total, status=status, refresh=True)
        elif completed:
            logger.info(f"{title}: {status}")

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
