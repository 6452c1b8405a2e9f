"""`compare`: what changed between runs, and whether a release passes the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from aigc_bench.analysis.comparison.gate import Floor, GateConfig
from aigc_bench.analysis.comparison.result import ComparisonResult, compare_runs
from aigc_bench.api.run_result import Run, open_run
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.report.comparison.document import build_comparison_document, render_comparison_page
from aigc_bench.report.comparison.findings import build_record
from aigc_bench.report.document import Document
from aigc_bench.report.exports import to_json
from aigc_bench.report.markdown import to_markdown


@dataclass(frozen=True)
class Comparison:
    result: ComparisonResult

    @property
    def passed(self) -> bool:
        return self.result.passed

    @cached_property
    def record(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        return build_record(self.result)

    def build_document(self) -> Document:
        return build_comparison_document(self.result)

    def export(self, format: str) -> str:
        """As `md`, `json` or `html`."""
        writers = {
            "md": lambda: to_markdown(self.build_document()),
            "json": lambda: to_json(self.record),
            "html": lambda: render_comparison_page(self.result),
        }
        if format not in writers:
            raise InputError(f"--format: {format_unknown_choice('format', format, writers)}")
        return writers[format]()


def compare(
    *runs: str | Path | Run,
    pairs: Mapping[str, str] | None = None,
    tolerance: float = 0,
    gate: Sequence[str] = (),
    require: Sequence[str] = (),
    waive: Sequence[str] = (),
) -> Comparison:
    """Judges the last run against the previous one, the first and the best. Oldest first.

    `gate` adds `tpr` or `lineage` to the AUC and the rates at the threshold. `require` holds floors
    such as `deployed_fpr<=0.02`, and `waive` what may go unmeasured, such as `condition:blur-2`.
    """
    if len(runs) < 2:
        raise InputError(f"compare needs at least two run directories, got {len(runs)}.")
    config = GateConfig(tolerance, dict.fromkeys(gate), waive, list(map(Floor.parse, require)))
    opened = [run if isinstance(run, Run) else open_run(run) for run in runs]
    return Comparison(compare_runs(opened, pairs or {}, config))
