"""The contract of a data source."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa
from pydantic import ConfigDict, PrivateAttr

from aigc_bench.plugins.settings import Plugin

BENCHMARK_PREFIX = "bench:"
Meaning = Literal["real", "fake", "skip"]
Column = Literal["path", "label", "generator", "lineage", "split", "group", "paired"]


@dataclass(frozen=True)
class Listing:
    """The records as a table of text columns, with notes for the report."""

    table: pa.Table
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Context:
    """The options of the command that reads a source."""

    splits: frozenset[str] = frozenset({"test"})
    """The splits that the command needs. A source that downloads fetches only these."""
    yes: bool = False
    """Whether a large download may start without asking."""
    registered: Mapping[str, type["Source"]] = field(default_factory=dict)
    """All source classes, for recognising a directory as a benchmark."""
    device: str = "auto"
    precision: str = "auto"
    workers: int | None = None
    """With `device` and `precision`, for a source that computes its images."""


class Source(Plugin):
    """Lists labelled images. The harness applies the settings below to what it lists."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    never_paths: ClassVar[tuple[str, ...]] = ("generator", "lineage", "labels", "columns")
    takes_path_from_data_option: ClassVar[bool] = False
    """True if `--data` sets its `path` instead of replacing the source."""

    path: str = ""
    """The dataset's path or URL."""
    label: Literal["real", "fake"] | None = None
    """The label of every image."""
    generator: str | None = None
    """The generator of every image."""
    lineage: str | None = None
    """The lineage of every generated image."""
    split: Literal["train", "val", "test"] | None = None
    """The split of every image."""
    labels: dict[str, Meaning] = {}
    """What the data's own labels or directory names mean, such as {0: fake, 1: real}."""
    columns: dict[Column, str] = {}
    """The names of a label file's columns, such as {path: jpg_file, label: verdict}."""

    _context: Context = PrivateAttr(default_factory=Context)

    @property
    def context(self) -> Context:
        return self._context

    def with_context(self, **overrides: Any) -> Self:
        """Returns a copy with these fields of `context` replaced."""
        copy = self.model_copy()
        copy._context = replace(self._context, **overrides)
        return copy

    @classmethod
    def recognises(cls, path: str) -> bool:
        """Whether this source should read a path for which no `use` was given."""
        return False

    @abstractmethod
    def records(self, cache: Path) -> Iterable[Mapping[str, Any]] | Listing:
        """One record per image, with the columns of a manifest. `cache` may hold downloads."""
