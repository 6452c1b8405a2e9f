"""Converts a recorded suite to values that load again, here or on another machine."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from aigc_bench.io.errors import InputError
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.suite import shipped

SHIPPED_PREFIX, DIGEST_PREFIX = "aigc-bench:", "sha256:"
ENTRY_KEYS = ("use", "as", "prepare", "finish", "optional")
"""The keys of a detector's entry that are not its own settings."""


def map_strings(value: Any, function: Callable[[str, str], Any], name: str = "") -> Any:
    """Applies `function(text, name)` to JSON values. A name is as in `FitRecord.setting_files`."""
    if isinstance(value, Mapping):
        return {
            key: map_strings(item, function, f"{name}[{key!r}]" if name else key)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [map_strings(item, function, f"{name}[{n}]") for n, item in enumerate(value)]
    return function(value, name) if isinstance(value, str) else value


def make_paths_relative(
    values: dict[str, Any], directory: Path, *, marks_shipped: bool = False
) -> dict[str, Any]:
    """Each path then starts with `./` or `../`, or if so marked, with `SHIPPED_PREFIX`."""

    def convert(text: str, _: str) -> str:
        if not (os.path.isabs(text) and os.path.exists(text)):
            return text
        if marks_shipped and Path(text).is_relative_to(shipped.DIRECTORY):
            return SHIPPED_PREFIX + Path(text).relative_to(shipped.DIRECTORY).as_posix()
        relative = Path(os.path.relpath(text, directory.resolve())).as_posix()
        return relative if relative.startswith("../") else f"./{relative}"

    return map_strings(values, convert)


def resolve_paths(values: dict[str, Any], directories: Sequence[Path]) -> dict[str, Any]:
    """Reverses `make_paths_relative`, with the first of `directories` in which a path exists."""

    def convert(text: str, _: str) -> str:
        candidates = [d / text for d in directories] if text.startswith(("./", "../")) else []
        if text.startswith(SHIPPED_PREFIX):
            candidates = [shipped.DIRECTORY / text.removeprefix(SHIPPED_PREFIX)]
        return next((str(path.resolve()) for path in candidates if os.path.exists(path)), text)

    return map_strings(values, convert)


def make_loadable(
    suite: dict[str, Any], saved_models: Sequence[str], extra_conditions: Sequence[Any] = ()
) -> dict[str, Any]:
    """Drops what a record derives: a saved model's settings, and the separate list of attacks."""
    values = dict(suite)
    conditions = [*values["conditions"], *values.pop("attacks", ()), *extra_conditions]
    values["conditions"] = [{"as": entry["as"], "chain": entry["chain"]} for entry in conditions]
    values["detectors"] = [
        {"model": entry["model"], "as": entry["as"]} if entry["as"] in saved_models else entry
        for entry in values["detectors"]
    ]
    return values


def build_suite_values(record: RunRecord, run_directory: Path) -> dict[str, Any]:
    """The run's suite. A path is tried from here, above the run, then where it was recorded."""
    if (provenance := record.provenance) is None:
        saved = [detector.name for detector in record.rows if detector.is_saved_model]
        return make_loadable(record.suite.model_dump(), saved)
    directories = [Path(), *run_directory.resolve().parents, Path(provenance.directory)]
    return resolve_paths(provenance.suite, directories)


def relocate_sources(
    values: dict[str, Any], data: str | Path | Sequence[str | Path]
) -> dict[str, Any]:
    """Gives each source its path in `data`, if any, and keeps its other settings."""
    paths, sources = [data] if isinstance(data, str | Path) else data, values["data"]
    if not paths:
        return values
    if len(paths) != len(sources):
        recorded = ", ".join(source["path"] for source in sources)
        raise InputError(f"--data: give one path for each of {recorded}, got {len(paths)}.")
    moved = [source | {"path": str(path)} for source, path in zip(sources, paths, strict=True)]
    # These three are recognised by their path, so a directory can replace a hub address.
    for source in (source for source in moved if source["use"] in ("folder", "table", "hub")):
        del source["use"]
    return values | {"data": moved}


def build_portable_settings(record: RunRecord, name: str) -> dict[str, Any]:
    """A detector's own settings, with each file or directory replaced by its digest."""
    detector, entry = record.row(name), record.suite.get_settings(name)
    settings = {key: value for key, value in entry.items() if key not in ENTRY_KEYS}
    digests = detector.setting_files
    if detector.is_saved_model:
        settings, digests = {"model": settings["model"]}, {"model": detector.model_digest}

    def convert(text: str, setting: str) -> str:
        if digest := digests.get(setting):
            return DIGEST_PREFIX + digest
        return Path(text).name if os.path.isabs(text) else text

    return map_strings(settings, convert)
