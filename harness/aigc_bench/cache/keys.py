"""Cache keys: digests of the inputs of a detector that are known without running it.

A key covers every input only if the plugins set `declares_all_inputs`.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aigc_bench.cache.source_digest import (
    get_library_version,
    hash_class_source,
    hash_harness_source,
)
from aigc_bench.io.cache_directory import hash_path
from aigc_bench.io.hashing import compute_digest
from aigc_bench.plugins.settings import Plugin
from aigc_bench.suite.model import DetectorConfig, Steps


@dataclass(frozen=True)
class CacheKeyBuilder:
    cache: Path
    seed: int
    script_digests: dict[str, str] = field(default_factory=dict)
    """Of the classes in `__main__`, by name. Another process cannot compute them."""
    _class_digests: dict[type, str] = field(default_factory=dict)

    def hash_code(self, cls: type) -> str:
        is_in_script = cls.__module__ == "__main__"
        digests: dict[Any, str] = self.script_digests if is_in_script else self._class_digests
        if (key := cls.__qualname__ if is_in_script else cls) not in digests:
            digests[key] = hash_class_source(cls)
        return digests[key]

    def hash_steps(self, steps: Steps) -> str:
        return compute_digest([self._hash_plugin(step.use, step.degradation) for step in steps])

    def hash_pipeline(self, config: DetectorConfig) -> str:
        steps = map(self.hash_steps, (config.prepare, config.finish))
        return compute_digest(*steps, config.windows > 1 and (config.windows, config.crop_side))

    def hash_context(self, config: DetectorConfig, precision: str) -> str:
        """All that a detector's output depends on, apart from its settings and weights."""
        code, pipeline = self.hash_code(type(config.detector)), self.hash_pipeline(config)
        parts = [config.use, code, pipeline, self.seed]
        parts += map(get_library_version, ("numpy", "pillow"))
        if not config.detector.runs_elsewhere:
            parts += [precision, *map(get_library_version, ("timm", "torch"))]
        # A service's scores are always validated, so upgrading the harness need not repeat them.
        return compute_digest(parts, config.is_service or hash_harness_source())

    def hash_detector(
        self, config: DetectorConfig, weights: Mapping[str, str], precision: str
    ) -> str:
        settings = self._hash_plugin(config.use, config.detector)
        return compute_digest(self.hash_context(config, precision), settings, [*weights.values()])

    def hash_files(self, files: Mapping[str, Path]) -> dict[str, str]:
        return {name: hash_path(Path(path), self.cache) for name, path in files.items()}

    def hash_setting_files(self, plugin: Plugin) -> dict[str, str]:
        return self.hash_files(find_setting_files(plugin))

    def _hash_plugin(self, use: str, plugin: Plugin) -> str:
        settings = dict(_iter_keyed_settings(plugin)) | self.hash_setting_files(plugin)
        parts = [self._hash_plugin("", part) for part in plugin.list_parts()]
        return compute_digest(use, self.hash_code(type(plugin)), settings, parts)


def has_declared_inputs(cls: type[Plugin]) -> bool:
    """A subclass does not inherit the declaration, since it may read more inputs."""
    return bool(vars(cls).get("declares_all_inputs"))


def find_undeclared_plugins(*plugins: Plugin) -> list[str]:
    """The class names of those plugins, and of their parts, that may read unkeyed inputs."""
    names = [type(p).__name__ for p in plugins if not has_declared_inputs(type(p))]
    return names + [name for p in plugins for name in find_undeclared_plugins(*p.list_parts())]


def find_undeclared_steps(steps: Steps) -> list[str]:
    return find_undeclared_plugins(*(step.degradation for step in steps))


def find_undeclared_in_pipeline(config: DetectorConfig) -> list[str]:
    """Among the detector and the steps that all its samples pass through."""
    steps = config.prepare + config.finish
    return find_undeclared_plugins(config.detector) + find_undeclared_steps(steps)


def find_setting_files(plugin: Plugin) -> dict[str, Path]:
    """The files and directories that its settings name. A default may be a relative path."""
    return {
        name: Path(value)
        for name, value in _iter_keyed_settings(plugin)
        if isinstance(value, str) and value.strip("./")
        if os.path.isfile(value) or (os.sep in value and os.path.isdir(value))
    }


def _iter_keyed_settings(plugin: Plugin) -> Iterator[tuple[str, Any]]:
    for name, value in plugin.dump_settings().items():
        if name not in plugin.never_change_scores:
            yield from _flatten_setting(name, value)


def _flatten_setting(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each scalar in a nested value, with a name such as `towers[0]`."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_setting(f"{name}[{key!r}]", item)
    else:
        yield name, value
