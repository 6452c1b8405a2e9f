"""Finds resized, re-encoded and mirrored copies of an image by perceptual hash."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image, ImageOps

from aigc_bench.data.columns import is_equal, set_column
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.groups import get_group_anchors
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.metadata import map_with_index

Hashes = NDArray[np.uint64]
Indices = NDArray[np.intp]
HASH_COLUMNS = ("phash", "phash_mirrored", "phash_flipped")
MAX_DISTANCE_BITS = 4
MIN_SET_BITS = 9
"""A hash normally has 32 set bits. Flat images and gradients have at most 8, and match nothing."""
_SCHEMA = pa.schema(dict.fromkeys(HASH_COLUMNS, pa.uint64()) | {"error": pa.string()})
# Hashes within MAX_DISTANCE_BITS are equal on at least 2 of 6 blocks of bits, so under one mask.
_MASKS = [
    np.uint64(sum(1 << bit for bit in range(64) if bit % (MAX_DISTANCE_BITS + 2) in blocks))
    for blocks in itertools.combinations(range(MAX_DISTANCE_BITS + 2), 2)
]


def compute_perceptual_hashes(images: pa.Table, index: Path, workers: int | None) -> pa.Table:
    """`HASH_COLUMNS` and `error` of each image. Decoding also detects truncated files."""
    return map_with_index(
        _hash_image, _SCHEMA, images, images["sha256"], index, "Comparing images", workers
    )


def _hash_image(image: ImageRef) -> dict[str, Any]:
    import imagehash

    try:
        # imagehash's own reduction, done once for all orientations.
        small = image.decode().convert("L").resize((32, 32), Image.Resampling.LANCZOS)
    except UnreadableImageError as error:
        return {"error": str(error)}
    orientations = small, ImageOps.mirror(small), ImageOps.flip(small)
    hashes = (int(str(imagehash.phash(oriented)), 16) for oriented in orientations)
    return {**dict(zip(HASH_COLUMNS, hashes, strict=True)), "error": ""}


def find_cross_split_duplicates(images: pa.Table) -> pa.Table:
    """`sha256, path, reason` of each train or val image with a near duplicate in a later split."""
    matches, hashes = np.full(len(images), -1), np.asarray(images["phash"])
    train, val, test = (is_equal(images, "split", split) for split in ("train", "val", "test"))
    for earlier, later in ((train, val), (train | val, test)):
        hits = match_images(images.select(HASH_COLUMNS).filter(earlier), hashes[later])
        matches[np.flatnonzero(earlier)[hits >= 0]] = np.flatnonzero(later)[hits[hits >= 0]]
    copies = images.select(["path", "split"]).take(matches[matches >= 0])
    reasons = pc.binary_join_element_wise("like", copies["path"], "in", copies["split"], " ")
    return set_column(images.select(["sha256", "path"]).filter(matches >= 0), "reason", reasons)


def match_images(images: pa.Table, candidates: Hashes) -> Indices:
    """For each image, the index of a candidate that matches it in any orientation, or -1."""
    hits = [find_nearby_hashes(np.asarray(images[name]), candidates) for name in HASH_COLUMNS]
    return np.max(hits, axis=0)


def find_nearby_hashes(queries: Hashes, candidates: Hashes) -> Indices:
    """For each query, the index of a candidate within `MAX_DISTANCE_BITS`, or -1."""
    distinct, first = np.unique(candidates, return_index=True)
    query_indices, candidate_indices = _find_close_pairs(queries, distinct)
    matches = np.full(len(queries), -1)
    matches[query_indices] = first[candidate_indices]
    return matches


def _find_close_pairs(queries: Hashes, candidates: Hashes) -> Indices:
    """Query indices and candidate indices of the pairs within `MAX_DISTANCE_BITS`, with repeats."""
    pairs = [np.empty((2, 0), np.intp)]
    informative = np.flatnonzero(np.bitwise_count(queries) >= MIN_SET_BITS)
    for mask in _MASKS if len(informative) and len(candidates) else ():
        order = np.argsort(candidates & mask)
        keys = (candidates & mask)[order]
        active = informative[np.argsort(queries[informative] & mask)]
        position = np.searchsorted(keys, queries[active] & mask)
        while len(active):
            in_bucket = keys[position % len(keys)] == queries[active] & mask
            in_bucket &= position < len(keys)
            active, position = active[in_bucket], position[in_bucket]
            distance = np.bitwise_count(candidates[order[position]] ^ queries[active])
            pairs.append(np.stack([active, order[position]])[:, distance <= MAX_DISTANCE_BITS])
            position += 1
    return np.concatenate(pairs, axis=1)


def group_test_duplicates(images: pa.Table) -> pa.Table:
    """Gives near duplicates within test one `group`, so that they are resampled as one unit."""
    is_test = is_equal(images, "split", "test")
    test = images.select(["sha256", "label", "group", *HASH_COLUMNS]).filter(is_test)
    if not len(test):
        return images
    # Each image takes two steps to its best-connected neighbour. Following every link would chain
    # similar but distinct images, such as aligned faces, into one giant group.
    sources, targets = _link_near_duplicates(test)
    order = np.argsort(np.bincount(targets, minlength=len(test)), kind="stable")
    ranks = np.argsort(order)
    np.maximum.at(ranks, sources, ranks[targets])
    centres = order[ranks][order[ranks]]
    # The centres' own centres are not followed: node len(test) + i stands for image i as a centre.
    components = _label_components(test, np.stack([np.arange(len(test)), len(test) + centres]))
    _, first, labels = np.unique(components, return_index=True, return_inverse=True)
    anchors = get_group_anchors(test)
    is_merged = np.bincount(labels, anchors != anchors[first[labels]])[labels] > 0
    merged = pc.if_else(is_merged, test["sha256"].take(first[labels]), test["group"])
    groups = pc.replace_with_mask(images["group"], pa.array(is_test), merged.combine_chunks())
    return set_column(images, "group", groups)


def cluster_related_images(images: pa.Table) -> NDArray[np.int32]:
    """A label for each image, shared by all that a group or a chain of near duplicates connects."""
    return _label_components(images, _link_near_duplicates(images))


def find_independent_images(images: pa.Table) -> NDArray[np.bool_]:
    """Marks each cluster's first image of each label. In hash order, that is a random one."""
    mask = np.zeros(len(images), bool)
    for label in images["label"].unique().to_pylist():
        indices = np.flatnonzero(is_equal(images, "label", label))
        clusters = cluster_related_images(images.take(indices))
        mask[indices[np.unique(clusters, return_index=True)[1]]] = True
    return mask


def _link_near_duplicates(images: pa.Table) -> Indices:
    """Edges from each image to the first image of each hash that matches it in any orientation."""
    distinct, first = np.unique(images["phash"], return_index=True)
    queries = np.concatenate([np.asarray(images[name]) for name in HASH_COLUMNS])
    sources, targets = _find_close_pairs(queries, distinct)
    edges = np.unique(sources % len(images) * len(images) + first[targets])
    return np.stack(np.divmod(edges, len(images)))


def _label_components(images: pa.Table, edges: Indices) -> NDArray[np.int32]:
    """Connected components under `edges` and the images' groups."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.concatenate([edges, [np.arange(len(images)), get_group_anchors(images)]], axis=1)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(2 * len(images),) * 2)
    return connected_components(graph, directed=False)[1][: len(images)]
