"""Decides which detectors score which samples, in what order, and which are loaded together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aigc_bench.cache.score_store import Mask
from aigc_bench.data.columns import count_values, hash_to_uniform, is_equal
from aigc_bench.data.dataset import Dataset
from aigc_bench.data.image_ref import get_row_group_indices
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.engine.reproducibility import SAMPLES_PER_DETECTOR
from aigc_bench.engine.results import ResolvedDetector
from aigc_bench.io.hashing import compute_digest, create_keyed_rng
from aigc_bench.plugins.fact_detector import FactDetector
from aigc_bench.runtime.hardware import Hardware
from aigc_bench.suite.model import Condition, DetectorConfig, Suite

FOLD_COUNT = 5
MIN_SAMPLES_TO_COMPILE = {"cuda": 50_000}
"""By kind of device. On a CPU, compiled code is no faster."""


@dataclass(frozen=True)
class Plan:
    images: pa.Table
    conditions: Sequence[Condition]
    masks: Mapping[str, Mask]
    """The required samples of the whole run, by detector."""
    is_in_shard: NDArray[np.bool_]
    """For each image, whether this process scores it."""
    order: NDArray[np.intp]
    """The indices of the images, in the order of scoring."""
    groups: Sequence[Sequence[ResolvedDetector]]
    """The detectors of a group are loaded together, and share one pass over the images."""

    def select_images(self, mask: NDArray[np.bool_]) -> pa.Table:
        """The images of `mask` that this process may read, in the order of scoring."""
        indices = self.order[mask[self.order]]
        # All shards score the same first images, to validate a plugin with unkeyed inputs.
        is_read = self.is_in_shard[indices] | (np.arange(len(indices)) < SAMPLES_PER_DETECTOR)
        return self.images.take(indices[is_read])


def make_plan(
    detectors: Sequence[ResolvedDetector],
    suite: Suite,
    images: pa.Table,
    hardware: Hardware,
    shard: tuple[int, int] | None = None,
) -> Plan:
    # No other process could gather the scores of a fit that cannot be saved.
    detectors = [
        d for d in detectors if d.config.needs_pixels and not (shard and d.fitted_instance)
    ]
    masks = {resolved.name: build_required_mask(resolved, suite, images) for resolved in detectors}
    is_in_shard = np.ones(len(images), bool)
    if shard:
        is_in_shard = (hash_to_uniform(images["sha256"], 0) * shard[1]).astype(int) == shard[0]
    order, groups = _compute_scoring_order(images), _group_by_memory(detectors, hardware.memory)
    return Plan(images, suite.all_conditions, masks, is_in_shard, order, groups)


def should_compile(missing: Mapping[str, Mask], hardware: Hardware) -> bool:
    sample_count = max(mask.sum() for mask in missing.values())
    return bool(sample_count >= MIN_SAMPLES_TO_COMPILE.get(hardware.kind, np.inf))


def _compute_scoring_order(images: pa.Table) -> NDArray[np.intp]:
    """Mixes the classes, so that nothing that drifts during a run can correlate with the label.

    The images are sorted by SHA-256, which is mixed enough. Those in Parquet are ordered by row
    group within each class, so that only a few row groups are unpacked at any time.
    """
    row_groups, order = get_row_group_indices(images), np.arange(len(images))
    if row_groups.any():
        ranks = create_keyed_rng("row groups").permutation(row_groups.max() + 1)[row_groups]
        is_fake = is_equal(images, "label", FAKE)
        for indices in (np.flatnonzero(is_fake), np.flatnonzero(~is_fake)):
            order[indices] = indices[np.argsort(ranks[indices], kind="stable")]
    return order


def _group_by_memory(
    detectors: Sequence[ResolvedDetector], max_bytes: float
) -> list[list[ResolvedDetector]]:
    """Each detector joins the group that it adds the least to. A shared file counts once."""

    def count_bytes(*group: ResolvedDetector) -> int:
        return sum({path: size for d in group for path, size in d.file_sizes.items()}.values())

    groups: list[list[ResolvedDetector]] = []
    for detector in detectors:
        candidates = [
            g for g in groups if count_bytes(*g, detector) <= max(max_bytes, count_bytes(*g))
        ]
        if candidates:
            min(candidates, key=lambda g: count_bytes(*g, detector) - count_bytes(*g)).append(
                detector
            )
        else:
            groups.append([detector])
    return groups


def build_required_mask(resolved: ResolvedDetector, suite: Suite, images: pa.Table) -> Mask:
    mask = build_test_mask(suite, images) | _build_dependents_mask(resolved.name, suite, images)
    return mask | build_threshold_mask(suite, images) if resolved.needs_threshold else mask


def build_test_mask(suite: Suite, images: pa.Table) -> Mask:
    is_tested = [condition in suite.conditions for condition in suite.all_conditions]
    return np.outer(is_tested, is_equal(images, "split", "test"))


def build_attack_mask(condition: Condition, images: pa.Table) -> NDArray[np.bool_]:
    """The test images of the attacked class."""
    label = FAKE if condition.goal == "evade" else REAL
    return is_equal(images, "split", "test") & is_equal(images, "label", label)


def build_threshold_mask(suite: Suite, images: pa.Table) -> Mask:
    """The real validation samples, which set the threshold of a detector that has none."""
    is_used = [condition in suite.threshold_conditions for condition in suite.all_conditions]
    return np.outer(is_used, is_equal(images, "split", "val") & is_equal(images, "label", REAL))


def build_learning_mask(detector: FactDetector, suite: Suite, images: pa.Table) -> Mask:
    """The validation samples that a detector with no pixels learns from."""
    real_mask = build_threshold_mask(suite, images)
    if detector.learns_from() == "val":
        return np.outer(real_mask.any(axis=1), is_equal(images, "split", "val"))
    return real_mask & (detector.learns_from() == "val reals")


def _build_dependents_mask(name: str, suite: Suite, images: pa.Table) -> Mask:
    """The validation samples that a detector scores because others read its scores."""
    mask = np.zeros((len(suite.all_conditions), len(images)), bool)
    for dependent in suite.detectors:
        if isinstance(dependent.detector, FactDetector) and name in dependent.members:
            mask |= build_threshold_mask(suite, images)
            mask |= build_learning_mask(dependent.detector, suite, images)
            mask |= _build_dependents_mask(dependent.name, suite, images)
    return mask


def get_sample_names(
    suite: Suite, pipeline: DetectorConfig | Suite, condition: Condition, images: pa.Table
) -> NDArray[np.str_]:
    """Names for exported samples. They depend on the image and the steps, and hide the label."""
    chains = pipeline.prepare, condition.steps, pipeline.finish
    key = compute_digest(suite.options.seed, [[s.describe() for s in chain] for chain in chains])
    hashes = images["sha256"].to_pylist()
    # The leading letter stops spreadsheets from parsing a name as a number.
    return np.array([f"v{compute_digest(key, sha256)[:20]}" for sha256 in hashes], str)


def get_skip_reason(config: DetectorConfig, dataset: Dataset) -> str | None:
    if config.skipped:
        return config.skipped
    counts = count_values(dataset.images, "split", "label")
    if config.is_control and min(counts.get(("test", c), 0) for c in (REAL, FAKE)) < FOLD_COUNT:
        return f"cross-validation needs {FOLD_COUNT} test images of each class."
    if isinstance(config.detector, FactDetector):
        labels = {"val": (REAL, FAKE), "val reals": (REAL,)}.get(config.detector.learns_from(), ())
        if any(("val", label) not in counts for label in labels):
            classes = "real and generated" if FAKE in labels else "real"
            return f"it needs {classes} validation images. Give `splits` a `val` fraction."
    if not config.needs_fit:
        return None
    for split in ("train", "val") if config.needs_val else ("train",):
        if (split, REAL) not in counts or (split, FAKE) not in counts:
            remedy = f"Give the suite's `splits` a `{split}` fraction, or raise --limit."
            if dataset.assignment.by == "data":
                remedy = "The data's own split has none; `own: false` in `splits` splits it anew."
            elif dataset.assignment.by == "lineage":
                remedy = dataset.assignment.note or remedy
            return f"it needs real and generated images in the {split} split. {remedy}"
    return None
