"""Reads the images for `calibrate`, and keeps those that are new to the model and independent."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from aigc_bench.data.columns import is_equal, set_column
from aigc_bench.data.dataset import Dataset, load_dataset
from aigc_bench.data.exclusions import record_exclusions
from aigc_bench.data.names import REAL
from aigc_bench.data.near_duplicates import find_independent_images
from aigc_bench.data.seen_images import find_seen_images
from aigc_bench.data.sources.directory_labels import NoLabelsError
from aigc_bench.engine.fit import SEEN_COLUMNS
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.model import Suite
from aigc_bench.suite.saved_model import SavedModel

CALIBRATION_SPLIT = "calibration"
"""In `seen.parquet`. These images set only thresholds, so a later calibration may reuse them."""


def load_calibration_dataset(suite: Suite, cache: Path, resources: Resources) -> Dataset:
    """Every image counts, whatever its split. Data with no labels at all is real."""
    try:
        dataset = load_dataset(suite, cache, resources)
    except NoLabelsError:
        if len(suite.data) > 1:
            raise
        source = suite.data[0].model_copy(update={"label": REAL})
        dataset = load_dataset(replace(suite, data=(source,)), cache, resources)
    dataset = replace(dataset, images=set_column(dataset.images, "split", "test"))
    dataset = dataset.find_near_duplicates(resources.get("workers"))
    if model := suite.detectors[-1].model:
        is_seen = find_seen_images(dataset.images, _read_training_images(model))
        dataset = _exclude(
            dataset, is_seen, "seen in training", "training saw it or a near duplicate"
        )
    reason = "another image of its group or a near duplicate is used"
    return _exclude(dataset, ~find_independent_images(dataset.images), "related", reason)


def _exclude(dataset: Dataset, mask: np.ndarray, kind: str, reason: str) -> Dataset:
    records = record_exclusions(dataset.images.filter(mask), kind, reason)
    return replace(
        dataset, images=dataset.images.filter(~mask), excluded=dataset.excluded + records
    )


def list_seen_images(model: SavedModel | None, images: pa.Table) -> pa.Table:
    """The calibrated model's `seen.parquet`. No generator counts as seen for a threshold."""
    seen = set_column(set_column(images, "split", CALIBRATION_SPLIT), "lineage", "")
    if model is None:
        return seen.select(SEEN_COLUMNS)
    training = _read_training_images(model)
    return pa.concat_tables([training, seen.select(training.column_names).cast(training.schema)])


def _read_training_images(model: SavedModel) -> pa.Table:
    seen = model.read_seen_images()
    return seen.filter(~is_equal(seen, "split", CALIBRATION_SPLIT))
