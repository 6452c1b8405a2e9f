"""The page of one protocol of a public leaderboard."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aigc_bench.analysis.by_generator import select_published_metrics
from aigc_bench.analysis.entry_metrics import ProtocolSubsets, Subset
from aigc_bench.analysis.entry_ranking import (
    RANKED_STATUSES,
    CheckedEntry,
    RankedEntry,
    iter_releases,
)
from aigc_bench.data.names import normalise_name
from aigc_bench.report.document import (
    Heading,
    Table,
    escape_strings,
    format_count,
    format_metric,
    format_percent,
    format_with_bounds,
)
from aigc_bench.report.html.page import Fragment, Part, render_page
from aigc_bench.report.labels import MARK_MEANINGS
from aigc_bench.stats.estimate import Difference
from aigc_bench.suite.model import CLEAN

MAX_TEXT_LENGTH, MAX_CARD_FIGURES = 300, 20
_HEADERS = ["#", "detector", "AUC", "TPR at\n1% FPR", "AP"]
_MARKS = ("seen", "not held out", "own output", "training unknown", "non-commercial")
_NOTES = {
    "History": "The ranking AUC is on the ranking slice, averaged over any degraded conditions.",
    "Published and measured": "A published figure is quoted by the entry, and is for the dataset "
    "named below its metric. A measured one is for this protocol's clean images, so the two need "
    "not agree. Metrics that need a threshold are not measured, since it could be tuned on "
    "the test images.",
}
_STATUS_MEANINGS = {
    "verified": "A maintainer ran each detector on a random sample of the images, and got the "
    "submitted scores. That does not show what it was trained on.",
    "self-reported": "The metrics are computed from the submitted scores, which no maintainer has "
    "reproduced.",
}


def get_page_name(version: int) -> str:
    return f"protocol-{version}.html"


def render_leaderboard_page(
    subsets: ProtocolSubsets,
    entries: Sequence[CheckedEntry],
    ranked: Sequence[RankedEntry],
    failures: Mapping[str, str],
    versions: Sequence[int],
) -> str:
    protocol = subsets.protocol
    title = f"{protocol.record.name}: leaderboard"
    parts: list[Part] = [
        Heading(title),
        f"Detectors of AI-generated images, under protocol {protocol.version}.",
        _build_rankings(subsets, ranked, [v for v in versions if v != protocol.version]),
        "Brackets hold 95% confidence intervals. An entry shares a rank (=) unless that rank's "
        "first entry has a significantly higher AUC on the same images. The TPR is the fraction "
        "of generated images flagged when 1% of real ones are. AP is average precision.",
        " ".join(f"{mark.capitalize()}: {MARK_MEANINGS[mark]}." for mark in _MARKS)
        + " No window: it got its published input, without the protocol's crop.",
    ]
    sections = {
        "History": _build_history(entries),
        "Published and measured": _build_published(entries),
        "Entries": _build_details(entries),
        "Failed entries": Table(["entry", "reason"], [*map(list, failures.items())], labels=2),
        "Protocol": _build_protocol(subsets),
    }
    for heading, table in sections.items():
        if table.rows:
            parts += [Heading(heading), table, *filter(None, [_NOTES.get(heading)])]
    return render_page(title, parts)


def build_ranking_row(ranked: RankedEntry) -> dict[str, Any]:
    """For `leaderboard.json`. A null lineage is the ranking slice, a null condition the mean."""
    entry = ranked.checked.entry
    return {
        "protocol": entry.protocol.version,
        "entry": entry.record.id,
        "status": ranked.checked.status,
        "lineage": ranked.subset.lineage,
        "condition": ranked.condition,
        "rank": ranked.rank,
        "tied": ranked.is_tied,
        "auc": ranked.auc._asdict(),
        "tpr_at_1_fpr": ranked.tpr._asdict(),
        "ap": ranked.ap,
    }


def _build_rankings(
    subsets: ProtocolSubsets, ranked: Sequence[RankedEntry], other_versions: Sequence[int]
) -> Fragment:
    names = subsets.protocol.condition_names
    conditions: dict[str | None, str] = {name: name for name in names}
    if names != [CLEAN]:
        degraded = format_count(len(set(names) - {CLEAN}), "degraded condition")
        conditions = {None: f"mean of {degraded}", **conditions}
    cells = defaultdict(list)
    for entry in ranked:
        cells[entry.checked.status, entry.subset.lineage, entry.condition].append(
            _format_row(entry)
        )
    sections = []
    for status in RANKED_STATUSES:
        views = [[cells[status, s.lineage, c] for c in conditions] for s in subsets.subsets]
        table = Table(_HEADERS, views[0][0], labels=2)
        sections.append((status, _STATUS_MEANINGS[status], table, escape_strings(views)))
    values = {
        "sections": sections,
        "conditions": list(conditions.values()),
        "lineages": [(s.lineage or "ranking slice", _describe_subset(s)) for s in subsets.subsets],
        "links": {version: get_page_name(version) for version in other_versions},
    }
    return Fragment("leaderboard.html", values)


def _describe_subset(subset: Subset) -> str:
    counts = subset.lineage_counts
    return (
        f"{subset.real_count:,} real and {sum(counts.values()):,} generated images, from "
        f"{format_count(len(counts), 'lineage')} (generator families)."
    )


def _format_row(ranked: RankedEntry) -> list[str]:
    disclosure, card = ranked.checked.disclosure, ranked.checked.disclosure.card
    applies = {
        f"seen {format_percent(ranked.seen_fraction)}": ranked.seen_fraction,
        "not held out": disclosure.seen_test_images,
        "own output": disclosure.own_generators,
        "training unknown": card and card.trained_on is None,
        "non-commercial": card and card.allows_commercial_use is False,
        "no window": disclosure.skips_window,
    }
    return [
        f"{ranked.rank}{'=' if ranked.is_tied else ''}",
        _format_name(ranked.checked, *(mark for mark in applies if applies[mark])),
        format_with_bounds(*ranked.auc),
        format_with_bounds(*ranked.tpr, 0.5),
        format_metric(ranked.ap),
    ]


def _format_name(checked: CheckedEntry, *details: str) -> str:
    """The submitter's text comes last, so that it cannot pass for one of `details`."""
    record = checked.entry.record
    return f"{record.name}\n" + ", ".join(
        [*details, f"release {record.release} by {record.submitter}"]
    )


