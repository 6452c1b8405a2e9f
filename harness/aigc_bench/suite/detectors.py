"""Builds a `DetectorConfig` from a suite's entry, a caller's instance or a saved model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.redaction import REDACTED, is_secret_name
from aigc_bench.plugins.capabilities import Portable
from aigc_bench.plugins.detector import Unavailable
from aigc_bench.plugins.registry import Registry
from aigc_bench.plugins.windows import MAX_WINDOWS
from aigc_bench.suite.conditions import build_steps
from aigc_bench.suite.model import DetectorConfig, Steps
from aigc_bench.suite.saved_model import RECORD_FILE, SavedModel, read_model
from aigc_bench.suite.sweeps import Entry, expand_sweep, get_explicit_name
from aigc_bench.suite.validation import validate_section
from aigc_bench.suite.yaml_file import Section, SourceLocation

_STAGES = ("prepare", "finish")


def expand_detector(raw: Any, location: SourceLocation, registry: Registry) -> list[Entry]:
    if isinstance(raw, Section) and "model" in raw and "use" not in raw:
        name = raw["as"] = get_explicit_name(raw) or Path(str(raw["model"])).name
        return [Entry(name, _read_model(raw).record.row["use"], raw)]
    section = Section(location, {"use": raw}) if isinstance(raw, str) else raw
    if registry.broken and isinstance(section, Section):
        use = str(section.get("use"))
        if not {use, use.lower()} & registry.detectors.keys():
            return [Entry(get_explicit_name(section) or use, use, Section(location))]
    return expand_sweep(raw, location, "detector", registry.detectors)


def build_detector_config(
    entry: Entry, prepare: Steps, finish: Steps, registry: Registry
) -> DetectorConfig:
    name, use, settings = entry.name, entry.use, entry.settings.copy_without()
    cls = registry.detectors.get(use)
    if entry.instance is not None:
        settings.require_known_keys((*_STAGES, "windows"), "setting of a ready-made detector")
        cls = type(entry.instance)
    # Only an entry without `use` keeps its `as`. In any other, a detector's `model` field wins.
    if "model" in settings and not (cls and "model" in cls.model_fields and "as" not in settings):
        secrets = settings.copy_without("model", "as")
        config = build_saved_model_config(_read_model(settings), name, registry, secrets)
        if config.use != use:
            raise settings.build_error(
                "model",
                f"a saved model brings its own detector ({config.use}) and settings. "
                "Write only {model: DIR, as: NAME}.",
            )
        return config
    if cls is None and registry.broken:
        reason = f"no plugin registers '{use}'.{registry.describe_load_errors()}"
        return DetectorConfig(name, use, Unavailable(reason=reason), prepare, finish)
    if cls is None:
        message = format_unknown_choice("detector", use, registry.detectors)
        raise settings.location.build_error(f"{message} Install its plugin, or pass --plugin.")

    skips_window = False
    if "prepare" in settings:
        prepare = build_steps(settings, "prepare", registry)
    elif skips_window := cls.skips_suite_window and any(step.use == "window" for step in prepare):
        prepare = tuple(step for step in prepare if step.use != "window")
    if "finish" in settings:
        finish = build_steps(settings, "finish", registry)
    optional = "optional" not in cls.model_fields and settings.pop("optional", False)
    if not isinstance(optional, bool):
        raise settings.build_error("optional", f"'optional' is true or false, got {optional!r}.")
    windows = 1 if "windows" in cls.model_fields else settings.pop("windows", 1)
    required = (key for key, field in cls.model_fields.items() if field.is_required())
    if entry.instance is not None:
        detector = entry.instance
    elif optional and (unset := next((key for key in required if key.lower() not in settings), "")):
        reason = f"it needs its {unset}. Give it with --set {name}.{unset}=VALUE."
        detector, skips_window = Unavailable(reason=reason), False
    else:
        detector = validate_section(cls, settings.copy_without(*_STAGES), use)
    config = DetectorConfig(name, use, detector, prepare, finish, None, optional, skips_window)
    return _set_window_count(config, windows, entry.settings)


def _set_window_count(config: DetectorConfig, count: Any, section: Section) -> DetectorConfig:
    if type(count) is not int or not 1 <= count <= MAX_WINDOWS:
        message = f"'windows' must be an integer from 1 to {MAX_WINDOWS}, got {count!r}."
        raise section.build_error("windows", message)
    if count == 1 or isinstance(config.detector, Unavailable):
        return config
    if config.is_service or not config.needs_pixels:
        message = f"{config.name} does not score batches of pixels, so 'windows' must be 1."
        raise section.build_error("windows", message)
    if not (config.crop_side or any(s.use == "window" for s in config.prepare + config.finish)):
        raise section.build_error(
            "windows",
            f"{config.name} takes no native-resolution crop, so it cannot have {count} windows. "
            "Add {use: window, size: N} to its `prepare`.",
        )
    return replace(config, windows=count)


def build_saved_model_config(
    model: SavedModel, name: str, registry: Registry, secrets: Section
) -> DetectorConfig:
    """Restores the config that was trained. `secrets` supplies the settings that were redacted."""
    location, stored = (
        SourceLocation(str(model.folder / RECORD_FILE), model.folder),
        model.record.row,
    )
    redacted_keys = {key.lower() for key, value in stored.items() if REDACTED in str(value)}
    for key in secrets:
        if key not in redacted_keys and not is_secret_name(key):
            raise secrets.build_error(
                key,
                f"a saved model brings its own settings, so '{key}' cannot be set. "
                "Write only {model: DIR, as: NAME}, and any secret that it needs.",
            )
    cls = registry.detectors.get(stored["use"])
    upgrade = getattr(cls, "upgraded_settings", Portable.upgraded_settings)
    settings = Section(location, dict(upgrade(_drop_redacted(stored)))).merge(secrets, location)
    for key in (key for key, value in settings.items() if REDACTED in str(value)):
        raise location.build_error(
            f"'{key}' contains a secret, which a model does not store. Pass --set {key}=VALUE."
        )
    for key in _STAGES:
        settings[key] = [Section(location, step) for step in settings.get(key, ())]
    entry = Entry(name or settings["as"], settings["use"], settings.copy_without("use", "as"))
    return replace(build_detector_config(entry, (), (), registry), model=model)


def _drop_redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_redacted(item) for key, item in value.items() if item != REDACTED}
    return list(map(_drop_redacted, value)) if isinstance(value, list) else value


def _read_model(section: Section) -> SavedModel:
    try:
        return read_model(section.locate("model").resolve_path(section["model"]))
    except InputError as error:
        raise section.build_error("model", str(error)) from None
