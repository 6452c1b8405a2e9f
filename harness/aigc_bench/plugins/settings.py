"""The base class of plugins, whose fields are settings that are validated from the suite."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationInfo,
    field_validator,
    model_validator,
)

from aigc_bench.io.errors import PluginError
from aigc_bench.io.redaction import (
    find_secrets,
    is_secret_setting,
    redact_settings,
    remember_secrets,
)


def _resolve_path(name: str | Path, info: ValidationInfo) -> Path:
    directory = (info.context or {}).get(info.field_name, ".")
    return Path(os.path.abspath(Path(directory, os.path.expanduser(name).replace("\\", "/"))))


def _resolve_model_name(name: str, info: ValidationInfo) -> str:
    path = _resolve_path(name, info)
    if name and os.path.exists(path):
        return str(path)
    if name.startswith((".", "~")) or os.path.isabs(name):
        raise ValueError(f"{path} does not exist; name a weights directory or a model on the hub")
    return name


ModelName = Annotated[str, AfterValidator(_resolve_model_name)]
"""A setting that names a model. A directory relative to the suite becomes its absolute path."""


def _require_file(name: Path, info: ValidationInfo) -> Path:
    if not os.path.isfile(path := _resolve_path(name, info)):
        raise ValueError(f"{path} is not a file; check the path")
    return path


ExistingFile = Annotated[Path, AfterValidator(_require_file)]
"""A setting that names a file, relative to the suite. A missing one fails validation."""


def _resolve_nested_paths(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, Path):
        return _resolve_path(value, info)
    if type(value) in (list, tuple):
        return type(value)(_resolve_nested_paths(item, info) for item in value)
    if isinstance(value, dict):
        return {key: _resolve_nested_paths(item, info) for key, item in value.items()}
    # A string needs a slash or a dot to count as a path: `fast` may name a directory by chance.
    if isinstance(value, str) and ("/" in value or "." in value) and value.strip("./"):
        path = _resolve_path(value, info)
        return str(path) if os.path.exists(path) else value
    return value


class About(NamedTuple):
    """A plugin's provenance, which `list` shows. `licence` is that of its weights."""

    paper: str = ""
    weights: str = ""
    licence: str = ""


class Plugin(BaseModel):
    """Fields are settings. Any other attribute, such as a loaded model, may be set freely."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    about: ClassVar[About] = About()
    never_paths: ClassVar[tuple[str, ...]] = ()
    """Settings that stay text even if a file of that name is beside the suite."""

    never_change_scores: ClassVar[tuple[str, ...]] = ()
    """Settings, such as a timeout, that stay out of the cache key."""
    declares_all_inputs: ClassVar[bool] = False
    """True if its output depends only on its code, its settings, their files and `weights()`.

    Only then does a later run reuse its cached scores and fits. It is not inherited.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        for name in inspect.get_annotations(cls):
            if _is_contract_method(cls, name):
                raise PluginError(
                    f"{cls.__name__} has a setting called '{name}', which would hide its method "
                    f"`{name}()`. Rename the setting, for example to '{name}_setting'."
                )
        super().__init_subclass__(**options)

    @model_validator(mode="after")
    def _register_secrets(self) -> Self:
        remember_secrets(find_secrets(self))
        return self

    @field_validator("*")
    @classmethod
    def _resolve_paths(cls, value: Any, info: ValidationInfo) -> Any:
        is_text = info.field_name in cls.never_paths or is_secret_setting(info.field_name, value)
        return value if is_text else _resolve_nested_paths(value, info)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in type(self).model_fields or name in self.__private_attributes__:
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def window_size(self) -> int | None:
        """The side of the square that it crops from an image, if any. Leaderboards report it."""
        return None

    def list_parts(self) -> list["Plugin"]:
        """Other plugins that this one calls. Their code joins its cache key."""
        return []

    def dump_settings(self) -> dict[str, Any]:
        """The fields, as JSON values, with secrets redacted."""
        return redact_settings(self.model_dump(mode="json", include=set(type(self).model_fields)))


def _is_contract_method(cls: type, name: str) -> bool:
    """Whether the harness would call this name on the plugin."""
    if name in ("needs_fit", "seen_lineages", "own_generators", "is_unseen_severity"):
        return True
    if name in ("save", "load", "flag_threshold", "flag_threshold_reals"):
        return callable(getattr(cls, "fit", None))
    contracts = (base for base in cls.__mro__ if base.__module__.startswith("aigc_bench.plugins."))
    # `close` is called on the class, so a setting of that name hides nothing.
    return name != "close" and any(inspect.isfunction(vars(base).get(name)) for base in contracts)


def with_declared_inputs[P: Plugin](classes: Mapping[str, type[P]]) -> dict[str, type[P]]:
    """Sets `declares_all_inputs` on each class, for a hook that registers many."""
    for cls in classes.values():
        cls.declares_all_inputs = True
    return dict(classes)
