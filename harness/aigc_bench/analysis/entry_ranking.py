"""Ranks a protocol's entries, under each condition and on each lineage."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aigc_bench.analysis.entry_metrics import EntryMetrics, ProtocolSubsets, Subset
from aigc_bench.analysis.ranking import assign_ranks
from aigc_bench.runs.leaderboard.entry import Entry
from aigc_bench.runs.records.leaderboard import Disclosure, Status, VerificationRecord
from aigc_bench.stats.estimate import Difference, Metric

RANKED_STATUSES: tuple[Status, ...] = ("verified", "self-reported")


@dataclass(frozen=True)
class CheckedEntry:
    """An entry whose files are valid, and whose metrics have been recomputed."""

    entry: Entry
    metrics: EntryMetrics
    verification: VerificationRecord | None

    @property
    def status(self) -> Status:
        return self.verification.status if self.verification else "self-reported"

    @property
    def disclosure(self) -> Disclosure:
        return (self.verification and self.verification.disclosure) or self.entry.record.disclosure


class RankedEntry(NamedTuple):
    checked: CheckedEntry
    subset: Subset
    condition: str | None
    """None for the mean over the degraded conditions."""
    rank: int
    """Among the entries with its status."""
    is_tied: bool
    auc: Metric
    tpr: Metric
    ap: float

    @property
    def seen_fraction(self) -> float:
        """Of the subset's generated images, those of a lineage that it trained on."""
        counts, seen = self.subset.lineage_counts, self.checked.disclosure.seen_lineages
        return sum(counts[name] for name in counts.keys() & seen) / sum(counts.values())


class Release(NamedTuple):
    checked: CheckedEntry
    auc: Metric
    change: Difference | None
    """Paired, from the previous release."""


def iter_ranked_entries(
    entries: Sequence[CheckedEntry], subsets: ProtocolSubsets
) -> Iterator[RankedEntry]:
    """Best first within each subset, status and condition."""
    for index, subset in enumerate(subsets.subsets):
        for status in RANKED_STATUSES:
            members = [(e, e.metrics.estimate(index)) for e in entries if e.status == status]
            for condition in members[0][1] if members else ():
                cells = [(entry, by_condition[condition]) for entry, by_condition in members]
                cells.sort(key=lambda cell: -cell[1].auc.value)
                ranks = assign_ranks([estimates.auc for _, estimates in cells])
                for (entry, estimates), rank in zip(cells, ranks, strict=True):
                    auc, tpr = (Metric(e.value, *e.interval) for e in estimates[:2])
                    is_tied = ranks.count(rank) > 1
                    yield RankedEntry(
                        entry, subset, condition, rank, is_tied, auc, tpr, estimates.ap
                    )


def iter_releases(entries: Sequence[CheckedEntry]) -> Iterator[Release]:
    """The history of each detector with several releases. No one can add to another's."""
    histories = defaultdict(list)
    for checked in sorted(entries, key=_get_release_order):
        histories[checked.entry.record.name, checked.entry.record.submitter].append(checked)
    for _, history in sorted(histories.items()):
        aucs = [checked.metrics.estimate()[None].auc for checked in history]
        for checked, auc, previous in zip(history, aucs, [None, *aucs], strict=False):
            if len(history) > 1:
                change = auc.subtract(previous) if previous else None
                yield Release(checked, Metric(auc.value, *auc.interval), change)


def _get_release_order(checked: CheckedEntry) -> list[str | int]:
    """Compares numbers by value, so that 1.10 follows 1.9."""
    parts = re.split("([0-9]+)", checked.entry.record.release)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
