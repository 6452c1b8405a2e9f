"""Reads a tree of files: by a published layout if one matches, else by the generic rules.

Loose files, archive members and shard rows all become rows with a directory. An image's record,
from a metadata file or its shard, takes precedence, and its directory supplies the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import (
    concat_tables,
    factorize,
    find_paths,
    is_equal,
    map_unique,
    set_column,
)
from aigc_bench.data.csv_file import LINE
from aigc_bench.data.lineages import is_known_generator
from aigc_bench.data.names import FAKE, REAL, UNLABELLED, map_label, resolve_label
from aigc_bench.data.sources import shards
from aigc_bench.data.sources.directory_labels import DirectoryLabelReader, Reading, UnlabelledError
from aigc_bench.data.sources.directory_tree import MASKS, parse_directory_split
from aigc_bench.data.sources.label_files import TABLE_SUFFIXES, read_label_text, standardize_columns
from aigc_bench.data.sources.layout import Folder, Layout, Shard, find_split_in_path
from aigc_bench.data.sources.tree import Directory, Tree, list_images, normalise_paths
from aigc_bench.data.walk import Parts
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.plugins.source import Listing, Source

METADATA_FILES = ("metadata.csv", "metadata.jsonl")
_DIRECTORY = "#directory"
_UNLISTED = "#unlisted"
_UNRESOLVED = "#unresolved"
"""Stands for a record's label that is empty, or neither mapped nor a label word."""


class _Group(NamedTuple):
    """Images that share a directory and the label of their records, which is "" if none."""

    directory: Directory
    label: str
    first_path: str


def read_tree(
    tree: Tree, source: Source, layouts: Sequence[type[Layout]], known_as: str = ""
) -> Listing:
    # The root's own name counts, and so do those above it if it is only a split.
    outer = tree.root.parts[-3:] if parse_directory_split(tree.root.name) else (tree.root.name,)
    reader = _TreeReader(tree, source, layouts, (known_as, *outer) if known_as else outer)
    table = reader.read()
    listed = table["path"] if len(table) else pa.array([], pa.string())
    notes = tree.build_notes(listed if reader.has_unlisted_images else None, "the label files")
    return Listing(table, [*reader.notes, *notes])


