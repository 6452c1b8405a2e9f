"""Applies `--detector` and `--set` to a suite's list of detectors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from aigc_bench.io.errors import format_unknown_choice
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.registry import Registry
from aigc_bench.suite.detectors import expand_detector
from aigc_bench.suite.model import Condition, DetectorConfig
from aigc_bench.suite.sweeps import MAX_CELLS, Entry, get_explicit_name
from aigc_bench.suite.yaml_file import Section, SourceLocation

NamedDetectors = Mapping[str, str | Detector]
"""By leaderboard name: an instance, or the name of a suite's detector or a registered one."""
Detectors = NamedDetectors | Sequence[str | Detector | NamedDetectors]


def expand_entries[Named: (Entry, Condition)](
    raw_entries: Iterable[tuple[Any, SourceLocation]],
    expand: Callable[[Any, SourceLocation, Registry], list[Named]],
    registry: Registry,
) -> dict[str, Named]:
    """Expands each raw entry, and indexes the results by their unique names."""
    by_name: dict[str, Named] = {}
    for raw, location in raw_entries:
        for item in expand(raw, location, registry):
            if by_name.setdefault(item.name, item) is not item:
                raise location.build_error(f"the name '{item.name}' is taken. Set another 'as'.")
        check_cell_count(len(by_name), location)
    return by_name


def check_cell_count(cell_count: int, location: SourceLocation) -> None:
    if cell_count > MAX_CELLS:
        raise location.build_error(
            f"the suite has over {MAX_CELLS:,} cells (detectors x conditions). "
            "Shorten its sweeps, or split it."
        )


def normalise_selection(detectors: Detectors) -> dict[str, str | Detector]:
    """Indexes the caller's `detectors` by name. An unnamed instance is named after its class."""
    location, selection = SourceLocation("detectors"), dict[str, str | Detector]()
    items: Iterable[Any] = detectors
    if isinstance(detectors, str | Mapping | Detector) or not isinstance(detectors, Iterable):
        items = [detectors]
    for item in items:
        default_name = item if isinstance(item, str) else type(item).__name__.lower()
        for name, value in (item if isinstance(item, Mapping) else {default_name: item}).items():
            if not isinstance(value, str | Detector):
                actual = "the class itself" if isinstance(value, type) else type(value).__name__
                raise location.build_error(
                    f"'{name}' must be a name or an instance of a Detector, not {actual}. "
                    "For a torch module, pass aigc_bench_detectors.wrap(model, transform)."
                )
            if not isinstance(name, str) or not name.strip():
                raise location.build_error(f"a name must be a non-empty string, got {name!r}.")
            previous = selection.setdefault(name, value)
            if previous is not value and not (isinstance(previous, str) and previous == value):
                raise location.build_error(f"two are called '{name}'. Pass {{NAME: detector}}.")
    return selection


def build_entries(
    root: Section, registry: Registry, selection: NamedDetectors, settings: Mapping[str, Any]
) -> list[Entry]:
    """Returns the suite's detectors and the selected ones, with `DETECTOR.key` settings applied."""
    raw_entries, pending = root.list_entries("detectors"), dict(settings)
    entries = expand_entries(raw_entries, expand_detector, registry)
    # A sweep's base name addresses all its detectors, unless one detector has that name.
    for target, value in settings.items():
        name = target.rpartition(".")[0]
        for index, (raw, location) in enumerate(raw_entries):
            if name in entries or name in selection or not isinstance(raw, Section):
                continue
            if name == (get_explicit_name(raw) or str(raw.get("use")).lower()):
                raw_entries[index] = _override_setting(raw, target, value), location
                pending.pop(target, None)
    if len(pending) < len(settings):
        entries = expand_entries(raw_entries, expand_detector, registry)
    entries |= {name: _select_entry(name, v, entries, registry) for name, v in selection.items()}
    for target, value in pending.items():
        if (name := target.rpartition(".")[0]) not in entries:
            message = format_unknown_choice("detector", name, entries)
            raise SourceLocation(f"--set {target}").build_error(message)
        overridden = _override_setting(entries[name].settings, target, value)
        entries[name] = replace(entries[name], settings=overridden)
    return list(entries.values())


def _override_setting(section: Section, target: str, value: Any) -> Section:
    override = Section(
        SourceLocation(f"--set {target}"), {target.rpartition(".")[2].lower(): value}
    )
    return section.merge(override, section.location)


def _select_entry(
    name: str, value: str | Detector, entries: Mapping[str, Entry], registry: Registry
) -> Entry:
    location = SourceLocation("--detector" if name == value else "detectors")
    if name in entries and name != value:
        raise location.build_error(f"the suite has a detector called '{name}'. Use another name.")
    if isinstance(value, Detector):
        uses = {cls: use for use, cls in registry.detectors.items()}
        return Entry(name, uses.get(type(value), type(value).__name__), Section(location), value)
    if value not in (valid_names := {*entries, *registry.detectors}) and not registry.broken:
        raise location.build_error(format_unknown_choice("detector", value, valid_names))
    return replace(entries.get(value) or Entry(name, value, Section(location)), name=name)


def build_selected_configs(
    entries: list[Entry], selection: NamedDetectors, build: Callable[[Entry], DetectorConfig]
) -> tuple[DetectorConfig, ...]:
    """Builds the selected detectors (all, if none is selected) and those whose scores they read."""
    required, configs = set(selection), []
    for index, entry in reversed(list(enumerate(entries))):
        if selection and entry.name not in required:
            continue
        configs.append(config := build(entry))
        preceding = [other.name for other in entries[:index]] if config.members else []
        for member in config.members:
            if member not in preceding:
                message = format_unknown_choice("detector", member, preceding)
                raise entry.settings.location.build_error(
                    f"{entry.name} reads only the detectors above it: {message}"
                )
        required.update(config.members)
    return tuple(reversed(configs))
