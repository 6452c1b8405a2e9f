"""Loads a suite file and applies the caller's overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.plugins.registry import PluginSource, load_registry
from aigc_bench.plugins.source import Source
from aigc_bench.suite import selection
from aigc_bench.suite.conditions import build_conditions, build_steps, select_conditions
from aigc_bench.suite.detectors import build_detector_config, build_saved_model_config
from aigc_bench.suite.model import CLEAN, Condition, Options, SplitRule, Suite
from aigc_bench.suite.saved_model import read_model
from aigc_bench.suite.shipped import SAMPLER, find_suite
from aigc_bench.suite.sources import build_sources, replace_data
from aigc_bench.suite.sweeps import Entry
from aigc_bench.suite.validation import validate_section
from aigc_bench.suite.yaml_file import Section, SourceLocation, read_yaml

_DATA_KEYS = ("data", "labels", "columns", "lineages", "splits")
_SECTIONS = (*_DATA_KEYS, "prepare", "finish", "conditions", "threshold_conditions", "detectors")
_KEYS = (*Options.model_fields, *_SECTIONS)


class DataOverrides(TypedDict, total=False):
    labels: Mapping[Any, str] | None
    columns: Mapping[str, str] | None
    plugins: Sequence[PluginSource]
    yes: bool


class SuiteOverrides(DataOverrides, total=False):
    """What a caller may override without editing the suite. Each is a command-line option too."""

    data: str | Path | None
    detectors: selection.Detectors
    conditions: Sequence[str]
    settings: Mapping[str, Any]
    seed: int | None
    limit: int | None


def load_suite(
    suite: str | Path, with_attacks: bool = True, **overrides: Unpack[SuiteOverrides]
) -> Suite:
    """With attacks, the selected detectors include those that the attacks name as `source`."""
    root = _read_suite_file(find_suite(suite))
    if not (loaded := _build_suite(root, overrides, with_attacks)).detectors:
        raise root.location.build_error("the suite has no detectors. List one, or pass --detector.")
    return loaded


def load_suite_values(
    values: dict[str, Any], location: SourceLocation, **overrides: Unpack[SuiteOverrides]
) -> Suite:
    """Builds a suite from JSON values, such as those that a run recorded."""
    return _build_suite(_convert_dicts(values, location), overrides)


def load_conditions_suite(suite: str | Path, **overrides: Unpack[SuiteOverrides]) -> Suite:
    """Loads a suite without its detectors, which may name files that do not exist yet."""
    return _build_suite(_read_suite_file(find_suite(suite)).copy_without("detectors"), overrides)


def load_detector_suite(
    name: str,
    suite: str | Path | None,
    settings: Mapping[str, Any],
    seed: int | None,
    plugins: Sequence[PluginSource],
) -> Suite:
    """Loads a suite whose last detector is `name`, from `suite` or the registry, without data."""
    root = Section(SourceLocation(name), {"name": name})
    overrides = SuiteOverrides(
        data=SAMPLER, detectors=[name], settings=settings, seed=seed, plugins=plugins
    )
    return _build_suite(_read_suite_file(find_suite(suite)) if suite else root, overrides, False)


def load_model_suite(
    directory: str | Path, secrets: Mapping[str, Any], plugins: Sequence[PluginSource]
) -> Suite:
    """Builds a suite of one saved model on clean images, with the seed that it was trained with."""
    model, root = read_model(directory), Section(SourceLocation(str(directory)), {"name": "model"})
    overrides = SuiteOverrides(data=SAMPLER, seed=model.record.seed, plugins=plugins)
    suite = _build_suite(root, overrides)
    values = {key.rpartition(".")[2].lower(): value for key, value in secrets.items()}
    section = Section(SourceLocation("--set"), values)
    return replace(suite, detectors=(build_saved_model_config(model, "", suite.registry, section),))


def load_data_suite(
    data: str | Path, balance: list[str], **overrides: Unpack[DataOverrides]
) -> Suite:
    """Loads a suite file without its detectors, or builds a default suite for a dataset."""
    root = Section(SourceLocation("data"), {"name": "data", "data": str(data)})
    if str(data).endswith((".yaml", ".yml")):
        root = _read_suite_file(find_suite(data)).copy_without("detectors")
    if balance:
        root.set_value("balance", balance, SourceLocation("--balance"))
    return _build_suite(root, cast(SuiteOverrides, overrides))


def load_recorded_sources(
    recorded: list[dict[str, Any]], moved_to: str | Path | None, plugins: Sequence[PluginSource]
) -> tuple[Source, ...]:
    """Builds the sources in a run's record, or the same dataset at the path `moved_to`."""
    location = SourceLocation("--data" if moved_to else "the run's data (pass --data if it moved)")
    mappings = {key: recorded[0].get(key, {}) for key in ("labels", "columns")}
    root = Section(location, {"data": [Section(location, entry) for entry in recorded], **mappings})
    registry = load_registry(plugins)
    if moved_to:
        replace_data(root, str(moved_to), registry)
    return build_sources(root, registry)


