"""The authors' metrics beside those that the run measured on the same benchmark."""

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.published import (
    MAX_GAP,
    Deviation,
    PublishedComparison,
    compare_with_published,
)
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.document import Block, Heading, Table, Tone, join_sentences
from aigc_bench.report.paper_export import format_percentage

_DEVIATIONS = {
    Deviation.INCOMPLETE_COPY: "the copy of the benchmark is incomplete",
    Deviation.SAMPLED: "it scored a sample of the test images",
    Deviation.NEW_SPLIT: "it split the data again",
    Deviation.EXTRA_STEPS: "it applied `prepare` or `finish` steps",
}
_GAP_COLUMN = 4


def build_published_section(run: AnalyzedRun) -> list[Block]:
    if not (comparisons := list(compare_with_published(run))):
        return []
    rows = [
        [
            c.detector,
            c.published.metric
            + (f", mean by {column}" if (column := c.published.mean_over) else ""),
            *map(format_percentage, (c.published.value, c.measured)),
            "-" if c.gap is None else f"{100 * c.gap:+z.1f}" + " !" * c.has_large_gap,
        ]
        for c in comparisons
    ]
    large = (index for index, comparison in enumerate(comparisons) if comparison.has_large_gap)
    tones: dict[tuple[int, int], Tone] = {(index, _GAP_COLUMN): "bad" for index in large}
    return [
        Heading(f"Published beside measured ({comparisons[0].published.benchmark})"),
        Table(["detector", "metric", "published", "measured", "gap"], rows, 2, tones=tones),
        join_sentences(
            "In percent, on clean test images, seen generators included. Published values are the "
            "authors' own. Accuracy is at probability 0.5.",
            f"! marks a gap of over {100 * MAX_GAP:g} points.",
            _describe_deviations(comparisons),
            *dict.fromkeys(_explain_missing(c) for c in comparisons if c.measured is None),
        ),
    ]


def build_gap_warnings(run: AnalyzedRun) -> list[str]:
    if not (large := [c for c in compare_with_published(run) if c.has_large_gap]):
        return []
    gaps = format_truncated_list(
        f"{c.detector} ({c.published.metric} {format_percentage(c.measured)}, published "
        f"{format_percentage(c.published.value)})"
        for c in large
    )
    text = f"Over {100 * MAX_GAP:g} points from the published value: {gaps}."
    return [join_sentences(text, _describe_deviations(large))]


def _describe_deviations(comparisons: list[PublishedComparison]) -> str:
    present = {deviation for comparison in comparisons for deviation in comparison.deviations}
    causes = "; ".join(text for deviation, text in _DEVIATIONS.items() if deviation in present)
    return causes and f"The run departs from the authors' protocol: {causes}."


def _explain_missing(comparison: PublishedComparison) -> str:
    column = comparison.published.mean_over
    if column in (None, "generator"):
        return "A value is missing without probabilities, or without the generators' names."
    return f"A mean by {column} needs `slices: [{column}]` in the suite."
