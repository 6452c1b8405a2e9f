"""Options that several commands share, named after their keywords in the Python API."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from aigc_bench.io.errors import InputError
from aigc_bench.io.redaction import is_secret_name
from aigc_bench.suite.yaml_file import SourceLocation, parse_yaml

Command = Callable[..., None]
Suite = Annotated[str, Argument(metavar="SUITE", help="A YAML file, or a built-in suite's name.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Details = Annotated[bool, Option("--details", help="Print every table and note.")]

DATA = ("labels", "columns", "yes", "plugins", "cache")
SUITE = ("data", "seed", "limit", *DATA)
HARDWARE = ("device", "precision", "workers")

# By keyword: the type, flag, metavar and help text.
_SHARED: dict[str, tuple[Any, str, str | None, str]] = {
    "data": (str, "--data", "PATH", "Replace the suite's dataset with this path, or bench:NAME."),
    "detectors": (
        list[str],
        "--detector",
        "NAME",
        "Select a detector of the suite, or add a registered one. Repeatable.",
    ),
    "conditions": (list[str], "--condition", "NAME", "Select a condition. Repeatable."),
    "settings": (
        list[str],
        "--set",
        "[DETECTOR.]key=value",
        "Override a detector's setting or a suite key. The value is YAML. Repeatable.",
    ),
    "labels": (str, "--labels", "NAME=real,NAME=fake", "Map labels to real, fake or skip."),
    "columns": (
        str,
        "--columns",
        "path=NAME,label=NAME",
        "Name a label file's path, label, generator, split or group column.",
    ),
    "yes": (bool, "--yes", None, "Download over 1 GB without confirmation."),
    "seed": (int, "--seed", "N", "Override the suite's seed."),
    "limit": (int, "--limit", "N", "Use a seeded, stratified subset of N images over all splits."),
    "plugins": (list[Path], "--plugin", "FILE.py", "Load plugins from this file. Repeatable."),
    "cache": (Path, "--cache", "DIR", "Default: $AIGC_BENCH_CACHE, or the user's cache directory."),
    "device": (str, "--device", "NAME", "cpu, cuda, cuda:N, mps, or auto: CUDA, MPS, then CPU."),
    "precision": (
        str,
        "--precision",
        "NAME",
        "bf16, fp32, or auto: bf16 on NVIDIA Ampere and later, and with AVX-512 BF16 or AMX.",
    ),
    "batch_size": (int, "--batch-size", "N", "Images per batch."),
    "workers": (int, "--workers", "N", "Processes that decode and degrade images (Linux only)."),
}


def with_options(*keywords: str) -> Callable[[Command], Command]:
    """Adds shared options to a command. Those that the user sets reach its `**options`, parsed."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> None:
            for keyword in keywords:
                if (value := values.pop(keyword)) is not None:
                    values[keyword] = _PARSERS[keyword](value) if keyword in _PARSERS else value
            command(**values)

        *own, _ = inspect.signature(command).parameters.values()
        signature = inspect.Signature([*own, *map(_build_parameter, keywords)])
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _build_parameter(keyword: str) -> inspect.Parameter:
    kind, flag, metavar, help = _SHARED[keyword]
    annotation = Annotated[kind | None, Option(flag, metavar=metavar, help=help)]  # type: ignore[valid-type]
    return inspect.Parameter(
        keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def parse_mapping(text: str) -> dict[str, str]:
    """Parses `NAME=value,NAME=value`."""
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name.strip(): value.strip().lower() for name, _, value in pairs}


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    """Parses `--set` values. No error message repeats a value, which may be a secret."""
    settings = {}
    for assignment in assignments or ():
        target, separator, value = assignment.partition("=")
        if not separator:
            raise InputError("--set: expected DETECTOR.key=value or key=value.")
        location = SourceLocation(f"--set {target}")
        settings[target.strip()] = value if is_secret_name(target) else parse_yaml(value, location)
    return settings


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "labels": parse_mapping,
    "columns": lambda text: parse_mapping(text.lower()),
    "settings": parse_settings,
}
