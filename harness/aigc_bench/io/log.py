"""The package's logger, which writes redacted messages to stderr."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from aigc_bench.io.redaction import redact_text

# Control codes apart from the line break, changes of writing direction, and undecodable bytes.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str) -> str:
    """Escapes control characters, so that a name from the data cannot control a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since notebooks and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def _sanitize_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_control_characters(redact_text(record.getMessage())), None
    return True


logger = logging.getLogger("aigc_bench")
"""Shared by all modules: a logger's filter does not apply to the records of its children."""
logger.addFilter(_sanitize_record)
logger.addHandler(_StderrHandler())
logger.setLevel(logging.INFO)
logger.propagate = False


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Keeps stdout for results, even from a plugin's C code and child processes."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)
