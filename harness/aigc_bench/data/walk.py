"""Lists the files below a directory."""

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from aigc_bench.data.decode import SUFFIXES
from aigc_bench.io.errors import InputError

Parts = tuple[str, ...]


def is_hidden(name: str) -> bool:
    """True for the files that operating systems and tools add, such as `._cat.jpg`."""
    return name.startswith(".") or name == "__MACOSX"


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def walk(root: Path, broken_links: list[str] | None = None) -> Iterator[tuple[Parts, list[str]]]:
    """Yields each directory's relative path and sorted file names. Follows links, but no cycle.

    Broken links go to `broken_links`, if given, unless they are images: those count as unreadable.
    """
    pending: list[tuple[Parts, tuple[str, ...]]] = [((), (os.path.realpath(root),))]
    while pending:
        parts, ancestors = pending.pop()
        names, children = [], []
        try:
            with os.scandir(root.joinpath(*parts)) as entries:
                for entry in entries:
                    if is_hidden(entry.name):
                        continue
                    is_broken = entry.is_symlink() and not os.path.exists(entry)
                    if is_broken and broken_links is not None and not is_image_name(entry.name):
                        broken_links.append("/".join((*parts, entry.name)))
                    elif not is_broken and entry.is_dir():
                        children.append((entry.name, os.path.realpath(entry)))
                    else:
                        names.append(entry.name)
        except OSError as error:
            raise InputError(
                f"{error.filename}: cannot be listed ({error.strerror}). Allow access."
            ) from None
        yield parts, sorted(names)
        for name, target in sorted(children, reverse=True):
            if target not in ancestors:
                pending.append(((*parts, name), (*ancestors, target)))


def list_image_files(root: Path) -> list[Path]:
    return [
        root.joinpath(*parts, n) for parts, names in walk(root) for n in names if is_image_name(n)
    ]


def get_common_prefix(paths: Sequence[Sequence[str]]) -> Parts:
    levels = zip(*paths, strict=False)
    return tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
