"""A run, and its directory. All other files there are derived from its scores and record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.retargeting import retarget_record
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.files import write_file_atomically
from aigc_bench.report import documents, exports
from aigc_bench.report.attacks import iter_attack_rows
from aigc_bench.report.csv_export import to_csv
from aigc_bench.report.document import Document, join_sentences
from aigc_bench.report.figures import write_figures
from aigc_bench.report.html.page import Gallery
from aigc_bench.report.html.run_page import render_run_page
from aigc_bench.report.labels import describe_subset
from aigc_bench.report.markdown import to_markdown
from aigc_bench.report.notes import build_notes
from aigc_bench.report.paper_tables import export_table
from aigc_bench.report.summary import build_summary
from aigc_bench.runs.records.run import RunRecord

DERIVED_FILES = {"leaderboard.csv": "csv", "leaderboard.md": "md", "report.html": "html"}


@dataclass(frozen=True)
class Run(AnalyzedRun):
    galleries: Sequence[Gallery] = ()

    @cached_property
    def leaderboard(self) -> list[dict[str, Any]]:
        """The rows of `leaderboard.csv`."""
        return list(map(exports.build_leaderboard_row, self.board.entries.values()))

    @property
    def standings(self) -> list[dict[str, Any]]:
        """Each detector's rank and main metrics, best first."""
        return [exports.build_ranking_row(self, entry) for entry in self.ranking]

    @cached_property
    def notes(self) -> list[str]:
        """The caveats to read before quoting a metric."""
        return build_notes(self)

    @property
    def answer(self) -> list[str]:
        """The summary that opens every report."""
        return [join_sentences(part.lead, part.text) for part in build_summary(self)]

    def retarget(self, *, target_fpr: float | None = None, prevalence: float | None = None) -> Self:
        """The same scores at another target FPR or prevalence. The directory is unchanged."""
        return replace(self, record=retarget_record(self, target_fpr, prevalence))

    def build_brief_document(self) -> Document:
        """The summary and one leaderboard, in at most 40 lines of this terminal."""
        return documents.build_terminal_document(self)

    def build_document(self) -> Document:
        return documents.build_full_document(self)

    def export(self, format: str, *, table: str | None = None, condition: str | None = None) -> str:
        """As `md`, `csv`, `json`, `tex` or `html`, or one `table` as `tex`, `md` or `csv`."""
        if table or format == "tex":
            return export_table(self, table or "ranking", format, self.resolve_condition(condition))
        writers = {
            "md": lambda: to_markdown(self.build_document()),
            "csv": lambda: to_csv(self.leaderboard, exports.COLUMNS),
            "json": self._export_json,
            "html": lambda: render_run_page(self, self.galleries),
        }
        return render_format(format, writers, ["tex"])

    def save_figures(
        self,
        folder: str | Path,
        format: str = "pdf",
        *,
        condition: str | None = None,
        detectors: Sequence[str] = (),
    ) -> list[Path]:
        """Writes each chart as `pdf`, `svg` or `png`. The default is the best eight detectors."""
        return write_figures(
            self, Path(folder), format, self.resolve_condition(condition), detectors
        )

    def resolve_condition(self, condition: str | None) -> str:
        """Validates a condition's name. The default is clean, or else the first."""
        valid = self.condition_names
        if condition and condition not in valid:
            raise InputError(f"--condition: {format_unknown_choice('condition', condition, valid)}")
        return condition or valid[0]

    def _export_json(self) -> str:
        parts = {
            "answer": self.answer,
            "ranked_on": describe_subset(self) if self.ranking else None,
            "standings": self.standings,
            "unranked": list(exports.iter_unranked_rows(self)),
            **({"attacks": list(iter_attack_rows(self))} if self.record.suite.attacks else {}),
            "notes": self.notes,
            "leaderboard": self.leaderboard,
        }
        return exports.to_json(parts)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def _repr_markdown_(self) -> str:
        """What a notebook shows."""
        return to_markdown(documents.build_notebook_document(self))


def render_format(
    format: str, writers: Mapping[str, Callable[[], str]], table_formats: Sequence[str]
) -> str:
    """The caller renders `table_formats` itself. They are only listed as valid choices."""
    if format not in writers:
        choices = [*writers, *table_formats]
        raise InputError(f"--format: {format_unknown_choice('format', format, choices)}")
    return writers[format]()


def write_run(directory: Path, record: RunRecord, scores: pa.Table) -> Run:
    """Saves the scores and the record first, so that no error in a report can lose them."""
    run = Run.from_table(directory, record, scores)
    run.write(DERIVED_FILES)
    write_reports(run)
    return run


def write_reports(run: Run) -> None:
    for name, format in DERIVED_FILES.items():
        write_text_atomically(run.folder / name, run.export(format))


def write_text_atomically(path: Path, text: str) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def open_run(folder: str | Path) -> Run:
    """Reads a run directory. It needs neither the images nor the models."""
    try:
        run = Run.read(Path(folder))
        _ = run.matrix
        return run
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a complete run directory ({error}). Run the suite again."
        ) from None
