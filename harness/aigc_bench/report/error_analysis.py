"""Renders an error analysis as a document, a gallery or CSV."""

import io
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.csv

from aigc_bench.analysis.error_analysis import ErrorAnalysis, WeakSlice
from aigc_bench.data.columns import is_equal, set_column
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.report.csv_export import escape_formula_column, to_csv
from aigc_bench.report.document import Block, Heading, Table, format_percent
from aigc_bench.report.html.page import Gallery
from aigc_bench.report.html.thumbnails import encode_thumbnail

MAX_LISTED_SLICES = 10
_ERROR_NAMES = {FAKE: "false negatives", REAL: "false positives"}


def build_overview(
    analysis: ErrorAnalysis, directory: str, notes: Sequence[str]
) -> Iterator[Block]:
    rows = [
        [*key, *(_format_fraction(*counts) for counts in analysis.count_errors(key).values())]
        for key in analysis.cells
    ]
    yield Heading(f"Test errors at the threshold: {directory}")
    yield Table(["detector", "condition", *_ERROR_NAMES.values()], rows, 2)
    yield "A false negative is a missed generated image, and a false positive a flagged real one."
    yield from notes
    yield Heading("Weakest slices")
    for detector in dict.fromkeys(name for name, _ in analysis.cells):
        weakest: dict[tuple[str, str, str], WeakSlice] = {}
        for weak in (weak for weak in analysis.weak_slices if weak.detector == detector):
            weakest.setdefault((weak.label, weak.column, weak.value), weak)
        rows = [
            [
                *(f"{weak.column}: {weak.value}", weak.condition, _ERROR_NAMES[weak.label]),
                _format_fraction(weak.mistakes, weak.images),
                _format_fraction(weak.other_mistakes, weak.other_images),
            ]
            for weak in list(weakest.values())[:MAX_LISTED_SLICES]
        ]
        headers = [detector, "worst under", "errors", "in the slice", "in the rest"]
        yield Table(headers, rows, 3) if rows else f"{detector}: no slice is significantly weak."
        if len(weakest) > len(rows):
            yield f"And {len(weakest) - len(rows)} smaller gaps, in --format json."
    if analysis.weak_slices:
        yield (
            "A slice is the images of one class that share a metadata value. Chance alone lists "
            "one in at most 5% of runs. Slices overlap, and may share a cause."
        )
    yield "--condition NAME and --top N select the images below. --format csv has every error."


def build_image_tables(analysis: ErrorAnalysis, top: int) -> Iterator[Block]:
    for title, images in _select_worst_images(analysis, top):
        rows = [[i["path"], i["generator"], f"{i['score']:.4g}"] for i in images.to_pylist()]
        yield from (Heading(title), Table(["path", "generator or source", "score"], rows, 2))


def build_galleries(
    analysis: ErrorAnalysis, top: int, refs: Mapping[str, ImageRef]
) -> Iterator[Block | Gallery]:
    yield from (Heading("Gallery"), "These are the original files, before any condition.")
    for title, images in _select_worst_images(analysis, top):
        thumbnails = [
            (encode_thumbnail(image, refs), f"{image['path']}, scored {image['score']:.4g}")
            for image in images.to_pylist()
        ]
        yield Gallery(title, thumbnails)


def render_error_csv(analysis: ErrorAnalysis) -> str:
    # Arrow writes a million rows many times faster than the csv module.
    body, options = io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False)
    for table in map(analysis.build_table, analysis.cells):
        for name in (field.name for field in table.schema if pa.types.is_string(field.type)):
            table = set_column(table, name, escape_formula_column(table[name]))
        pyarrow.csv.write_csv(table, body, options)
    return to_csv([], table.column_names) + str(body.getbuffer(), "utf-8")


def _select_worst_images(analysis: ErrorAnalysis, top: int) -> Iterator[tuple[str, pa.Table]]:
    """For each detector and label, under the first condition."""
    for key in (key for key in analysis.cells if key[1] == analysis.cells[0][1]):
        table = analysis.build_table(key, top or None)
        for label, (count, _) in analysis.count_errors(key).items():
            if images := table.filter(is_equal(table, "label", label)):
                scope = f"the worst {len(images):,} of" if len(images) < count else "all"
                yield f"{key[0]}, {key[1]}: {_ERROR_NAMES[label]}, {scope} {count:,}", images


def _format_fraction(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({format_percent(count / total)})" if total else "-"
