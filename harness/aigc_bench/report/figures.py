"""`report --figures`: each chart of the page as a file, one column of a paper wide."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.io.errors import InputError, format_truncated_list, format_unknown_choice
from aigc_bench.io.files import hash_file, read_text, write_file_atomically
from aigc_bench.report.html.page import Charts
from aigc_bench.report.html.renderer import draw
from aigc_bench.report.html.run_page import build_chart_sections
from aigc_bench.report.html.vega import COLOURS, Chart

FORMATS = ("pdf", "svg", "png")
DIGEST_FILE = ".aigc-bench-figures"
"""The digests of the figures written to a directory. Only those are ever replaced."""


def write_figures(
    run: AnalyzedRun, directory: Path, format: str, condition: str, detectors: Sequence[str]
) -> list[Path]:
    if not (ranked := run.ranked_names):
        raise InputError("--figures: this run ranks no detector, so it has no charts.")
    for name in detectors:
        if name not in ranked:
            raise InputError(f"--detector: {format_unknown_choice('detector', name, ranked)}")
    names = [name for name in ranked if name in detectors] or ranked[: len(COLOURS)]
    if len(names) > len(COLOURS):
        raise InputError(f"--detector: a figure shows at most {len(COLOURS)} detectors.")

    sections = build_chart_sections(run, names, [condition])
    charts = [
        (f"{chart.title} {condition}" if part.conditions else chart.title, chart)
        for part in sections
        if isinstance(part, Charts)
        for chart in part.charts
    ]
    return write_charts(charts, directory, format)


def write_charts(charts: Sequence[tuple[str, Chart]], directory: Path, format: str) -> list[Path]:
    """Takes each chart with the text from which its file is named."""
    if format not in FORMATS:
        raise InputError(f"--figures: {format_unknown_choice('format', format, FORMATS)}")
    files: dict[Path, Chart] = {}
    for title, chart in charts:
        files[_find_unused_path(directory, title, format, files)] = chart
    digest_file = directory / DIGEST_FILE
    digests = set(read_text(digest_file).split()) if digest_file.exists() else set()
    foreign = (str(file) for file in files if file.exists() and hash_file(file) not in digests)
    if paths := format_truncated_list(foreign):
        raise InputError(f"{paths}: not written by --figures, or edited. Choose another directory.")
    images = draw([chart.spec | chart.paper_overrides for chart in files.values()], format)
    digests.update(hashlib.sha256(content).hexdigest() for content in images)
    contents = {digest_file: "\n".join(sorted(digests)).encode()}
    for file, content in (contents | dict(zip(files, images, strict=True))).items():
        with write_file_atomically(file) as temporary_path:
            temporary_path.write_bytes(content)
    return list(files)


def _find_unused_path(directory: Path, title: str, format: str, used: dict[Path, Chart]) -> Path:
    stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:120].strip("-")
    numbered = (stem, *(f"{stem}-{number}" for number in range(2, len(used) + 3)))
    return next(file for name in numbered if (file := directory / f"{name}.{format}") not in used)