def _build_history(entries: Sequence[CheckedEntry]) -> Table:
    rows = [
        [_format_name(checked, checked.status), format_with_bounds(*auc), _format_change(change)]
        for checked, auc, change in iter_releases(entries)
    ]
    return Table(["detector", "ranking AUC", "change from the\nprevious release"], rows)


def _format_change(change: Difference | None) -> str:
    return "{:+.3f}\n({:+.3f} to {:+.3f})".format(change.value, *change.interval) if change else "-"


def _build_published(entries: Sequence[CheckedEntry]) -> Table:
    rows = [[_format_name(e, e.status), *row] for e in entries for row in _iter_published(e)]
    headers = ["detector", "metric", "published", "measured"]
    return Table(headers, rows, labels=2)


def _iter_published(checked: CheckedEntry) -> Iterator[list[str]]:
    clean, card = checked.metrics.by_condition.get(CLEAN, {}), checked.disclosure.card
    for figure in card.published[:MAX_CARD_FIGURES] if card else ():
        values = figure.value, clean.get(figure.metric.lower())
        yield [f"{figure.metric}\n{_shorten(figure.benchmark)}", *map(format_metric, values)]
    aucs = {normalise_name(name): auc for name, auc in checked.metrics.generator_aucs.items()}
    for metric in select_published_metrics(checked.entry.record.published, aucs):
        source = _shorten(f"{metric.generator} in {metric.dataset} ({metric.source})")
        pair = metric.auc, aucs.get(normalise_name(metric.generator))
        yield [f"AUC\n{source}", *map(format_metric, pair)]


def _build_details(entries: Sequence[CheckedEntry]) -> Table:
    rows = []
    for checked in entries:
        record, disclosure, verification = (
            checked.entry.record,
            checked.disclosure,
            checked.verification,
        )
        details = {
            checked.status: verification and f"{verification.reason} ({verification.created})",
            "training data": record.training_data,
            "lineages seen": ", ".join(disclosure.seen_lineages),
            "paper": disclosure.card and disclosure.card.paper,
            "licence": disclosure.card and disclosure.card.terms,
            "caveat": disclosure.card and disclosure.card.caveat,
            "settings": f"{record.use} {json.dumps(record.settings, ensure_ascii=False)}",
            "plugin": record.plugin and str(record.plugin),
            "submitted": f"{record.created}, {record.precision}",
        }
        lines = [f"{key}: {_shorten(text)}" for key, text in details.items() if text]
        rows.append([_format_name(checked, checked.status), "\n".join(lines)])
    return Table(["detector", "verification, and what the submitter states"], rows, labels=2)


def _build_protocol(subsets: ProtocolSubsets) -> Table:
    record = subsets.protocol.record
    rows = {
        "ranking slice": _describe_subset(subsets.subsets[0]),
        "lineages ranked": _shorten(", ".join(subsets.subsets[0].lineage_counts)),
        "conditions": ", ".join(subsets.protocol.condition_names),
        "prepare": json.dumps(record.prepare),
        "finish": json.dumps(record.finish),
        "seed": str(record.seed),
        "frozen": f"{record.created}, digest {record.digest[:12]}",
    }
    return Table(["part", "value"], [*map(list, rows.items())], labels=2)


def _shorten(text: str) -> str:
    """One line of bounded length, so that no entry can imitate other lines or fill the page."""
    return textwrap.fill(" ".join(text.split()), MAX_TEXT_LENGTH, max_lines=1, placeholder=" ...")
