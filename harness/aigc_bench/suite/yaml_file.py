"""Parses YAML into plain values that record their source line.

Scalars follow YAML 1.2: `1e-5` is a number, while `16:9` and `no` are strings. Keys are converted
to lower case, except those inside the value of a plugin's setting.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import yaml

from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.files import read_text

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 30

Level = Literal["suite", "plugin", "setting"]
"""What a mapping's keys belong to: the suite, a plugin's entry, or the value of one setting."""
_PLUGIN_LIST_KEYS = ("data", "detectors", "conditions", "prepare", "finish", "chain", "random")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.?[0-9]+)([eE][-+]?[0-9]+)?")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class SourceLocation:
    """Where a value was written, and the directory that its paths are relative to."""

    label: str
    directory: Path = Path()

    def resolve_path(self, path: object) -> Path:
        return self.directory / os.path.expanduser(str(path).replace("\\", "/"))

    def build_error(self, message: str) -> InputError:
        return InputError(f"{self.label}: {message}")


class Section(dict[str, Any]):
    """A mapping that records its own location and that of each key."""

    def __init__(self, location: SourceLocation, values: dict[str, Any] | None = None) -> None:
        super().__init__(values or {})
        self.location = location
        self.key_locations: dict[str, SourceLocation] = {}

    def locate(self, key: object) -> SourceLocation:
        return self.key_locations.get(str(key), self.location)

    def build_error(self, key: object, message: str) -> InputError:
        return self.locate(key).build_error(message)

    def set_value(self, key: str, value: Any, location: SourceLocation) -> None:
        self[key], self.key_locations[key] = value, location

    def merge(self, overrides: "Section", location: SourceLocation | None = None) -> "Section":
        merged = Section(location or overrides.location, {**self, **overrides})
        merged.key_locations = {
            k: (overrides if k in overrides else self).locate(k) for k in merged
        }
        return merged

    def copy_without(self, *keys: str) -> "Section":
        rest = Section(self.location, {k: value for k, value in self.items() if k not in keys})
        rest.key_locations = dict(self.key_locations)
        return rest

    def require_known_keys(self, keys: Iterable[str], kind: str = "key") -> None:
        valid_keys = list(keys)
        for key in self:
            if key not in valid_keys:
                raise self.build_error(key, format_unknown_choice(kind, key, valid_keys))

    def list_entries(self, key: str) -> list[tuple[Any, SourceLocation]]:
        """Returns the entries under `key` with their locations. A single entry needs no list."""
        value = self.get(key)
        if isinstance(value, LocatedList):
            return list(zip(value, value.locations, strict=True))
        entries = value if isinstance(value, list) else [] if value is None else [value]
        return [(entry, self.locate(key)) for entry in entries]


class LocatedList(list[Any]):
    locations: list[SourceLocation]


def read_yaml(path: Path) -> Any:
    if path.is_file() and (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path}: a suite may have at most {MAX_BYTES:,} bytes, got {size:,}.")
    return parse_yaml(read_text(path), SourceLocation(str(path), path.parent), is_file=True)


def parse_yaml(text: str, origin: SourceLocation, is_file: bool = False) -> Any:
    """Parses a suite file, or else the value of one setting."""
    remaining_values, remaining_characters = MAX_VALUES, 10 * MAX_BYTES

    def locate(mark: Any) -> SourceLocation:
        return replace(origin, label=f"{origin.label}, line {mark.line + 1}") if is_file else origin

    def build(node: yaml.Node, depth: int, level: Level) -> Any:
        nonlocal remaining_values, remaining_characters
        remaining_values -= 1
        remaining_characters -= len(node.value)
        location = locate(node.start_mark)
        if min(remaining_values, remaining_characters) < 0 or depth > MAX_DEPTH:
            raise location.build_error(
                f"this expands to over {MAX_VALUES:,} values, {10 * MAX_BYTES:,} characters or "
                f"{MAX_DEPTH} levels. Remove the nested aliases."
            )
        if not re.fullmatch(r"tag:yaml.org,2002:(str|seq|map)", node.tag):
            raise location.build_error(f"the tag {node.tag} is not allowed: a suite is plain data.")
        if isinstance(node, yaml.ScalarNode):
            if _NOT_TEXT.search(node.value):
                raise location.build_error("a string has a NUL or surrogate character. Remove it.")
            return node.value if node.style else _parse_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            items = LocatedList(build(child, depth + 1, level) for child in node.value)
            items.locations = [locate(child.start_mark) for child in node.value]
            return items
        section = Section(location)
        for key_node, value_node in node.value:
            location = locate(key_node.start_mark)
            if not isinstance(key_node, yaml.ScalarNode) or _NOT_TEXT.search(key_node.value):
                raise location.build_error("a key must be a string.")
            key = key_node.value if level == "setting" else key_node.value.lower()
            if key in section:
                raise location.build_error(f"'{key_node.value}' is given twice. Remove one.")
            value = build(value_node, depth + 1, _get_child_level(level, key))
            section.set_value(key, value, location)
        for base, location in section.list_entries("<<"):
            if not isinstance(base, Section):
                raise location.build_error("`<<` merges mappings only.")
            section = base.merge(section)
        section.pop("<<", None)
        return section

    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except RecursionError:
        raise origin.build_error(f"nested over {MAX_DEPTH} levels deep. Flatten it.") from None
    except yaml.MarkedYAMLError as error:
        raise locate(error.problem_mark).build_error(
            f"this is not valid YAML ({error.problem}). Check the brackets, and indent with spaces."
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise origin.build_error(f"this is not valid YAML ({error}). Save it as UTF-8.") from None
    return None if root is None else build(root, 0, "suite" if is_file else "setting")


def _get_child_level(level: Level, key: str) -> Level:
    if key == "<<" or level == "setting":
        return level
    if key in _PLUGIN_LIST_KEYS:
        return "plugin"
    return "suite" if level == "suite" or key in ("labels", "columns") else "setting"


def _parse_scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else _CONSTANTS.get(text.lower(), text)
