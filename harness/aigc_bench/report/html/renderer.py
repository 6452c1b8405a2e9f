"""Calls vl-convert in a process of its own.

Its JavaScript engine reserves so much address space that under `ulimit -v` it aborts the whole
process, which no `except` can catch.
"""

import base64
import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from aigc_bench.io.cache_directory import resolve_cache_path
from aigc_bench.io.errors import BenchError, InputError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.redaction import redact_document

_PROGRAM = """
import base64, json, sys, vl_convert
for name, arguments in json.load(sys.stdin):
    result = getattr(vl_convert, name)(**arguments)
    print(base64.b64encode(result.encode() if isinstance(result, str) else result).decode())
"""
PNG_DOTS_PER_INCH = 300


class DrawingError(BenchError):
    """The charts cannot be drawn on this machine."""


@cache
def build_vega_script() -> str:
    """The JavaScript that draws a page's charts. Bundling takes seconds, so it is cached."""
    path = resolve_cache_path(None) / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return path.read_bytes().decode()
    (script,) = _call_vl_convert([("javascript_bundle", {})])
    if path.parent.is_dir():
        with suppress(OSError, InputError), write_file_atomically(path) as temporary_path:
            temporary_path.write_bytes(script)
    return script.decode()


def draw(specs: Sequence[dict[str, Any]], format: str) -> list[bytes]:
    """Vega-Lite charts as `pdf`, `svg` or `png` files."""
    options = {"ppi": PNG_DOTS_PER_INCH} if format == "png" else {}
    return _call_vl_convert(
        [(f"vegalite_to_{format}", {"vl_spec": spec, **options}) for spec in specs]
    )


def _call_vl_convert(calls: Sequence[tuple[str, dict[str, Any]]]) -> list[bytes]:
    # With -P, no file in the current directory is taken for a module.
    command = [sys.executable, "-P", "-c", _PROGRAM]
    request = redact_document(json.dumps(calls)).encode()
    process = subprocess.run(command, input=request, capture_output=True)
    if process.returncode:
        lines = [line.strip("# ") for line in process.stderr.decode(errors="replace").splitlines()]
        causes = [line for line in lines if "Fatal" in line or "Error:" in line]
        raise DrawingError(
            f"The charts could not be drawn ({causes[0] if causes else 'vl-convert crashed'}). "
            "A limit such as `ulimit -v` is the usual cause: run `aigc-bench report` without it."
        )
    return [base64.b64decode(line) for line in process.stdout.splitlines()]
