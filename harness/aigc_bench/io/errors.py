"""Errors with user-facing messages, and helpers to format them."""

import difflib
import errno
from collections.abc import Iterable

from aigc_bench.io.redaction import redact_text


class BenchError(Exception):
    """A failure that the command line reports without a traceback."""

    exit_status = 1

    def __str__(self) -> str:
        return redact_text(super().__str__())


class InputError(BenchError):
    """A suite, dataset or option is wrong. The message names the location, cause and remedy."""

    exit_status = 2


class PluginError(BenchError):
    """A detector or degradation failed."""


class CannotContinue(PluginError):
    """Raised by a detector when every further image would fail too, e.g. over its budget."""


def format_exception(error: BaseException) -> str:
    """Returns the exception's type and message, redacted."""
    prefix = "" if isinstance(error, BenchError) else f"{type(error).__name__}: "
    return redact_text(f"{prefix}{error}")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def format_unknown_choice(kind: str, name: object, valid: Iterable[str]) -> str:
    """Formats the error message for an invalid `name`, with the closest valid one."""
    choices = sorted(valid)
    matches = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean '{matches[0]}'?" if matches else ""
    choice_list = format_truncated_list(choices, 40) or "none"
    return f"unknown {kind} '{name}'.{hint} Valid choices: {choice_list}."


def format_truncated_list(names: Iterable[str], max_count: int = 5) -> str:
    """Joins the first `max_count` names and counts the others."""
    items = list(names)
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix
