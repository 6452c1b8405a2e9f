"""Builds a dataset's record, with the AUC that each metadata feature achieves alone."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import count_values, factorize, is_equal
from aigc_bench.data.dataset import Dataset, list_test_generators
from aigc_bench.data.exclusions import MAX_NAMED_IMAGES
from aigc_bench.data.groups import get_group_anchors
from aigc_bench.data.names import FAKE
from aigc_bench.runs.records.data import (
    DataRecord,
    ImageCount,
    NearDuplicates,
    Shortcut,
    SmallImages,
)
from aigc_bench.stats.estimate import compute_rate_interval
from aigc_bench.stats.roc import BoolArray, FloatArray, Roc
from aigc_bench.suite.model import Suite
from aigc_bench.suite.shipped import SAMPLER

MIN_SHORTCUT_AUC = 0.6
MAX_IMAGES_PER_CLASS = 10_000
"""Enough for an AUC within 0.01. Images are in hash order, so the first are a random sample."""
Rules = dict[str, FloatArray]
"""Scores derived from one feature, each keyed by what it asserts of generated images."""


def describe_data(suite: Suite, dataset: Dataset) -> DataRecord:
    images, duplicates = dataset.images, None
    if (table := dataset.near_duplicates) is not None:
        named = table.drop_columns("sha256")[:MAX_NAMED_IMAGES].to_pylist()
        duplicates = NearDuplicates(count=len(table), images=named)
    counts = count_values(images, "split", "label", "lineage", "generator")
    short_side = pc.min_element_wise(images["width"], images["height"])
    return DataRecord(
        fingerprint=dataset.compute_fingerprint(),
        demonstration=any(Path(source.path).is_relative_to(SAMPLER) for source in suite.data),
        counts=[
            ImageCount(split=split, label=label, lineage=lineage, generator=generator, images=count)
            for (split, label, lineage, generator), count in counts.items()
        ],
        smaller_than_window=[
            SmallImages(window=window, label=label, images=count)
            for window in sorted({config.window for config in suite.detectors if config.window})
            for (label,), count in count_values(
                images.select(["label"]).filter(pc.less(short_side, window)), "label"
            ).items()
        ],
        left_out=list(dataset.excluded),
        missing_generators=sorted(dataset.expected_generators - list_test_generators(images)),
        near_duplicates=duplicates,
        assignment=dataset.assignment,
        leaks=dataset.leaks,
        shortcuts=find_shortcuts(images),
        notes=list(dataset.notes),
    )


def find_shortcuts(images: pa.Table) -> list[Shortcut]:
    is_fake = is_equal(images, "label", FAKE)
    if is_fake.all() or not is_fake.any():
        return []
    indices = np.hstack([np.flatnonzero(c)[:MAX_IMAGES_PER_CLASS] for c in (is_fake, ~is_fake)])
    columns = ["width", "height", "bytes", "jpeg_quality", "format", "label", "group"]
    images, is_fake = images.select(columns).take(indices), is_fake[indices]
    width, height, size, quality = (np.asarray(c, dtype=float) for c in images.columns[:4])
    short, long, is_jpeg = np.minimum(width, height), np.maximum(width, height), quality > 0
    median_quality = round(np.median(quality[is_jpeg])) if is_jpeg.any() else 90
    recompress = f"put {{use: jpeg, quality: {median_quality}}} first in prepare"
    codes, formats = factorize(images["format"])
    format_rules: Rules = {}
    for name in sorted(formats):
        format_rules |= _build_binary_rules(codes == formats.index(name), name)
    units = get_group_anchors(images)

    def measure(feature: str, rules: Rules, remedy: str, is_jpeg_only: bool = False) -> Shortcut:
        mask = is_jpeg | (not is_jpeg_only)
        labels, groups = is_fake[mask], units[mask]
        if not (unit_count := min(len(np.unique(groups[c])) for c in (labels, ~labels))):
            return Shortcut(fact=feature, remedy=remedy)
        curves = {name: Roc.from_scores(rule[mask], labels) for name, rule in rules.items()}
        best = max(curves, key=lambda name: round(curves[name].compute_auc(), 9))
        auc, influence = (
            curves[best].compute_auc(),
            np.bincount(groups, curves[best].compute_influence()),
        )
        low, high = compute_rate_interval(auc, float(np.linalg.norm(influence)), unit_count, False)
        is_shortcut = auc >= MIN_SHORTCUT_AUC and low > 0.5
        return Shortcut(
            fact=feature,
            auc=auc,
            low=low,
            high=high,
            fakes_are=best,
            is_shortcut=is_shortcut,
            remedy=remedy,
        )

    return [
        measure("width", _build_numeric_rules(width, is_fake), "balance: [size]"),
        measure("short side", _build_numeric_rules(short, is_fake), "balance: [size]"),
        measure("aspect ratio", _build_numeric_rules(long / short), "balance: [aspect]"),
        measure("being square", _build_binary_rules(short == long, "square"), "balance: [aspect]"),
        measure("format", format_rules, "balance: [format]"),
        measure("JPEG quality", _build_numeric_rules(quality, is_fake & is_jpeg), recompress, True),
        measure("bytes per pixel", _build_numeric_rules(size / (width * height)), recompress),
    ]


def _build_binary_rules(mask: BoolArray, name: str) -> Rules:
    return {name: mask.astype(float), f"not {name}": (~mask).astype(float)}


def _build_numeric_rules(values: FloatArray, is_fake: BoolArray | None = None) -> Rules:
    rules = {"higher": values, "lower": -values}
    if is_fake is not None and is_fake.any():
        # A fixed value inside the real images' range is not monotonic, yet reveals the label.
        mode = np.bincount(values[is_fake].astype(int)).argmax()
        rules[f"exactly {mode}"] = (values == mode).astype(float)
    return rules
