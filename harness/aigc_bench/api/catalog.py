"""Lists the names that a suite can use."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from aigc_bench.data.lineages import load_lineage_table
from aigc_bench.data.sources.benchmark import Benchmark
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.redaction import redact_settings
from aigc_bench.plugins.capabilities import Described, call_optional
from aigc_bench.plugins.registry import PluginSource, Registry, load_registry
from aigc_bench.plugins.settings import Plugin
from aigc_bench.suite.shipped import list_shipped_suites
from aigc_bench.suite.yaml_file import read_yaml

Entries = list[dict[str, Any]]


def catalog(kind: str | None = None, *, plugins: Sequence[PluginSource] = ()) -> dict[str, Entries]:
    """Lists detectors, degradations, sources, benchmarks, suites and lineages, or one kind."""
    registry = load_registry(plugins)
    sources = {use: cls for use, cls in registry.sources.items() if use not in registry.benchmarks}
    kinds: dict[str, Callable[[], Entries]] = {
        "detectors": lambda: _list_plugins(registry.detectors, registry),
        "degradations": lambda: _list_plugins(registry.degradations, registry),
        "sources": lambda: _list_plugins(sources, registry),
        "benchmarks": lambda: _list_benchmarks(registry),
        "suites": _list_suites,
        "lineages": _list_lineages,
    }
    if kind is not None and kind not in kinds:
        raise InputError(format_unknown_choice("kind", kind, kinds))
    return {name: entries() for name, entries in kinds.items() if kind in (None, name)}


def _list_plugins(classes: Mapping[str, type[Plugin]], registry: Registry) -> Entries:
    return [
        {
            "name": name,
            "description": inspect.cleandoc(cls.__doc__ or "").partition("\n")[0],
            "origin": registry.origins[cls],
            **cls.about._asdict(),
            "cards": _list_cards(cls),
            "settings": {
                key: {"required": field.is_required(), "description": field.description}
                | ({} if field.is_required() else {"default": _get_default(key, field)})
                for key, field in cls.model_fields.items()
            },
        }
        for name, cls in classes.items()
    ]


def _list_benchmarks(registry: Registry) -> Entries:
    entries = _list_plugins(registry.benchmarks, registry)
    for entry, cls in zip(entries, registry.benchmarks.values(), strict=True):
        del entry["settings"]
        if issubclass(cls, Benchmark):
            entry |= asdict(cls.card)
            entry["subsets"] = {name: subset.description for name, subset in cls.subsets.items()}
    return entries


def _get_default(name: str, field: Any) -> Any:
    """A default may come from the environment, and so be a secret."""
    value = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
    return redact_settings({name: value})[name]


def _list_cards(cls: type[Plugin]) -> Entries:
    """Returns the model card of its default settings, or one for each choice of `variant`."""
    fields = cls.model_fields
    if not hasattr(cls, "model_card") or any(field.is_required() for field in fields.values()):
        return []
    choices = get_args(fields["variant"].annotation) if "variant" in fields else ()
    cards = []
    for variant in [choice for choice in choices if isinstance(choice, str)] or [""]:
        settings: dict[str, Any] = {"variant": variant} if variant else {}
        if card := call_optional(cls.model_construct(**settings), Described.model_card):
            derived = {"variant": variant, "terms": card.terms, "download_size": card.download_size}
            cards.append(derived | card.model_dump(mode="json"))
    return cards


def _list_suites() -> Entries:
    return [
        {"name": name, "description": read_yaml(path).get("description", "")}
        for name, path in list_shipped_suites().items()
    ]


def _list_lineages() -> Entries:
    members: dict[str, list[dict[str, str]]] = {}
    for row in load_lineage_table():
        members.setdefault(row["lineage"], []).append(row)
    return [
        {"name": name, "description": "; ".join(r["generator"] for r in rows), "generators": rows}
        for name, rows in members.items()
    ]
