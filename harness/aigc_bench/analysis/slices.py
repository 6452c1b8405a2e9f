"""The subsets of the test images that get their own leaderboard entries."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from aigc_bench.analysis.generator_groups import UNNAMED, build_groups
from aigc_bench.data.columns import factorize, is_equal, is_in
from aigc_bench.data.names import EXTRA, FAKE
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.stats.roc import BoolArray

ALL, SEEN, UNSEEN = "all", "training:seen", "training:unseen"
RANKED_SLICE, EXCLUDED_SLICE = "ranking:counted", "ranking:apart"
MAX_SLICE_VALUES, MAX_DOMAINS = 200, 24


@dataclass(frozen=True)
class Slice:
    name: str
    real_mask: BoolArray
    fake_mask: BoolArray

    @property
    def counts(self) -> tuple[int, int]:
        """The number of real and of generated images."""
        return int(np.count_nonzero(self.real_mask)), int(np.count_nonzero(self.fake_mask))


@dataclass(frozen=True)
class RankingSubset:
    """The one set of images on which all detectors are ranked."""

    slice: Slice
    excluded: Slice | None
    """The generated images of the lineages that some detector trained on."""
    seen_fractions: Mapping[str, float]
    """For each detector, the fraction of generated test images whose lineage it trained on."""


def select_ranking_subset(images: pa.Table, detectors: Iterable[DetectorRecord]) -> RankingSubset:
    """Excludes the lineages that any detector trained on, unless they hold over half the images."""
    is_fake = is_equal(images, "label", FAKE)
    seen = {d.name: build_seen_mask(images, d) for d in detectors if not d.is_control}
    fractions = {name: int(mask.sum()) / max(int(is_fake.sum()), 1) for name, mask in seen.items()}
    is_seen = np.any([np.zeros(len(images), bool), *seen.values()], axis=0)
    if not is_seen.any() or 2 * is_seen.sum() > is_fake.sum():
        return RankingSubset(Slice(ALL, ~is_fake, is_fake), None, fractions)
    ranked = Slice(RANKED_SLICE, ~is_fake, is_fake & ~is_seen)
    return RankingSubset(ranked, Slice(EXCLUDED_SLICE, ~is_fake, is_seen), fractions)


def is_training_unknown(detector: DetectorRecord) -> bool:
    return detector.card is not None and detector.card.trained_on is None


def build_seen_mask(images: pa.Table, detector: DetectorRecord) -> BoolArray:
    return is_in(images["lineage"], detector.seen_lineages) & is_equal(images, "label", FAKE)


def build_common_slices(images: pa.Table) -> list[Slice]:
    """The slices that are the same for every detector, except `all`."""
    is_fake = is_equal(images, "label", FAKE)
    slices = []
    for column in ("generator", "lineage"):
        named = (group for group in build_groups(images, column) if group.name != UNNAMED)
        largest = sorted(named, key=lambda group: -len(group.fake_indices))[:MAX_SLICE_VALUES]
        for group in sorted(largest, key=lambda group: group.name):
            slices.append(Slice(f"{column}:{group.name}", *group.build_masks(len(images))))
    sources = list(_iter_value_masks(images["generator"], ~is_fake))
    if len(sources) > 1:
        slices += [Slice(f"source:{value}", mask, is_fake) for value, mask in sources]
    for column in images.column_names:
        if column.startswith(EXTRA):
            slices += [
                _build_subset_slice(f"{column.removeprefix(EXTRA)}:{value}", mask, is_fake)
                for value, mask in _iter_value_masks(images[column], np.ones(len(images), bool))
            ]
    return slices + list(build_domain_slices(images).values())


def build_domain_slices(images: pa.Table) -> dict[tuple[str, str], Slice]:
    """Each domain's real images against each domain's generated images."""
    if "domain" not in images.column_names:
        return {}
    is_fake, domains = is_equal(images, "label", FAKE), images["domain"]
    fake_masks = list(_iter_value_masks(domains, is_fake, MAX_DOMAINS))
    return {
        (real, fake): Slice(f"domains:{real}/{fake}", real_mask, fake_mask)
        for real, real_mask in _iter_value_masks(domains, ~is_fake, MAX_DOMAINS)
        for fake, fake_mask in fake_masks
    }


def build_detector_slices(images: pa.Table, detector: DetectorRecord) -> list[Slice]:
    """`all`, and the slices that depend on the detector's training data and window."""
    is_fake, seen = is_equal(images, "label", FAKE), build_seen_mask(images, detector)
    slices = [Slice(ALL, ~is_fake, is_fake)]
    if seen.any() and (is_fake & ~seen).any() and not is_training_unknown(detector):
        slices += [Slice(UNSEEN, ~is_fake, is_fake & ~seen), Slice(SEEN, ~is_fake, seen)]
    if detector.window and len(images):
        is_small = np.asarray(images["short_side"]) < detector.window
        if is_small.any():
            slices.append(_build_subset_slice("size:under-window", is_small, is_fake))
    return slices


def _iter_value_masks(
    column: Any, mask: BoolArray, max_values: int = MAX_SLICE_VALUES
) -> Iterator[tuple[str, BoolArray]]:
    codes, values = factorize(column)
    sizes = np.bincount(codes[mask])
    commonest = np.argsort(-sizes, kind="stable")[: min(max_values, np.count_nonzero(sizes))]
    for code in sorted(commonest, key=values.__getitem__):
        if values[code]:
            yield values[code], mask & (codes == code)


def _build_subset_slice(name: str, mask: BoolArray, is_fake: BoolArray) -> Slice:
    """A class with no image in `mask` is included whole."""
    return Slice(name, *(c & mask if (c & mask).any() else c for c in (~is_fake, is_fake)))
