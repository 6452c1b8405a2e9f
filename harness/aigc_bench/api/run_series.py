"""A directory with several runs of one suite: by seed, held-out lineage or training generator."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from aigc_bench.api.run import create_numbered_directory, run_suite
from aigc_bench.api.run_result import Run, open_run, render_format, write_text_atomically
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.files import read_text, require_replaceable
from aigc_bench.io.log import logger
from aigc_bench.report.document import Block, Document, Heading
from aigc_bench.report.exports import to_json
from aigc_bench.report.html.page import Part, render_page
from aigc_bench.report.markdown import to_markdown
from aigc_bench.report.paper_export import PaperTable, render_paper_table
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.model import Suite

TableBuilders = Mapping[str, Callable[[str], PaperTable]]
"""By the table's name. Each takes a condition, and the first is the default."""


@dataclass(frozen=True)
class RunSeries[Key](ABC):
    folder: Path
    runs: dict[Key, Run]

    index_file: ClassVar[str]
    """Maps each key to its run's subdirectory."""
    option: ClassVar[str]
    title: ClassVar[str]
    key_phrase: ClassVar[str]
    """Precedes a key in messages, such as "with seed"."""

    @property
    @abstractmethod
    def _tables(self) -> TableBuilders: ...

    @classmethod
    def _parse_key(cls, text: str) -> Any:
        return text

    @classmethod
    def _name_directory(cls, key: Any) -> str:
        return re.sub(r"[^\w-]+", "-", str(key))[:60]

    @classmethod
    def choose_directory(cls, suite: Suite, out: str | Path | None) -> Path:
        directory = Path(out) if out else create_numbered_directory(suite.options.name)
        require_replaceable(directory, cls.index_file, f"directory of {cls.option}")
        return directory

    @classmethod
    def run_suites(
        cls, suites: Mapping[Key, Suite], directory: Path, executor: str, resources: Resources
    ) -> Self:
        names: dict[Key, str] = {}
        for key in suites:
            name = cls._name_directory(key)
            while name.casefold() in map(str.casefold, names.values()):
                name += "-2"
            names[key] = name
        index = json.dumps({"format": "aigc-bench", "folders": names}, indent=1)
        write_text_atomically(directory / cls.index_file, index)
        runs = {}
        for number, (key, suite) in enumerate(suites.items(), start=1):
            logger.info(f"Run {number} of {len(suites)}, {cls.key_phrase} {key}")
            runs[key] = run_suite(suite, directory / names[key], executor, resources)
        series = cls(directory, runs)
        series.write_reports()
        return series

    @classmethod
    def read(cls, directory: Path) -> Self:
        index, remedy = directory / cls.index_file, f"Repeat `run {cls.option}`."
        try:
            entries = json.loads(read_text(index))["folders"].items()
            names = {cls._parse_key(key): name for key, name in entries}
            if len(names) < 2 or not all(re.fullmatch(r"[\w-]+", name) for name in names.values()):
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{index} is damaged. {remedy}") from None
        for name in (name for name in names.values() if not (directory / name).is_dir()):
            raise InputError(f"{directory} is incomplete: it has no run {name}. {remedy}")
        runs = {key: open_run(directory / name) for key, name in names.items()}
        first, *others = runs.values()
        # An interrupted command leaves some runs of the previous one.
        for run in (run for run in others if _describe_inputs(run) != _describe_inputs(first)):
            raise InputError(f"{first.folder} and {run.folder} differ in suite or code. {remedy}")
        return cls(directory, runs)

    @property
    def failed(self) -> dict[str, str]:
        """`Run.failed` of all the runs."""
        return {
            f"{detector} {self.key_phrase} {key}": reason
            for key, run in self.runs.items()
            for detector, reason in run.failed.items()
        }

    def retarget(self, *, target_fpr: float | None = None, prevalence: float | None = None) -> Self:
        """`Run.retarget` of every run."""
        runs = {
            key: run.retarget(target_fpr=target_fpr, prevalence=prevalence)
            for key, run in self.runs.items()
        }
        return replace(self, runs=runs)

    def build_document(self) -> Document:
        captioned = self._build_table(None, None).captioned
        blocks: list[Block] = [block for pair in captioned for block in pair]
        return [Heading(self.title), *blocks, *self._build_notes()]

    def export(self, format: str, *, table: str | None = None, condition: str | None = None) -> str:
        """As `md`, `csv`, `json`, `tex` or `html`, or one `table` as `tex`, `md` or `csv`."""
        if table or format in ("tex", "csv"):
            if not (paper := self._build_table(table, condition)).csv_rows:
                raise InputError(f"{self.folder} ranks no detector. `report` gives the reasons.")
            return render_paper_table(paper, format, list(self.runs.values()))
        writers = {
            "md": lambda: to_markdown(self.build_document()),
            "json": lambda: to_json(self._build_table(None, None).csv_rows),
            "html": lambda: render_page(f"{self.title} - aigc-bench", self._build_page()),
        }
        return render_format(format, writers, ["csv", "tex"])

    def save_figures(
        self,
        folder: str | Path,
        format: str = "pdf",
        *,
        condition: str | None = None,
        detectors: Sequence[str] = (),
    ) -> list[Path]:
        raise InputError(f"--figures: pass one run, such as {self._first_run.folder}.")

    def write_reports(self) -> None:
        for name, format in (("leaderboard.md", "md"), ("report.html", "html")):
            write_text_atomically(self.folder / name, self.export(format))

    @property
    def _first_run(self) -> Run:
        return next(iter(self.runs.values()))

    def _build_table(self, name: str | None, condition: str | None) -> PaperTable:
        if name and name not in self._tables:
            raise InputError(
                f"--table: for {self.option}, {format_unknown_choice('table', name, self._tables)} "
                f"For the others, pass one run, such as {self._first_run.folder}."
            )
        build = self._tables[name or next(iter(self._tables))]
        return build(self._first_run.resolve_condition(condition))

    def _build_page(self) -> Sequence[Part]:
        return self.build_document()

    def _build_notes(self) -> list[str]:
        records = (record for run in self.runs.values() for record in run.record.rows)
        return [
            *(f"{name} failed: {reason}" for name, reason in self.failed.items()),
            *dict.fromkeys(
                note
                for record in records
                for note in (
                    [f"{record.name} skipped: {record.reason}"]
                    if record.status == "skipped"
                    else record.warnings
                )
            ),
            "Each run's directory has its full leaderboard, and the notes to read before quoting.",
        ]


def _describe_inputs(run: Run) -> object:
    suite = run.record.suite.model_dump(exclude={"seed", "split_seed", "splits"})
    return suite, {record.name: record.code for record in run.record.rows}
