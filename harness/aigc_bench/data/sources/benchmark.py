"""The contract of a benchmark: a published dataset that is fetched and read by its name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from aigc_bench.data.columns import is_in, map_unique, set_column
from aigc_bench.data.lineages import get_canonical_generator
from aigc_bench.data.names import FAKE, REAL, TAMPERED, normalise_name, parse_label, parse_split
from aigc_bench.data.sources.layout import Layout, get_layouts
from aigc_bench.data.sources.reading import read_tree
from aigc_bench.data.sources.remote import Part, fetch_missing
from aigc_bench.data.sources.tree import Tree
from aigc_bench.io.errors import format_unknown_choice
from aigc_bench.plugins.source import BENCHMARK_PREFIX, Listing, Source

MIN_COMPLETE_FRACTION = 0.99
"""Published image counts are often rounded."""


@dataclass(frozen=True)
class BenchmarkCard:
    """What `list benchmarks` shows."""

    size: str
    licence: str
    citation: str
    access: str
    protocol: str
    """How papers report on it."""


@dataclass(frozen=True)
class Subset:
    description: str
    parts: Sequence[Part]
    excluded: Sequence[str] = ()
    """Generators to exclude, with their paired real images."""
    generators: Sequence[str] = ()
    """The generators of a complete test set. A copy that lacks any is reported as incomplete."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """By column, the number of distinct values in a complete test set. `path` counts images."""
    is_tampered: bool = False
    """Whether tampered images replace the fully generated ones as the positive class."""


class Benchmark(Layout, Source):
    """Register a subclass as the source `bench:NAME`. Its `Layout` methods say how it is read."""

    never_paths: ClassVar[tuple[str, ...]] = (*Source.never_paths, "subset")
    card: ClassVar[BenchmarkCard]
    subsets: ClassVar[Mapping[str, Subset]]
    """The first is the default: the one that papers use."""

    subset: str | None = None
    """The subset to read. By default, the one that papers use."""
    take: list[Literal["train", "val", "test"]] = []
    """Splits to download and read even if the command does not need them."""

    @model_validator(mode="after")
    def _validate_subset(self) -> Self:
        if self.subset is not None and self.subset not in self.subsets:
            raise ValueError(format_unknown_choice("subset", self.subset, self.subsets))
        return self

    @property
    def name(self) -> str:
        names = (name for name, kind in self.context.registered.items() if kind is type(self))
        return next(names, type(self).__name__.lower()).removeprefix(BENCHMARK_PREFIX)

    @property
    def _selected_subset(self) -> Subset:
        return self.subsets[self.subset or next(iter(self.subsets))]

    def records(self, cache: Path) -> Listing:
        splits, notes = self.context.splits | set(self.take), list[str]()
        is_local = bool(self.path) and not self.path.startswith(BENCHMARK_PREFIX)
        if is_local:
            tree = Tree.scan(Path(self.path), cache)
        else:
            parts = [part for part in self._selected_subset.parts if splits & set(part.splits)]
            locations = [part.locate(self.name, cache) for part in parts]
            fetch_missing(BENCHMARK_PREFIX + self.name, locations, cache, self.context.yes)
            notes += filter(None, (location.note for location in locations))
            roots = dict.fromkeys((location.folder, location.files) for location in locations)
            trees = [Tree.scan(root, cache, files) for root, files in roots]
            tree = replace(
                trees[0],
                directories=[directory for part in trees for directory in part.directories],
                broken_links=[link for part in trees for link in part.broken_links],
            )
        # `known_as` lets a copy be recognised whatever its directory is called.
        listing = read_tree(tree, self, [type(self), *get_layouts(self)], known_as=self.name)
        if not len(listing.table):
            return listing
        table = self.select_subset(listing.table)
        if self._selected_subset.is_tampered:
            table = _select_tampered(table)
            notes.append("Tampered images count as generated. Fully generated ones are excluded.")
        summary = self._describe_copy(_select_splits(table, ["test"]), is_local)
        return Listing(_select_splits(table, splits), [summary, *notes, *listing.notes])

    def select_subset(self, table: pa.Table) -> pa.Table:
        if not (excluded := self._selected_subset.excluded):
            return table
        generators = map_unique(table["generator"].fill_null(""), normalise_name)
        return table.filter(~is_in(generators, map(normalise_name, excluded)))

    def find_missing_generators(self, present: Collection[str]) -> list[str]:
        declared = {normalise_name(name): name for name in self._selected_subset.generators}
        names = set(map(normalise_name, present))
        # A copy may use an alias, but one declared name never stands in for another.
        aliases = {get_canonical_generator(n) for n in present if normalise_name(n) not in declared}
        return [
            name
            for key, name in declared.items()
            if key not in names and get_canonical_generator(name) not in aliases
        ]

    def _describe_copy(self, test: pa.Table, is_local: bool) -> str:
        """Claims the subset's description only for a copy that is complete."""
        subset, gaps = self._selected_subset, []
        labels = map_unique(test["label"].fill_null(""), lambda name: parse_label(name) or "")
        present = _list_values(test.filter(~is_in(labels, [REAL])), "generator")
        if missing := self.find_missing_generators(present):
            total, names = len(subset.generators), ", ".join(missing)
            gaps.append(f"{total - len(missing)} of its {total} generators, and lacks {names}")
        for column, total in subset.counts.items():
            if (count := len(_list_values(test, column))) < MIN_COMPLETE_FRACTION * total:
                unit = "test image" if column == "path" else column
                gaps.append(f"{count:,} of its {total:,} {unit}s")
        if gaps:
            return (
                f"This is an incomplete copy of {self.name}, so its metrics are not comparable "
                f"with published ones. It has {'; '.join(gaps)}."
            )
        if is_local and not (subset.generators or subset.counts):
            return f"This is a copy of {self.name} with {len(test):,} test images."
        return f"This is {self.name}: {subset.description}. {self.card.protocol}"


def set_generator(table: pa.Table, name: str) -> pa.Table:
    """Attributes every generated image to one generator."""
    names = map_unique(table["label"], lambda label: name if parse_label(label) == FAKE else "")
    return set_column(table, "generator", names)


def _select_tampered(table: pa.Table) -> pa.Table:
    labels = map_unique(table["label"].fill_null(""), lambda name: parse_label(name) or name)
    is_tampered = is_in(labels, [TAMPERED])
    names = table["generator"].fill_null("") if "generator" in table.column_names else ""
    table = set_column(table, "generator", names)
    is_unnamed = is_tampered & is_in(table["generator"], [""])
    table = set_column(table, "generator", pc.if_else(is_unnamed, TAMPERED, table["generator"]))
    table = set_column(table, "label", pc.if_else(is_tampered, FAKE, table["label"]))
    return table.filter(~is_in(labels, [FAKE]))


def _list_values(table: pa.Table, column: str) -> list[str]:
    values = table[column].unique().to_pylist() if column in table.column_names else []
    return list(filter(None, values))


def _select_splits(table: pa.Table, splits: Collection[str]) -> pa.Table:
    """An image with no split is test, so a suite's fractions never divide a published test set."""
    if "split" not in table.column_names:
        table = set_column(table, "split", "")
    column = map_unique(table["split"].fill_null(""), lambda s: parse_split(s or "test") or s)
    present = set(column.unique().to_pylist())
    # With no test split, val serves as test; with no val, a part of train serves as val.
    fallbacks = {"test": "val" if "val" in present else "train", "val": "train"}
    selected = {split if split in present else fallbacks.get(split, split) for split in splits}
    invalid = present - {"train", "val", "test"}
    return set_column(table, "split", column).filter(is_in(column, selected | invalid))
