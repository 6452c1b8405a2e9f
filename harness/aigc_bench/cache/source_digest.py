"""Digests of source code: a plugin class with all that it imports, and the harness itself."""

import ast
import importlib.metadata
import importlib.resources
import importlib.util
import inspect
import marshal
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

from aigc_bench.io.files import hash_file
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.redaction import is_secret_setting

_IGNORED_PACKAGES = {
    *sys.stdlib_module_names,
    *("aigc_bench", "click", "huggingface_hub", "pluggy", "pydantic", "rich", "tqdm", "typer"),
}
_TRANSPORT_PACKAGES = {"aigc_bench_detectors", "requests", "torch", "urllib3"}
"""Ignored for an external detector, so that upgrading them does not repeat its paid calls."""
_DISTRIBUTION_NAMES = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "open_clip": "open-clip-torch",
    "sklearn": "scikit-learn",
    "vl_convert": "vl-convert-python",
    "yaml": "pyyaml",
}
_imported_digests: dict[Path, tuple[object, str]] = {}
get_library_version = cache(importlib.metadata.version)


@cache
def hash_harness_source() -> str:
    """Covers the whole package, so that no list of the modules that shape pixels can go stale."""
    root = Path(str(importlib.resources.files("aigc_bench")))
    return compute_digest(sorted(map(hash_file, root.rglob("*.py"))))


def hash_class_source(cls: type) -> str:
    """Follows imports through the plugin's package and through modules that are not installed."""
    is_external = getattr(cls, "runs_elsewhere", False)
    ignored = _IGNORED_PACKAGES | (_TRANSPORT_PACKAGES if is_external else set())
    digests, visited = dict[str, str](), set[str]()

    def visit(file: Path, module: str) -> None:
        digests[str(file)] = _hash_imported_file(file, module)
        for name in _iter_imports(file, module):
            package = name.partition(".")[0]
            if name in visited or package in ignored:
                continue
            visited.add(name)
            source = _find_source(name)
            is_installed = not source or {"site-packages", "dist-packages"} & set(source.parts)
            if source and (package == module.partition(".")[0] or not is_installed):
                visit(source, name)
            else:
                digests[package] = _describe_library(package)

    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in ignored:
            continue
        file = Path(getattr(sys.modules.get(base.__module__), "__file__", None) or "")
        # Editing the rest of a script, such as its `retries`, must not repeat paid calls.
        is_external_in_script = is_external and base.__module__ == "__main__"
        if file.suffix == ".py" and file.is_file() and not is_external_in_script:
            visit(file, base.__module__)
            if is_external:
                digests[str(file)] = _hash_without_transport_defaults(file, cls)
        else:
            digests[base.__qualname__] = _hash_bytecode(base)
    return compute_digest(cls.__qualname__, sorted(digests.values()))


def _hash_without_transport_defaults(file: Path, cls: Any) -> str:
    """Ignores comments, and the defaults of `never_change_scores`, such as `retries: int = 5`."""
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.body = [
                statement
                for statement in node.body
                if not isinstance(statement, ast.AnnAssign)
                or ast.unparse(statement.target) not in cls.never_change_scores
            ]
    return compute_digest(ast.unparse(tree))


def _hash_imported_file(file: Path, module: str) -> str:
    """The digest at import time: in a notebook, an edited file's old code runs until a reload."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is None or _imported_digests.get(file, (None,))[0] is not spec:
        _imported_digests[file] = spec, hash_file(file)
    return _imported_digests[file][1]


def _iter_imports(file: Path, module: str) -> Iterator[str]:
    packages = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = packages[: len(packages) - node.level + 1] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
            for name in (f"{base}.{alias.name}" for alias in node.names if base):
                # A package's `__init__` may import all its plugins, so it counts only if needed.
                yield name if _find_source(name) else base


def _find_source(module: str) -> Path | None:
    """Finds a module's file without importing its parent packages."""
    package, *submodules = module.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        return None
    if spec is None:
        return None
    stems = [Path(root, *submodules) for root in spec.submodule_search_locations or ()]
    candidates = [file for s in stems for file in (s / "__init__.py", s.with_suffix(".py"))]
    candidates += [Path(spec.origin)] if spec.origin and not submodules else []
    return next((file for file in candidates if file.suffix == ".py" and file.is_file()), None)


def _hash_bytecode(cls: type) -> str:
    """For a class with no file, as in a notebook: its methods and the globals that they use."""
    parts = []
    pending, visited = list(vars(cls).values()), set()
    while pending:
        value = pending.pop()
        if inspect.isfunction(value) and value not in visited:
            visited.add(value)
            parts.append(marshal.dumps(_strip_locations(value.__code__), 2).hex())
            used = ((name, value.__globals__.get(name)) for name in value.__code__.co_names)
            pending += (item for name, item in used if not is_secret_setting(name, item))
        elif isinstance(value, str | int | float):
            parts.append(repr(value))
    return compute_digest(parts)


def _strip_locations(code: CodeType) -> CodeType:
    """A notebook gives its cells new file names at each restart."""
    constants = tuple(_strip_locations(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename="", co_firstlineno=1, co_linetable=b"", co_consts=constants)


@cache
def _describe_library(package: str) -> str:
    """Its name and version. `packages_distributions` takes seconds, so it is the last resort."""
    with suppress(importlib.metadata.PackageNotFoundError):
        return f"{package} {get_library_version(_DISTRIBUTION_NAMES.get(package, package))}"
    return f"{package} {sorted(map(get_library_version, _list_distributions().get(package, ())))}"


@cache
def _list_distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()
