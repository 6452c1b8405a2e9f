"""Writes an export to stdout or to a file."""

import json
import sys
from pathlib import Path

from aigc_bench.io.errors import InputError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.log import logger
from aigc_bench.io.redaction import redact_document
from aigc_bench.report.document import has_valid_checksum

MAX_EXPORT_BYTES = 1 << 30


def print_json(value: object, indent: int | None = 1) -> None:
    print(redact_document(json.dumps(value, indent=indent)))


def resolve_format(format: str | None, out: Path | None) -> str | None:
    return format or (out.suffix.removeprefix(".").lower() or out.name if out else None)


def write_export(text: str, out: Path | None) -> None:
    """Prints `text`, or saves it to `out`. It overwrites only a previous, unedited export."""
    if out is None:
        sys.stdout.write(redact_document(text))
        return
    if out.exists() and not _is_previous_export(out, text):
        raise InputError(
            f"{out} exists, and is not an unedited export of this format. "
            "Choose another --out, or delete it first."
        )
    with write_file_atomically(out) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    logger.info(f"Saved {out}")


def _is_previous_export(file: Path, new_text: str) -> bool:
    """Markdown, LaTeX and HTML carry a checksum. JSON and CSV cannot, so their keys must match."""
    if not file.is_file() or file.stat().st_size > MAX_EXPORT_BYTES:
        return False
    old_text = file.read_text(encoding="utf-8", errors="replace")
    if not old_text or has_valid_checksum(old_text):
        return True
    return not has_valid_checksum(new_text) and _read_keys(old_text) == _read_keys(new_text)


def _read_keys(text: str) -> list[str]:
    """Returns the keys of a JSON object or of a list's first object, or else the header line."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, list) and value:
        value = value[0]
    return sorted(value) if isinstance(value, dict) else [text.partition("\n")[0]]
