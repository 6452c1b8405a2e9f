"""The interface through which a published dataset's own reader recognises its files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from aigc_bench.data.columns import map_class_indices, set_column
from aigc_bench.data.names import normalise_name
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.directory_tree import parse_directory_split
from aigc_bench.data.sources.tree import Directory, Tree
from aigc_bench.data.walk import Parts
from aigc_bench.plugins.source import Listing, Source


@dataclass(frozen=True, eq=False)
class Folder:
    """A directory that contains images."""

    names: Parts
    """Its path, starting at or above the root of the data."""
    directory: Directory

    @property
    def split(self) -> str:
        return find_split_in_path(self.names)

    def is_inside(self, dataset: str) -> bool:
        """True if a name on its path contains the dataset's name."""
        return any(normalise_name(dataset) in normalise_name(name) for name in self.names)


@dataclass(frozen=True)
class Shard:
    """A Parquet file that contains images."""

    names: Parts
    """Its path, starting at or above the root of the data."""
    columns: frozenset[str]
    table: pa.Table
    """Its scalar columns as strings, with `path`, `file`, `member` and `split`."""


class Layout:
    """Reads a published dataset. Each method returns a result only for that dataset's files."""

    @classmethod
    def read_label_files(cls, tree: Tree) -> Listing | None:
        """Returns the whole dataset, if label files describe it."""
        return None

    @classmethod
    def read_shard(cls, shard: Shard) -> pa.Table | None:
        """Returns the shard's table with `label`, `generator` and so on filled in."""
        return None

    @classmethod
    def read_folders(cls, folders: Sequence[Folder]) -> Iterable[tuple[Folder, Reading]]:
        """Yields this dataset's directories. The generic rules read the others."""
        return ()

    @classmethod
    def remarks(cls, generators: set[str]) -> Sequence[str]:
        """Returns notes for the report on the generators that this layout read."""
        return ()


def get_layouts(source: Source) -> list[type[Layout]]:
    return [kind for kind in source.context.registered.values() if issubclass(kind, Layout)]


def find_split_in_path(names: Parts) -> str:
    """Returns the innermost split that a directory names."""
    return next(filter(None, map(parse_directory_split, reversed(names))), "")


def apply_label_names(table: pa.Table, *names: str) -> pa.Table:
    """Replaces the labels 0, 1 and so on by `names`."""
    return set_column(table, "label", map_class_indices(table["label"], names))
