"""What a run records so that it can be repeated elsewhere."""

from typing import Literal

from aigc_bench.runs.records.base import Record, Settings


class PluginRecord(Record):
    """An installed package or a `--plugin` file."""

    name: str
    kind: Literal["package", "file", "memory"]
    version: str = ""
    digest: str = ""
    """Of the file, or of the package's Python files. Empty for a class defined in memory."""
    commit: str = ""
    """The HEAD of the git repository that tracks it, or the commit that pip installed."""
    detectors: list[str] = []
    """The `use` names of the run's detectors that it provides."""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, self.version, self.commit[:12]]))


class Provenance(Record):
    command: list[str]
    """The command line, without secrets. Empty for a run from Python."""
    directory: str
    """The working directory."""
    suite: Settings
    """Loadable as a suite file. Its paths are relative to `directory`."""
    plugins: list[PluginRecord]