class _TreeReader:
    def __init__(
        self, tree: Tree, source: Source, layouts: Sequence[type[Layout]], outer: Parts
    ) -> None:
        self.tree, self.source, self.layouts, self.outer = tree, source, layouts, outer
        self.directories = [directory for directory in tree.directories if directory.image_names]
        self.shard_directories: set[Directory] = set()
        self.metadata_errors: list[InputError] = []
        self.notes: list[str] = []
        self.has_unlisted_images = True

    def read(self) -> pa.Table:
        for layout in self.layouts:
            if (listing := layout.read_label_files(self.tree)) is not None:
                self.notes += listing.notes
                return listing.table
        files = self.tree.find_files("manifest.csv")
        if files := [(d, name) for d, name in files if d.members and name == "manifest.csv"]:
            return concat_tables([self._read_label_file(*file, "path", "label") for file in files])
        parquet = list(self._read_parquet_shards())
        if any(is_published for *_, is_published in parquet):
            return concat_tables([table for _, table, _ in parquet])
        images, unmatched = self._list_images_with_records()
        layout_readings = self._apply_layouts()
        if parquet:
            rows = concat_tables([self._assign_directories(*shard[:2]) for shard in parquet])
            is_referenced = pc.is_in(images["file"], rows["file"].unique())
            images = concat_tables([images.filter(pc.invert(is_referenced)), rows])
        table = self._apply_directory_rules(images, layout_readings)
        self.notes += (f"A metadata file was skipped. {error}" for error in self.metadata_errors)
        return concat_tables([table, unmatched]) if len(unmatched) else table

    def _read_label_file(self, directory: Directory, name: str, *required: str) -> pa.Table:
        rows = read_label_text(directory.text(name), directory.shown + name, self.source, required)
        if "path" not in rows.column_names:
            return pa.table({})
        rows = rows.select([column for column in rows.column_names if column != LINE])
        images = self.tree.list_images_below(directory.parts)
        return self.tree.join_files(rows, normalise_paths(rows["path"]), images)

    def _read_parquet_shards(self) -> Iterator[tuple[Parts, pa.Table, bool]]:
        """Yields each shard's path, its rows, and whether a published layout read them."""
        for directory, name in self.tree.find_files(".parquet"):
            if directory.members:
                continue
            file, shown = Path(directory.ref(name).file), directory.shown + name
            image_columns, columns = shards.read_image_columns(file)
            if not image_columns:
                continue
            rows = shards.read_parquet(file, image_columns[0], shown)
            parts = (*directory.parts, name)
            table = rows.drop_columns(shards.STORED_PATH)
            if "split" not in table.column_names:
                split = find_split_in_path(shards.separate_split_words(parts))
                table = set_column(table, "split", split)
            shard = Shard((*self.outer, *parts), columns, table)
            results = (layout.read_shard(shard) for layout in self.layouts)
            published = next((result for result in results if result is not None), None)
            table = standardize_columns(
                rows if published is None else published, shown, self.source, ()
            )
            yield parts, table, published is not None

    def _assign_directories(self, parts: Parts, rows: pa.Table) -> pa.Table:
        """A Parquet row's directory is its file's path, then that of its own relative `path`."""
        stored = pc.replace_substring(rows[shards.STORED_PATH], "\\", "/")
        codes, paths = factorize(pc.replace_substring_regex(stored, r"^(/|\.\./|.*:).*|[^/]*$", ""))
        above = (*parts[:-1], parts[-1].removesuffix(".parquet"))
        directories = [
            Directory((*above, *filter(None, path.split("/"))), "/".join((*parts, path)), [])
            for path in paths
        ]
        rows = set_column(rows, _DIRECTORY, codes + len(self.directories))
        self.directories += directories
        self.shard_directories.update(directories)
        return rows.drop_columns(shards.STORED_PATH)

    def _list_images_with_records(self) -> tuple[pa.Table, pa.Table]:
        """Also returns the labelled records that are left over, such as those of missing files."""
        tables = []
        for directory, name in self.tree.find_files(*METADATA_FILES):
            try:
                if name in METADATA_FILES:
                    tables.append(self._read_label_file(directory, name, "path"))
            except InputError as error:
                self.metadata_errors.append(error)
        for index, directory in enumerate(self.directories):
            if (sidecars := shards.read_sidecars(directory, self.source)) is not None:
                tables.append(sidecars)
                names = [path.rpartition("/")[2] for path in sidecars["path"].to_pylist()]
                self.directories[index] = replace(directory, names=names)
                self.shard_directories.add(self.directories[index])
        sizes = [len(directory.image_names) for directory in self.directories]
        images = list_images(self.directories).drop_columns("name")
        images = set_column(images, _DIRECTORY, np.repeat(np.arange(len(sizes)), sizes))
        if not len(records := concat_tables(tables)):
            return images, records
        indices = find_paths(images["path"], records["path"])
        for name in records.drop_columns(["path", "file", "member"]).column_names:
            images = set_column(images, name, records[name].take(indices))
        is_labelled = np.isin(np.asarray(self._resolve_labels(records)), (REAL, FAKE))
        is_labelled[np.asarray(indices.drop_null())] = False
        unmatched = records.filter(is_labelled)
        if "split" not in unmatched.column_names:
            paths = (tuple(path.split("/")[:-1]) for path in unmatched["path"].to_pylist())
            unmatched = set_column(unmatched, "split", list(map(find_split_in_path, paths)))
        return images, unmatched

    def _resolve_labels(self, records: pa.Table) -> pa.Array:
        """Returns each record's class, `_UNRESOLVED`, or "" where there is no label column."""
        if "label" not in records.column_names:
            return pa.repeat("", len(records))

        def resolve(label: str | None) -> str:
            if label is None:
                return ""
            return self.source.label or resolve_label(label, self.source.labels) or _UNRESOLVED

        return map_unique(records["label"], resolve)

    def _apply_layouts(self) -> dict[Directory, Reading]:
        folders = [Folder((*self.outer, *d.parts), d) for d in self.directories]
        readings: dict[Directory, Reading] = {}
        for layout in self.layouts:
            own = dict(layout.read_folders([f for f in folders if f.directory not in readings]))
            self.notes += layout.remarks({reading.generator for reading in own.values()})
            for folder, reading in own.items():
                names = (reading.label, *folder.directory.parts)
                label = next((n for n in names if map_label(n, self.source.labels)), reading.label)
                readings[folder.directory] = replace(reading, label=label)
        return readings

    def _apply_directory_rules(
        self, images: pa.Table, layout_readings: dict[Directory, Reading]
    ) -> pa.Table:
        codes, labels = factorize(self._resolve_labels(images))
        keys = np.asarray(images[_DIRECTORY]) * len(labels) + codes
        keys, rows, indices = np.unique(keys, return_index=True, return_inverse=True)
        groups = [
            _Group(self.directories[key // len(labels)], labels[key % len(labels)], path)
            for key, path in zip(keys, images["path"].take(rows).to_pylist(), strict=True)
        ]
        paths = shards.strip_shard_numbers(list(map(self._get_parts, groups)), self.source.labels)
        reader = DirectoryLabelReader(paths, self.outer, self.source)
        readings = []
        for group, parts in zip(groups, paths, strict=True):
            reading = layout_readings.get(group.directory)
            reading = reading or self._read_group(reader, parts, group, images.column_names)
            readings.append(self._reconcile_labels(reading, group))
        images = _fill_from_readings(images.drop_columns(_DIRECTORY), readings, indices)
        if not len(images):
            return images
        is_mask = is_equal(images, "label", MASKS) & (not map_label(MASKS, self.source.labels))
        if is_mask.any():
            self.notes.append(f"Images in masks directories are excluded: {is_mask.sum():,}.")
        is_unlisted = is_equal(images, "label", _UNLISTED)
        self.has_unlisted_images = bool(is_unlisted.any())
        return images.filter(~(is_mask | is_unlisted))

    def _get_parts(self, group: _Group) -> Parts:
        """`--labels 0=real` refers to the records' labels, not to the shard 0.tar that has them."""
        if group.directory not in self.shard_directories:
            return group.directory.parts
        parts = shards.separate_split_words(group.directory.parts)
        labels = self.source.labels if group.label else {}
        return tuple("shard" if n.isdecimal() and map_label(n, labels) else n for n in parts)

    def _read_group(
        self, reader: DirectoryLabelReader, parts: Parts, group: _Group, columns: Sequence[str]
    ) -> Reading:
        is_shard = group.directory in self.shard_directories
        has_label_name = reader.has_label_name(parts)
        # A shard of both classes is often stored under its generator's name, which is no label.
        if not (is_shard and group.label) or has_label_name:
            try:
                return reader.read(parts)
            except InputError as error:
                if "label" not in columns or is_shard or (group.label and has_label_name):
                    raise self._add_hint(error) from None
                if not group.label:
                    return Reading(_UNLISTED)
        reading = reader.read(parts, group.label)
        # A shard's file name is too often arbitrary to serve as an unknown generator.
        name = reading.generator
        is_directory = name in group.directory.shown.split("/")
        is_used = is_known_generator(name) or (is_directory and "generator" not in columns)
        return replace(reading, label="", generator=name if is_used else "")

    def _reconcile_labels(self, reading: Reading, group: _Group) -> Reading:
        """Empties the directory's label where that of the records applies."""
        inferred = self.source.label or resolve_label(reading.label, self.source.labels)
        if {inferred, group.label} == {REAL, FAKE}:
            raise InputError(
                f"{self.source.path}: {group.first_path} is {inferred} by its directory, but "
                f"{group.label} by its record. Correct one of them."
            )
        is_subject = group.label == _UNRESOLVED and inferred != UNLABELLED
        return replace(reading, label="") if group.label and not is_subject else reading

    def _add_hint(self, error: InputError) -> InputError:
        if self.metadata_errors:
            return self.metadata_errors[0]
        files = [
            str(self.tree.root / d.shown / n) for d, n in self.tree.find_files(*TABLE_SUFFIXES)
        ]
        if files and isinstance(error, UnlabelledError):
            names = format_truncated_list(files, 3)
            return InputError(f"{error} If a file has the labels, pass it as --data: {names}.")
        return error


def _fill_from_readings(
    images: pa.Table, readings: Sequence[Reading], indices: np.ndarray
) -> pa.Table:
    """Fills empty cells from `readings[indices[row]]`. A reading's label replaces a record's."""
    fields = ("label", "generator", "lineage", "split", "paired")
    rows = [{name: getattr(r, name) for name in fields} | dict(r.columns) for r in readings]
    columns = {
        name: pa.array([row.get(name, "") for row in rows], pa.string()).take(indices)
        for name in dict.fromkeys(name for row in rows for name in row)
    }
    if any(reading.group_of for reading in readings):
        names = (path.rpartition("/")[2] for path in images["path"].to_pylist())
        functions = (readings[index].group_of for index in indices)
        columns["group"] = [f(n) if f else "" for f, n in zip(functions, names, strict=True)]
    for name, values in columns.items():
        if name in images.column_names:
            recorded = images[name].fill_null("")
            first, second = (values, recorded) if name == "label" else (recorded, values)
            values = pc.if_else(pc.equal(first, ""), second, first)
        images = set_column(images, name, values)
    return images
