"""Validates a section of a suite against a pydantic model, with errors that name the line."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError

from aigc_bench.io.redaction import (
    find_secrets,
    is_secret_annotation,
    is_secret_name,
    is_secret_setting,
    remember_secrets,
)
from aigc_bench.suite.yaml_file import Section

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def validate_section[M: BaseModel](model: type[M], section: Section, subject: str) -> M:
    section, fields = _normalise_case(model, section), model.model_fields
    remember_secrets(find_secrets(section))
    section.require_known_keys(
        (f.alias or name for name, f in fields.items()), f"{subject} setting"
    )
    # Settings can come from several files and the command line, each with its own directory.
    directories = {key: section.locate(key).directory for key in section}
    try:
        return model.model_validate(dict(section), context=directories)
    except ValidationError as error:
        details = error.errors()[0]
    message = details["msg"].removeprefix("Value error, ").rstrip(".")
    if not details["loc"]:
        raise section.location.build_error(f"{subject}: {message}.")
    key, name = str(details["loc"][0]), details["loc"][-1]
    bounds = _describe_bounds(fields.get(key))
    if key not in section and details["type"] == "missing":
        raise section.location.build_error(f"{subject} needs the setting '{key}'.{bounds}")
    is_secret = (
        is_secret_name(name)
        or is_secret_setting(name, details["input"])
        or (key in fields and is_secret_annotation(fields[key].annotation))
    )
    value = "that" if is_secret else repr(details["input"])
    raise section.build_error(key, f"{subject}: {key} cannot be {value}. {message}.{bounds}")


def _normalise_case(model: type[BaseModel], section: Section) -> Section:
    """Converts keys and `Literal` values to the letter case that the model declares."""
    fields = {name.lower(): (name, field.annotation) for name, field in model.model_fields.items()}
    normalised = Section(section.location)
    for key, value in section.items():
        name, annotation = fields.get(key.lower(), (key, None))
        value = _match_literal(value, _collect_literals(annotation))
        normalised.set_value(name, value, section.locate(key))
    return normalised


def _collect_literals(annotation: Any) -> dict[str, str]:
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return {value.lower(): value for value in arguments if isinstance(value, str)}
    return {key: value for inner in arguments for key, value in _collect_literals(inner).items()}


def _match_literal(value: Any, literals: dict[str, str]) -> Any:
    if literals and isinstance(value, dict):
        return {key: _match_literal(item, literals) for key, item in value.items()}
    return literals.get(value.lower(), value) if isinstance(value, str) else value


def _describe_bounds(field: Any) -> str:
    bounds = [
        f"{relation} {getattr(constraint, name)}"
        for constraint in getattr(field, "metadata", ())
        for name, relation in _BOUNDS.items()
        if hasattr(constraint, name)
    ]
    return f" Valid values: {' and '.join(bounds)}." if bounds else ""
