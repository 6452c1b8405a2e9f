"""`errors`: the test images that a run's detectors misclassify."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from aigc_bench.analysis.error_analysis import ErrorAnalysis
from aigc_bench.api.report import locate_run_images
from aigc_bench.api.run_result import Run, open_run
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.redaction import redact_document
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.report import error_analysis as report
from aigc_bench.report.document import Document
from aigc_bench.report.html.page import render_page
from aigc_bench.report.markdown import to_markdown

SHOWN = 10


@dataclass(frozen=True)
class ErrorReport(ErrorAnalysis):
    run: Run
    notes: Sequence[str]

    @cached_property
    def table(self) -> pa.Table:
        """Every error: the rows of the CSV."""
        return pa.concat_tables(map(self.build_table, self.cells))

    def build_document(self, top: int = SHOWN) -> Document:
        overview = report.build_overview(self, str(self.run.folder), self.notes)
        return [*overview, *report.build_image_tables(self, top)]

    def gallery(
        self,
        top: int = SHOWN,
        *,
        data: str | Path | None = None,
        cache: str | Path | None = None,
        plugins: Sequence[PluginSource] = (),
    ) -> str:
        """An HTML page with thumbnails of the original images. `data` says where they moved."""
        refs = locate_run_images(self.run, data, cache, plugins)
        overview = report.build_overview(self, str(self.run.folder), self.notes)
        return render_page("Errors", [*overview, *report.build_galleries(self, top, refs)])

    def export(self, format: str, top: int = SHOWN) -> str:
        """As `csv`, `json`, `md` or `html`. The first two have every error."""
        writers = {
            "csv": lambda: redact_document(report.render_error_csv(self)),
            "json": lambda: redact_document(self._render_json()),
            "md": lambda: to_markdown(self.build_document(top)),
            "html": lambda: self.gallery(top),
        }
        if format not in writers:
            raise InputError(f"--format: {format_unknown_choice('format', format, writers)}")
        return writers[format]()

    def _render_json(self) -> str:
        slices = list(map(asdict, self.weak_slices))
        return json.dumps({"weak_slices": slices, "mistakes": self.table.to_pylist()}) + "\n"


def mistakes(
    run: str | Path | Run, *, detectors: Sequence[str] = (), conditions: Sequence[str] = ()
) -> ErrorReport:
    """Every false negative and false positive in the test set, by default of all detectors."""
    run = run if isinstance(run, Run) else open_run(run)
    rows = {row.name: row for row in run.record.rows}
    all_conditions = [condition.name for condition in run.record.suite.conditions]
    choices = ("detector", detectors, list(rows)), ("condition", conditions, all_conditions)
    for option, names, valid in choices:
        if unknown := [name for name in names if name not in valid]:
            raise InputError(f"--{option}: {format_unknown_choice(option, unknown[0], valid)}")
    usable, notes = [], []
    for name in dict.fromkeys(detectors or (n for n, row in rows.items() if not row.is_control)):
        if (row := rows[name]).status != "ok":
            notes.append(f"{name} {row.status}: {row.reason}")
        elif row.threshold is None:
            notes.append(f"{name} has no threshold. Run again with `splits: {{val: 0.2}}`.")
        else:
            usable.append(name)
    if not usable or (detectors and notes):
        cause = " ".join(notes[:3]) or "It has only controls."
        raise InputError(f"{run.folder}: there are no errors to list. {cause}")
    cells = [(name, c) for name in usable for c in dict.fromkeys(conditions or all_conditions)]
    return ErrorReport(run.matrix, cells, run, notes)
