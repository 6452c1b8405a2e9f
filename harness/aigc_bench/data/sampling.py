"""Seeded subsamples: the stratified one of `--limit` and `--margin`, and the class-balanced one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.data.columns import count_values, factorize, hash_to_uniform, is_equal
from aigc_bench.data.groups import PAIR, get_source_photos
from aigc_bench.data.names import FAKE
from aigc_bench.io.hashing import derive_seed

BINS_PER_DOUBLING = 4
STRATUM_COLUMNS = ("split", "label", "generator", "lineage", "paired")
MIN_STRATUM_IMAGES = 5
MAX_RESERVED_FRACTION = 0.25
"""Of a class's sample, the fraction that may go to raising strata to `MIN_STRATUM_IMAGES`."""


def sample_stratified(
    images: pa.Table, limit: int | None, seed: int, *, keep_all_strata: bool = False
) -> pa.Table:
    """A proportional sample with a minimum for each stratum. A larger sample contains it.

    With `keep_all_strata`, it exceeds a `limit` that is too small for one image of each stratum.
    """
    if limit is None or limit >= len(images):
        return images
    draws = hash_to_uniform(images["sha256"], derive_seed(seed, "limit"))
    classes, strata = (
        _encode_rows(images, STRATUM_COLUMNS[:2]),
        _encode_rows(images, STRATUM_COLUMNS),
    )
    ranks = rank_within_strata(strata, draws)
    class_sizes = np.bincount(classes)[classes]
    strata_per_class = np.bincount(classes, ranks == 0)[classes]
    # An image's priority is the sampling fraction at which it enters the sample.
    priority = (ranks + draws) / np.bincount(strata)[strata]
    reserved = (ranks + draws) * strata_per_class / (MAX_RESERVED_FRACTION * class_sizes)
    priority = np.where(ranks < MIN_STRATUM_IMAGES, np.minimum(priority, reserved), priority)
    priority = (rank_within_strata(classes, priority) + draws) / class_sizes
    anchors = _find_pair_anchors(images)
    priority = priority[anchors]
    is_required = np.isin(anchors, anchors[rank_within_strata(strata, priority) == 0])
    size = max(limit, int(is_required.sum())) if keep_all_strata else limit
    return images.take(np.sort(np.lexsort((priority, ~is_required))[:size]))


def compute_oversampling(images: pa.Table, sample: pa.Table) -> float:
    """The sum over classes of the fraction of `sample` that only the minimum per stratum explains.

    It bounds the difference that the minimum can make to the pooled AUC.
    """
    totals, counts = (count_values(table, *STRATUM_COLUMNS) for table in (images, sample))
    class_totals, class_counts = (count_values(t, *STRATUM_COLUMNS[:2]) for t in (images, sample))
    return sum(
        max(0, count / class_counts[key[:2]] - totals[key] / class_totals[key[:2]])
        for key, count in counts.items()
        if count <= MIN_STRATUM_IMAGES
    )


def _encode_rows(images: pa.Table, columns: Sequence[str]) -> NDArray[np.int64]:
    return factorize(pc.binary_join_element_wise(*images.select(columns).columns, "\n"))[0]


def _find_pair_anchors(images: pa.Table) -> NDArray[np.intp]:
    """For each image, the index of its pair's first generated image: a pair is sampled whole."""
    if PAIR not in images.column_names:
        return np.arange(len(images))
    photos, _ = factorize(pa.array(get_source_photos(images)))
    fakes_first = np.argsort(~is_equal(images, "label", FAKE), kind="stable")
    return fakes_first[np.unique(photos[fakes_first], return_index=True)[1]][photos]


def rank_within_strata(strata: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each value's zero-based rank within its stratum."""
    order = np.lexsort((values, strata))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return ranks


def select_balanced(images: pa.Table, features: Sequence[str], seed: int) -> NDArray[np.bool_]:
    """A mask that keeps equally many real and generated images in each split and feature bin."""
    width, height = (np.asarray(images[name], dtype=float) for name in ("width", "height"))
    log_aspect = np.log2(width / height)
    bins = {
        # Exact squares get their own bin, since most generators produce only squares.
        "aspect": np.sign(log_aspect) * np.ceil(np.abs(log_aspect) * BINS_PER_DOUBLING),
        "size": np.rint(np.log2(np.minimum(width, height)) * BINS_PER_DOUBLING),
        "format": factorize(images["format"])[0],
    }
    cells = factorize(images["split"])[0]
    for feature in features:
        values = np.unique(bins[feature], return_inverse=True)[1]
        cells = np.unique(cells * (values.max() + 1) + values, return_inverse=True)[1]
    strata = 2 * cells + is_equal(images, "label", FAKE)
    sizes = np.bincount(strata, minlength=2 * cells.max() + 2).reshape(-1, 2)
    draws = hash_to_uniform(images["sha256"], derive_seed(seed, "balance"))
    return rank_within_strata(strata, draws) < sizes.min(axis=1)[cells]
