"""The built-in data sources. They register through an entry point, like any other."""

from collections.abc import Collection
from pathlib import Path

import pyarrow.compute as pc

from aigc_bench.data.sources.label_files import (
    MANIFEST_SUFFIXES,
    TABLE_SUFFIXES,
    read_label_text,
    standardize_columns,
)
from aigc_bench.data.sources.layout import get_layouts
from aigc_bench.data.sources.reading import read_tree
from aigc_bench.data.sources.remote import fetch_missing, locate_hub_address
from aigc_bench.data.sources.shards import read_image_columns, read_parquet
from aigc_bench.data.sources.tree import Tree, is_archive, normalise_paths
from aigc_bench.io.files import read_text
from aigc_bench.plugins.hooks import hookimpl
from aigc_bench.plugins.source import Listing, Source


class Folder(Source):
    """A directory, or a zip, tar or npz file, labelled by directory names or label files."""

    @classmethod
    def recognises(cls, path: str) -> bool:
        return Path(path).is_dir() or is_archive(path)

    def records(self, cache: Path) -> Listing:
        return _read_directory(Path(self.path), self, cache)


class Table(Source):
    """A label file in CSV, JSON, text or Parquet, or a Parquet file with image bytes."""

    @classmethod
    def recognises(cls, path: str) -> bool:
        return path.lower().endswith(TABLE_SUFFIXES) and Path(path).is_file()

    def records(self, cache: Path) -> Listing:
        return _read_table_file(Path(self.path), self)


class Hub(Source):
    """hf://datasets/OWNER/NAME[@REVISION][/PATH], where PATH may be a pattern."""

    @classmethod
    def recognises(cls, path: str) -> bool:
        return path.startswith("hf://")

    def records(self, cache: Path) -> Listing:
        located, inside = locate_hub_address(self.path, cache)
        fetch_missing(self.path, [located], cache, self.context.yes)
        named = located.folder / inside
        if Table.recognises(str(named)):
            listing = _read_table_file(named, self)
        elif named.exists():
            above = f"{inside}/" if inside else ""
            files = {path.removeprefix(above) for path in located.files or ()}
            listing = _read_directory(named, self, cache, files)
        else:
            listing = _read_directory(located.folder, self, cache, located.files)
        return Listing(listing.table, [*filter(None, [located.note]), *listing.notes])


def _read_directory(
    root: Path, source: Source, cache: Path, only: Collection[str] | None = None
) -> Listing:
    for name in (f"manifest{suffix}" for suffix in MANIFEST_SUFFIXES):
        if (root / name).is_file() and (only is None or name in only):
            listing = _read_table_file(root / name, source)
            if not len(listing.table):
                return listing
            listed = pc.replace_substring(normalise_paths(listing.table["path"]), f"{root}/", "")
            return Listing(listing.table, Tree.scan(root, None, only).build_notes(listed, name))
    return read_tree(Tree.scan(root, cache, only), source, get_layouts(source))


def _read_table_file(path: Path, source: Source) -> Listing:
    if path.suffix.lower() != ".parquet":
        table = read_label_text(read_text(path), str(path), source)
    elif read_image_columns(path)[0]:
        # A mirror of a benchmark is recognised by the name of the file's grandparent too.
        tree, grandparent = Tree.scan(path, None), path.parent.parent.name
        table = read_tree(tree, source, get_layouts(source), grandparent).table
    else:
        table = standardize_columns(read_parquet(path), str(path), source)
    return Listing(table.replace_schema_metadata({"origin": str(path)}))


@hookimpl
def aigc_bench_sources() -> dict[str, type[Source]]:
    return {"folder": Folder, "table": Table, "hub": Hub}
