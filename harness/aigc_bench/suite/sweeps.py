"""Expands a `use:` entry into one named entry per combination of its swept settings."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from aigc_bench.io.errors import format_unknown_choice
from aigc_bench.io.redaction import (
    is_secret_annotation,
    is_secret_name,
    is_secret_setting,
    redact_settings,
)
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.settings import Plugin
from aigc_bench.suite.yaml_file import Section, SourceLocation

MAX_CELLS = 10_000


@dataclass(frozen=True)
class Entry:
    """A plugin's settings before validation, with one value for each swept setting."""

    name: str
    use: str
    settings: Section
    instance: Detector | None = None
    """A detector that the caller constructed, with its own settings."""


def expand_sweep(
    raw: Any, location: SourceLocation, kind: str, classes: Mapping[str, type[Plugin]]
) -> list[Entry]:
    """An entry's name includes its swept values; a degradation's includes its fixed ones too."""
    section = Section(location, {"use": raw}) if isinstance(raw, str) else raw
    if not isinstance(section, Section) or not isinstance(section.get("use"), str):
        raise location.build_error(f"a {kind} is {{use: NAME, setting: value}}; 'use' is missing.")
    use = section["use"] if section["use"] in classes else section["use"].lower()
    if use not in classes:
        raise section.build_error("use", format_unknown_choice(kind, section["use"], classes))
    fields = {name.lower(): field for name, field in classes[use].model_fields.items()}
    types = {key: field.annotation for key, field in fields.items()}
    types = ({"windows": int} if kind == "detector" else {}) | types
    fixed = section.copy_without("use", "as")
    swept = {key: fixed[key] for key in fixed if key in types and _is_sweep(fixed[key], types[key])}
    secrets = {key for key in fixed if is_secret_setting(key, fixed[key]) or is_secret_name(key)}
    secrets |= {key for key in fixed if is_secret_annotation(types.get(key))}
    for key in secrets & swept.keys():
        raise section.build_error(key, f"'{key}' is a secret, so it takes one value, not a list.")
    if not 0 < (cell_count := math.prod(map(len, swept.values()))) <= MAX_CELLS:
        raise location.build_error(
            f"this sweep has {min(cell_count, 10**18):,} cells. It may have 1 to {MAX_CELLS:,}."
        )

    alias, name_keys = get_explicit_name(section), list(swept)
    omits_key = len(swept) == 1
    if kind == "degradation" and not alias:
        name_keys = [key for key in fixed if key not in secrets]
        required = [key for key, field in fields.items() if field.is_required()]
        omits_key = len(name_keys) == 1 and name_keys in (required, list(fields))
    entries = []
    for values in itertools.product(*swept.values()):
        settings = fixed.copy_without()
        settings.update(zip(swept, values, strict=True))
        suffixes = [("" if omits_key else f"{k}-") + _format_value(settings[k]) for k in name_keys]
        entries.append(Entry("-".join([alias or use, *suffixes]), use, settings))
    return entries


def get_explicit_name(section: Section) -> str:
    name = section.get("as")
    if isinstance(name, list | dict):
        raise section.build_error("as", "'as' takes one name. A sweep appends its values to it.")
    return "" if name is None else str(name).strip()


def _is_sweep(value: Any, annotation: Any) -> bool:
    if not isinstance(value, list) or not _accepts_list(annotation):
        return isinstance(value, list)
    is_nested = get_origin(annotation) is list and any(map(_accepts_list, get_args(annotation)))
    return bool(value) and not is_nested and all(isinstance(item, list) for item in value)


def _accepts_list(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType, Annotated):
        return any(map(_accepts_list, get_args(annotation)))
    return origin in (list, tuple, set, frozenset, Sequence)


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_format_value, value))
    value = redact_settings(value)
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
