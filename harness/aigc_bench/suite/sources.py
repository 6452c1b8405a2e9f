"""Builds sources from a suite's `data` key."""

import os
import re
from typing import Any

from aigc_bench.io.errors import format_unknown_choice
from aigc_bench.plugins.registry import Registry
from aigc_bench.plugins.source import BENCHMARK_PREFIX, Source
from aigc_bench.suite.validation import validate_section
from aigc_bench.suite.yaml_file import Section, SourceLocation


def build_sources(root: Section, registry: Registry, yes: bool = False) -> tuple[Source, ...]:
    entries = root.list_entries("data")
    if not entries or "" in (raw for raw, _ in entries):
        raise root.build_error("data", "the suite names no data. Add 'data: DIR', or pass --data.")
    sources = (_build_source(raw, location, root, registry) for raw, location in entries)
    return tuple(source.with_context(yes=yes, registered=registry.sources) for source in sources)


def replace_data(root: Section, path: str, registry: Registry) -> None:
    """Applies `--data`."""
    location = SourceLocation("--data")
    first = next((raw for raw, _ in root.list_entries("data")), None)
    if isinstance(first, Section) and _accepts_data_option(first, registry):
        root.set_value("data", first.merge(Section(location, {"path": path})), location)
    else:
        root.set_value("data", path, location)


def _accepts_data_option(entry: Section, registry: Registry) -> bool:
    return registry.sources.get(str(entry.get("use")).lower(), Source).takes_path_from_data_option


def _build_source(raw: Any, location: SourceLocation, root: Section, registry: Registry) -> Source:
    section = raw.copy_without() if isinstance(raw, Section) else Section(location, {"path": raw})
    for key in ("labels", "columns"):
        if key in root and key not in section:
            section.set_value(key, root[key], root.locate(key))
    _expand_benchmark(section, location, registry)
    path = str(section.get("path") or "")
    if path and "://" not in path and not path.startswith(BENCHMARK_PREFIX):
        if not os.path.exists(local_path := location.resolve_path(path)):
            raise location.build_error(
                f"{local_path} does not exist. Name a directory of images or a manifest."
            )
        path = section["path"] = str(local_path.resolve())
    if not path and _accepts_data_option(section, registry):
        raise location.build_error("this source has no path. Pass --data DIR.")
    if "use" in section:
        if (use := str(section["use"]).lower()) not in registry.sources:
            raise section.build_error("use", format_unknown_choice("source", use, registry.sources))
        return validate_section(registry.sources[use], section.copy_without("use"), "data")
    section.require_known_keys(Source.model_fields, "data setting")
    # Built-in sources accept any directory, so third-party sources are tried first.
    classes = registry.sources.values()
    for cls in sorted(classes, key=lambda cls: cls.__module__.startswith("aigc_bench.")):
        if path and cls.recognises(path):
            return validate_section(cls, section, "data")
    raise location.build_error(
        f"no source can read '{path}'. Name a directory; a zip, tar or npz file; a CSV, JSON, text "
        "or Parquet file; bench:NAME; or hf://datasets/OWNER/NAME. Save a spreadsheet as CSV."
    )


def _expand_benchmark(section: Section, location: SourceLocation, registry: Registry) -> None:
    """Expands `bench:NAME[/SUBSET][=DIR]` into `use`, `subset` and `path`."""
    specifier = str(section.get("path") or section.get("use") or "")
    if not specifier.startswith(BENCHMARK_PREFIX):
        return
    qualified_name, _, directory = specifier.removeprefix(BENCHMARK_PREFIX).partition("=")
    name, _, subset = qualified_name.partition("/")
    names = [use.removeprefix(BENCHMARK_PREFIX) for use in registry.benchmarks]
    by_letters = {re.sub(r"[\W_]", "", known.lower()): known for known in names}
    if not (match := by_letters.get(re.sub(r"[\W_]", "", name.lower()))):
        message = format_unknown_choice("benchmark", name, names)
        raise location.build_error(message + registry.describe_load_errors())
    section.set_value("use", BENCHMARK_PREFIX + match, location)
    section.set_value("path", directory or BENCHMARK_PREFIX + match, location)
    if subset:
        section.set_value("subset", subset.lower(), location)
