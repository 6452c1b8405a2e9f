"""Records a run's command line, its suite with relative paths, and the origin of its plugins."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from aigc_bench.io.files import hash_file
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.redaction import REDACTED, is_secret_setting, redact_settings, redact_text
from aigc_bench.plugins.registry import list_entry_points
from aigc_bench.plugins.settings import Plugin
from aigc_bench.runs.records.provenance import PluginRecord, Provenance
from aigc_bench.suite.model import Suite
from aigc_bench.suite.recorded import make_loadable, make_paths_relative

_command: ContextVar[Sequence[str]] = ContextVar("command", default=())
_ASSIGNMENT = re.compile(r"""([\w-]+)['"]?\s*[=:](?=[\s'"\[]*([^\s,'"}\]]+))""")


@contextmanager
def record_command(arguments: Sequence[str]) -> Iterator[None]:
    """Runs inside this block record `arguments` as their command line."""
    token = _command.set(["aigc-bench", *arguments])
    try:
        yield
    finally:
        _command.reset(token)


def describe_provenance(suite: Suite) -> Provenance:
    """Call this before scoring, since a plugin's file may be edited during a long run."""
    saved = [config.name for config in suite.detectors if config.model]
    calibration_only = [c.describe() for c in suite.all_conditions if c not in suite.conditions]
    values = make_loadable(suite.describe(), saved, calibration_only)
    return Provenance(
        command=redact_settings(list(map(_redact_argument, _command.get()))),
        directory=str(Path.cwd()),
        suite=make_paths_relative(values, Path(), marks_shipped=True),
        plugins=describe_plugins(suite),
    )


def _redact_argument(argument: str) -> str:
    """A secret that `--set` gives to an unselected detector is known by its name alone."""
    for match in _ASSIGNMENT.finditer(argument):
        if is_secret_setting(match[1], match[2]):
            return redact_text(argument[: match.end()]) + REDACTED
    return redact_text(argument)


def describe_plugins(suite: Suite) -> list[PluginRecord]:
    """Those that provide the suite's detectors, degradations and sources."""
    chains = [condition.steps for condition in suite.all_conditions + suite.attacks]
    chains += [config.prepare + config.finish for config in suite.detectors]
    plugins: list[Plugin] = [*suite.data, *(step.degradation for c in chains for step in c)]
    plugins += [part for plugin in plugins for part in plugin.list_parts()]
    origins = suite.registry.origins
    uses: dict[str, list[str]] = {origins[type(p)]: [] for p in plugins if type(p) in origins}
    for config in suite.detectors:
        if origin := origins.get(type(config.detector)):
            uses.setdefault(origin, []).append(config.use)
    return [
        _describe_origin(origin).model_copy(update={"detectors": sorted(set(names))})
        for origin, names in sorted(uses.items())
    ]


def _describe_origin(origin: str) -> PluginRecord:
    if not origin.endswith(".py"):
        return _describe_module(origin)
    file = Path(origin).resolve()
    return PluginRecord(
        name=file.name, kind="file", digest=hash_file(file), commit=_read_commit(file)
    )


@cache
def _describe_module(origin: str) -> PluginRecord:
    if (entry := list_entry_points().get(origin)) is None or entry.dist is None:
        return PluginRecord(name=origin, kind="memory")
    # A namespace package has no file, and other distributions share it.
    top_level = sys.modules[entry.module.partition(".")[0]]
    file = Path(top_level.__file__ or sys.modules[entry.module].__file__ or "")
    files = file.parent.rglob("*.py") if file.name == "__init__.py" else [file]
    installed_from = json.loads(entry.dist.read_text("direct_url.json") or "{}")
    return PluginRecord(
        name=entry.module,
        kind="package",
        version=entry.dist.version,
        digest=compute_digest(sorted(map(hash_file, files))),
        commit=installed_from.get("vcs_info", {}).get("commit_id") or _read_commit(file),
    )


def _read_commit(file: Path) -> str:
    """Empty unless git tracks `file`: a virtual environment may lie in an unrelated repository."""
    with suppress(OSError, subprocess.CalledProcessError):
        git = ["git", "-C", str(file.parent)]
        if subprocess.check_output([*git, "ls-files", "--", file.name], stderr=subprocess.DEVNULL):
            head = subprocess.check_output([*git, "rev-parse", "HEAD"], stderr=subprocess.DEVNULL)
            return head.decode().strip()
    return ""
