"""The files below a path, with each archive presented as a directory."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import find_paths, map_unique, set_column
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.sources.archives import SUFFIXES, list_archive
from aigc_bench.data.walk import Parts, is_hidden, is_image_name, walk
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.io.files import decode_text


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@dataclass(frozen=True, eq=False)
class Directory:
    parts: Parts
    """Its path from the root. An archive appears under its name without the suffix."""
    shown: str
    """The prefix of its files' `path`."""
    names: Sequence[str]
    file_prefix: str = ""
    members: dict[str, ImageRef] | None = None

    def ref(self, name: str) -> ImageRef:
        return self.members[name] if self.members else ImageRef(self.file_prefix + name)

    def text(self, name: str) -> str:
        return decode_text(self.read_bytes(name), self.shown + name)

    def read_bytes(self, name: str) -> bytes:
        try:
            return self.ref(name).read()
        except UnreadableImageError as error:
            raise InputError(f"{self.shown}{name}: cannot be read ({error}). Replace it.") from None

    @cached_property
    def image_names(self) -> list[str]:
        return list(filter(is_image_name, self.names))


def list_images(directories: Sequence[Directory], depth: int | None = None) -> pa.Table:
    """Returns `path`, `file`, `member` and `name` of each image.

    `name` is the file name, or with `depth` the path without that many leading directories.
    """
    directories = [directory for directory in directories if directory.image_names]
    indices = np.repeat(np.arange(len(directories)), [len(d.image_names) for d in directories])

    def add_prefixes(prefixes: Iterable[str]) -> pa.Array:
        return pc.binary_join_element_wise(pa.array(prefixes, pa.string()).take(indices), names, "")

    try:
        names = pa.array([name for d in directories for name in d.image_names], pa.string())
        path = add_prefixes(d.shown for d in directories)
    except UnicodeError as error:
        directory = next((d.shown for d in directories if error.args[1] in d.image_names), "")
        name = f"{directory}{error.args[1]}"
        raise InputError(f"{name!a}: this name is not UTF-8. Rename it.") from None
    if any(directory.members for directory in directories):
        refs = [directory.ref(name) for directory in directories for name in directory.image_names]
        file = pa.array([ref.file for ref in refs], pa.string())
        member = pa.array([ref.member for ref in refs], pa.string())
    else:
        file, member = add_prefixes(d.file_prefix for d in directories), pa.repeat("", len(names))
    if depth is not None:
        names = add_prefixes(_join_prefix(d.parts[depth:]) for d in directories)
    return pa.table({"name": names, "path": path, "file": file, "member": member})


@dataclass(frozen=True)
class Tree:
    root: Path
    directories: Sequence[Directory]
    broken_links: Sequence[str] = ()

    @classmethod
    def scan(cls, root: Path, cache: Path | None, only: Collection[str] | None = None) -> "Tree":
        """`only` keeps the files with these paths. Without `cache`, archives are not listed."""
        if root.is_file():
            if cache and is_archive(root.name):
                return cls(root.parent, list(_expand_archive(root.parent, (), root.name, cache)))
            return cls(root.parent, [Directory((), "", [root.name], os.path.join(root.parent, ""))])
        directories = []
        broken_links: list[str] = []
        for parts, names in walk(root, broken_links):
            prefix = _join_prefix(parts)
            if only is not None:
                names = [name for name in names if prefix + name in only]
            directories.append(Directory(parts, prefix, names, os.path.join(root, prefix)))
            for name in filter(is_archive, names):
                # An archive beside its extracted directory would duplicate it.
                if cache and not root.joinpath(*parts, _get_stem(name)).is_dir():
                    directories += _expand_archive(root, parts, name, cache)
        return cls(root, directories, sorted(p for p in broken_links if only is None or p in only))

    def find_files(self, *suffixes: str) -> list[tuple[Directory, str]]:
        return [(d, name) for d, name in self._other_files if name.endswith(suffixes)]

    @cached_property
    def _other_files(self) -> list[tuple[Directory, str]]:
        mixed = (d for d in self.directories if len(d.names) > len(d.image_names))
        return [(d, name) for d in mixed for name in d.names if not is_image_name(name)]

    def list_images_below(self, top: Parts) -> pa.Table:
        """Lists the images below a directory, each with its path from there as its `name`."""
        return list_images([d for d in self.directories if d.parts[: len(top)] == top], len(top))

    def join_files(self, rows: pa.Table, names: pa.Array, images: pa.Table) -> pa.Table:
        """Joins each row to the image of its name. A row with no image counts as unreadable."""
        matches = images.take(find_paths(names, images["name"]))
        missing = pc.binary_join_element_wise(str(self.root), names, "/")
        for column, default in (("path", names), ("file", missing), ("member", "")):
            rows = set_column(rows, column, pc.coalesce(matches[column], default))
        return rows

    def build_notes(self, listed: pa.Array | None, label_files: str) -> list[str]:
        """Reports what was skipped, including the images whose `path` is not in `listed`."""
        notes = []
        if listed is not None:
            paths = list_images(self.directories)["path"]
            if len(paths := paths.filter(find_paths(paths, listed).is_null())):
                counts = pc.value_counts(pc.replace_substring_regex(paths, "[^/]*$", ""))
                locations = (
                    f"{c['counts']:,} in {c['values'] or './'}" for c in counts.to_pylist()
                )
                notes.append(
                    f"Not listed in {label_files}, and so excluded: "
                    f"{format_truncated_list(locations)}, such as {paths[0]}. "
                    "List them there to have them scored."
                )
        if nested := [d.shown + n for d, n in self.find_files(*SUFFIXES, ".parquet") if d.members]:
            names = format_truncated_list(nested)
            notes.append(f"Containers inside an archive were skipped: {names}. Extract them.")
        if self.broken_links:
            notes.append(f"Broken links were skipped: {format_truncated_list(self.broken_links)}.")
        return notes


def normalise_paths(paths: pa.Array) -> pa.Array:
    """Spells relative paths as a tree does: `.\\a\\b.png` becomes `a/b.png`."""
    paths = pc.replace_substring(paths, "\\", "/")
    paths = pc.if_else(pc.starts_with(paths, "./"), pc.utf8_slice_codeunits(paths, 2), paths)
    if any(pc.any(pc.match_substring(paths, redundant)).as_py() for redundant in ("./", "//")):
        return map_unique(paths, posixpath.normpath)
    return paths


def _join_prefix(parts: Parts) -> str:
    return "".join(f"{part}/" for part in parts)


def _get_stem(name: str) -> str:
    return name[: -max(len(suffix) for suffix in SUFFIXES if name.lower().endswith(suffix))]


def _expand_archive(root: Path, parent: Parts, name: str, cache: Path) -> Iterator[Directory]:
    directories: dict[Parts, dict[str, ImageRef]] = defaultdict(dict)
    for path, ref in list_archive(str(root.joinpath(*parent, name)), cache):
        parts = tuple(part for part in path.split("/") if part not in ("", "."))
        if parts and not any(map(is_hidden, parts)):
            directories[parts[:-1]][parts[-1]] = ref
    for parts, members in directories.items():
        stem = () if parts[:1] == (_get_stem(name),) else (_get_stem(name),)
        prefix = _join_prefix((*parent, name, *parts))
        yield Directory((*parent, *stem, *parts), prefix, list(members), members=members)