def _build_suite(root: Section, overrides: SuiteOverrides, with_attacks: bool = True) -> Suite:
    for option in overrides.keys() - SuiteOverrides.__annotations__.keys():
        raise TypeError(format_unknown_choice("option", option, SuiteOverrides.__annotations__))
    registry = load_registry(overrides.get("plugins", ()))
    if (data := overrides.get("data")) is not None:
        replace_data(root, str(data), registry)
    for option in ("labels", "columns", "seed", "limit"):
        if (value := overrides.get(option)) is not None:
            root.set_value(option, value, SourceLocation(f"--{option}"))
    detector_settings = _apply_suite_settings(root, overrides.get("settings", {}))

    clean_entry = [(CLEAN, root.location)]
    raw_conditions = root.list_entries("conditions") or clean_entry
    defined = selection.expand_entries(raw_conditions, build_conditions, registry)
    names = [(name, SourceLocation("--condition")) for name in overrides.get("conditions", ())]
    conditions = select_conditions(defined, names) or tuple(defined.values())
    attacks = tuple(condition for condition in conditions if condition.goal and with_attacks)
    conditions = tuple(condition for condition in conditions if not condition.goal)
    if Condition(CLEAN) not in conditions and (attacks or not conditions):
        # An attack's success is measured against the clean scores.
        conditions = (Condition(CLEAN), *conditions)
    threshold_names = root.list_entries("threshold_conditions") or clean_entry
    selected = selection.normalise_selection(overrides.get("detectors", ()))
    entries = selection.build_entries(root, registry, selected, detector_settings)
    selection.check_cell_count(len(entries) * len(conditions + attacks), root.location)
    sources = _list_attack_sources(attacks, entries, root) if entries else []
    if selected:
        selected = {source: source for source in sources} | selected
    prepare, finish = (build_steps(root, key, registry) for key in ("prepare", "finish"))
    return Suite(
        options=validate_section(Options, root.copy_without(*_SECTIONS), "suite"),
        splits=_build_split_rule(root),
        conditions=conditions,
        threshold_conditions=select_conditions(
            {CLEAN: Condition(CLEAN)} | {n: c for n, c in defined.items() if not c.goal},
            threshold_names,
        ),
        prepare=prepare,
        finish=finish,
        detectors=selection.build_selected_configs(
            entries, selected, lambda entry: build_detector_config(entry, prepare, finish, registry)
        ),
        data=build_sources(root, registry, overrides.get("yes", False)),
        lineages=_read_lineages(root),
        registry=registry,
        attacks=attacks,
    )


def _list_attack_sources(
    attacks: Sequence[Condition], entries: Sequence[Entry], root: Section
) -> list[str]:
    sources = {c.name: c.attack.source for c in attacks if c.attack and c.attack.source}
    for name, source in sources.items():
        if source not in (valid_names := [entry.name for entry in entries]):
            problem = format_unknown_choice("detector", source, valid_names)
            raise root.build_error("conditions", f"the `source` of '{name}': {problem}")
    return list(sources.values())


def _apply_suite_settings(root: Section, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Applies keys such as `target_fpr` and `splits.test`. Returns the `DETECTOR.key` ones."""
    detector_settings = {}
    for target, value in settings.items():
        location, (key, _, inner) = SourceLocation(f"--set {target}"), target.lower().partition(".")
        if key == "splits" and inner and not isinstance(root.get(key), Section):
            root.set_value(key, Section(location), location)
        if key in ("splits", "data") and inner and isinstance(root.get(key), Section):
            root[key].set_value(inner, value, location)
        elif inner:
            detector_settings[target] = value
        elif key in _KEYS:
            root.set_value(key, _convert_dicts(value, location), location)
        else:
            message = format_unknown_choice("key", key, _KEYS)
            raise location.build_error(f"expected DETECTOR.key=value, or a suite key; {message}")
    return detector_settings


def _convert_dicts(value: Any, location: SourceLocation) -> Any:
    """Converts a caller's nested dicts to sections."""
    if type(value) is dict:
        return Section(location, {str(k): _convert_dicts(v, location) for k, v in value.items()})
    return [_convert_dicts(item, location) for item in value] if type(value) is list else value


def _read_suite_file(path: Path, descendants: tuple[Path, ...] = ()) -> Section:
    """Reads a suite, merged over the suites that it extends."""
    if path.resolve() in descendants:
        raise InputError(f"{path}: this suite extends itself. Remove one 'extends'.")
    if not isinstance(root := read_yaml(path), Section):
        raise InputError(f"{path}: a suite is a mapping with keys such as 'data' and 'detectors'.")
    root.require_known_keys([*_KEYS, "extends"])
    root["name"] = root.get("name") or path.stem
    if "extends" not in root:
        return root
    try:
        parent = find_suite(str(root["extends"]).replace("\\", "/"), path.parent)
        base = _read_suite_file(parent, (*descendants, path.resolve()))
    except InputError as error:
        raise root.build_error("extends", str(error)) from None
    return base.merge(root.copy_without("extends"))


def _read_lineages(root: Section) -> Mapping[str, str] | Path:
    value, location = root.get("lineages") or {}, root.locate("lineages")
    if isinstance(value, str):
        return location.resolve_path(value)
    if not isinstance(value, dict) or not all(isinstance(name, str) for name in value.values()):
        raise location.build_error("write lineages as {GENERATOR: LINEAGE}, or name a CSV file.")
    return dict(value)


def _build_split_rule(root: Section) -> SplitRule:
    if not isinstance(section := root.get("splits") or Section(root.location), Section):
        raise root.build_error("splits", "write splits as {train: 0.4, val: 0.2, test: 0.4}.")
    if "from" in section:
        section["from"] = section.locate("from").resolve_path(section["from"])
    return validate_section(SplitRule, section, "splits")
