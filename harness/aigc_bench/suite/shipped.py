"""The suites and sample images that are installed with the package."""

import os
from pathlib import Path

from aigc_bench.io.errors import InputError, format_truncated_list

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, and a checkout at its root.
DIRECTORY = (_PACKAGE if (_PACKAGE / "suites").is_dir() else _PACKAGE.parents[1]) / "suites"
SAMPLER = DIRECTORY / "sampler"


def list_shipped_suites() -> dict[str, Path]:
    paths = DIRECTORY.rglob("*.yaml")
    return dict(sorted((p.relative_to(DIRECTORY).with_suffix("").as_posix(), p) for p in paths))


def find_suite(name: str | Path, directory: Path = Path()) -> Path:
    """Returns the file `name` relative to `directory`, or else the built-in suite of that name."""
    if os.path.isfile(path := directory / os.path.expanduser(name)):
        return path
    if str(name) in (suites := list_shipped_suites()):
        return suites[str(name)]
    names = format_truncated_list(suites, 20)
    raise InputError(f"{path}: there is no such suite. Pass a YAML file, or one of: {names}.")
