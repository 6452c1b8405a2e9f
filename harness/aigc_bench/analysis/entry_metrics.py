"""An entry's metrics. They depend on its scores and the protocol, and on no other entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aigc_bench.analysis.generator_groups import Group, build_groups, sort_group_scores
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.analysis.slices import MAX_SLICE_VALUES
from aigc_bench.data.columns import count_values
from aigc_bench.runs.leaderboard.protocol import Protocol
from aigc_bench.stats.estimate import Estimate, combine_estimates
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import BoolArray, FloatArray, compute_fractions_below
from aigc_bench.stats.sketch import iter_sketched_metrics
from aigc_bench.suite.model import CLEAN

MAX_LINEAGES = 24
METRICS = ("auc", "ap", "tpr_at_1_fpr")
Arrays = Mapping[str, NDArray[Any]]


class Subset(NamedTuple):
    lineage: str | None
    """None for the protocol's ranking slice."""
    mask: BoolArray
    real_count: int
    lineage_counts: Mapping[str, int]
    """Of its generated images."""
    real_units: int
    fake_units: int


class Estimates(NamedTuple):
    auc: Estimate
    tpr: Estimate
    ap: float


@dataclass(frozen=True)
class ProtocolSubsets:
    """The subsets of a protocol's images on which each entry is measured."""

    protocol: Protocol
    resampler: Resampler
    subsets: Sequence[Subset]
    """The ranking slice, then the largest lineages."""
    generators: Sequence[Group]

    @classmethod
    def build(cls, protocol: Protocol) -> "ProtocolSubsets":
        images = protocol.images
        resampler = ScoreMatrix(images, {}, protocol.record.seed).resampler
        is_fake = resampler.is_fake
        masks: dict[str | None, BoolArray] = {None: ~is_fake | protocol.setup.is_ranked}
        for name, *classes in _select_largest(build_groups(images, "lineage"), MAX_LINEAGES):
            masks[name] = np.bincount(np.concatenate(classes), minlength=len(images)) > 0
        subsets = []
        for lineage, mask in masks.items():
            counts = count_values(images.select(["lineage"]).filter(mask & is_fake), "lineage")
            by_lineage = {name: count for (name,), count in counts.items()}
            units = map(resampler.count_units, (mask & ~is_fake, mask & is_fake))
            subsets.append(Subset(lineage, mask, int((mask & ~is_fake).sum()), by_lineage, *units))
        generators = _select_largest(build_groups(images, "generator"), MAX_SLICE_VALUES)
        return cls(protocol, resampler, subsets, generators)

    def compute_arrays(self, scores: FloatArray) -> Arrays:
        """The state of an `EntryMetrics`, in a form that can be cached."""
        masks, conditions = [s.mask for s in self.subsets], self.protocol.condition_names
        cells = list(iter_sketched_metrics(list(scores), masks, self.resampler))
        shape = len(conditions), len(masks)
        clean = []
        if CLEAN in conditions:
            clean = sort_group_scores(self.generators, scores[conditions.index(CLEAN)])
        return {
            "values": np.reshape([cell[:3] for cell in cells], (*shape, 3)),
            "spans": np.reshape([cell.tpr_span for cell in cells], (*shape, 2)),
            "deviations": np.array([c.deviations for c in cells], np.float32).reshape(
                *shape, 2, -1
            ),
            "generator_aucs": np.array([compute_fractions_below(*pair).mean() for pair in clean]),
        }


def _select_largest(groups: Sequence[Group], max_count: int) -> list[Group]:
    largest = sorted(groups, key=lambda group: -len(group.fake_indices))[:max_count]
    return sorted(largest, key=lambda group: group.name)


@dataclass(frozen=True)
class EntryMetrics:
    subsets: ProtocolSubsets
    arrays: Arrays

    @property
    def by_condition(self) -> dict[str, dict[str, float]]:
        """On the ranking slice."""
        rows = (dict(zip(METRICS, v, strict=True)) for v in self.arrays["values"][:, 0].tolist())
        return dict(zip(self.subsets.protocol.condition_names, rows, strict=True))

    @property
    def generator_aucs(self) -> dict[str, float]:
        """On clean images. Empty if the protocol has no clean condition."""
        names = (group.name for group in self.subsets.generators)
        return dict(zip(names, self.arrays["generator_aucs"].tolist(), strict=False))

    def estimate(self, subset_index: int = 0) -> dict[str | None, Estimates]:
        """By condition. None is the mean over the degraded ones, or clean if there are none."""
        subset, results = self.subsets.subsets[subset_index], dict[str | None, Estimates]()
        columns = (self.arrays[key][:, subset_index] for key in ("values", "spans", "deviations"))
        for name, values, span, deviations in zip(
            self.subsets.protocol.condition_names, *columns, strict=True
        ):
            (auc, ap, tpr), bounds = values.tolist(), None if np.isnan(span[0]) else tuple(span)
            replicates = deviations + np.array([[auc], [tpr]])
            results[name] = Estimates(
                Estimate(auc, replicates[0], min(subset.real_units, subset.fake_units)),
                Estimate(tpr, replicates[1], subset.fake_units, is_rate=True, span=bounds),
                ap,
            )
        degraded = [cell for name, cell in results.items() if name != CLEAN] or [results[CLEAN]]
        aucs, tprs, aps = zip(*degraded, strict=True)
        means = combine_estimates(aucs, np.mean), combine_estimates(tprs, np.mean)
        return {None: Estimates(*means, float(np.mean(aps))), **results}
