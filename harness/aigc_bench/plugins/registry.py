"""Finds plugins, from entry points and from files."""

import importlib.metadata
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import pluggy

from aigc_bench.io.errors import InputError, format_exception
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger, redirect_stdout_to_stderr
from aigc_bench.plugins import hooks
from aigc_bench.plugins.degradation import Degradation
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.settings import Plugin
from aigc_bench.plugins.source import BENCHMARK_PREFIX, Source

PluginSource = str | Path | ModuleType


@dataclass(frozen=True)
class Registry:
    detectors: Mapping[str, type[Detector]]
    degradations: Mapping[str, type[Degradation]]
    sources: Mapping[str, type[Source]]
    origins: Mapping[type[Plugin], str]
    broken: Mapping[str, str]
    """The import error of each plugin that failed to load, by origin."""

    @property
    def benchmarks(self) -> dict[str, type[Source]]:
        """The sources that are registered as `bench:NAME`."""
        return {use: cls for use, cls in self.sources.items() if use.startswith(BENCHMARK_PREFIX)}

    def describe_load_errors(self) -> str:
        return "".join(
            f" {name} could not be loaded: {error}" for name, error in self.broken.items()
        )


def load_plugin_commands() -> dict[str, Callable[..., None]]:
    results = _build_manager((), {}).hook.aigc_bench_commands()
    return {name: command for commands in results for name, command in commands.items()}


def load_registry(plugins: Iterable[PluginSource] = ()) -> Registry:
    """Collects the installed plugins and those in the given files or modules."""
    broken: dict[str, str] = {}
    origins: dict[type[Plugin], str] = {}
    hook = _build_manager(plugins, broken).hook
    for origin, error in broken.items():
        logger.warning(f"the plugin {origin} could not be loaded: {error}")
    return Registry(
        detectors=_collect_classes(hook.aigc_bench_detectors, Detector, origins),  # type: ignore[type-abstract]
        degradations=_collect_classes(hook.aigc_bench_degradations, Degradation, origins),  # type: ignore[type-abstract]
        sources=_collect_classes(hook.aigc_bench_sources, Source, origins),  # type: ignore[type-abstract]
        origins=origins,
        broken=broken,
    )


def list_entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    """The installed plugins, by origin."""
    return {
        f"{e.value} ({e.dist.name} {e.dist.version})" if e.dist else e.value: e
        for e in importlib.metadata.entry_points(group=hooks.PROJECT)
    }


def _build_manager(plugins: Iterable[PluginSource], broken: dict[str, str]) -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    loaders: dict[str, Callable[[], ModuleType]] = {
        origin: entry.load for origin, entry in list_entry_points().items()
    }
    for plugin in plugins:
        if isinstance(plugin, ModuleType):
            loaders[plugin.__name__] = partial(lambda module: module, plugin)
        elif Path(plugin).suffix == ".py" and Path(plugin).is_file():
            loaders[str(Path(plugin))] = partial(_import_file, Path(plugin))
        else:
            raise InputError(f"{plugin}: there is no such Python file. Pass --plugin a .py file.")
    for origin, load in loaders.items():
        try:
            with redirect_stdout_to_stderr():
                module = load()
        except (Exception, SystemExit) as error:
            broken[origin] = format_exception(error)
            continue
        try:
            if not manager.is_registered(module):
                manager.register(module, origin)
            manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise InputError(f"{origin}: {error}. Correct the hook's name and arguments.") from None
        if not manager.get_hookcallers(module):
            raise InputError(
                f"{origin}: registers nothing. Add a function such as `aigc_bench_detectors`, "
                "marked with @hookimpl."
            )
    return manager


def get_plugin_files(registry: Registry) -> list[str]:
    """Returns the paths of the plugin files that `--plugin` loaded."""
    origins = set(registry.origins.values())
    return sorted(str(Path(origin).resolve()) for origin in origins if origin.endswith(".py"))


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    # As for a script, the file may import its sibling modules.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = f"aigc_bench_plugin_{compute_digest(str(path))[:12]}"
    module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(name, None, origin=str(path))
    )
    module.__file__ = str(path)
    sys.modules[name] = module
    # Compile from source: cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


def _collect_classes[P: Plugin](
    hook: pluggy.HookCaller, base: type[P], origins: dict[type[Plugin], str]
) -> dict[str, type[P]]:
    classes: dict[str, type[P]] = {}
    for implementation in hook.get_hookimpls():
        origin = implementation.plugin_name
        try:
            with redirect_stdout_to_stderr():
                registered = implementation.function()
        except Exception as error:
            raise InputError(f"{origin}: {hook.name} failed: {format_exception(error)}") from error
        if not isinstance(registered, Mapping):
            raise InputError(f"{origin}: {hook.name} must return a dict of names to classes.")
        for name, cls in registered.items():
            if not (inspect.isclass(cls) and issubclass(cls, base)):
                raise InputError(f"{origin}: '{name}' must be a subclass of {base.__name__}.")
            if inspect.isabstract(cls):
                missing = ", ".join(sorted(cls.__abstractmethods__))
                raise InputError(f"{origin}: '{name}' must define the method {missing}.")
            if name in classes:
                raise InputError(
                    f"Both {origins[classes[name]]} and {origin} register '{name}'. Rename one."
                )
            classes[name], origins[cls] = cls, origin
    return dict(sorted(classes.items()))
