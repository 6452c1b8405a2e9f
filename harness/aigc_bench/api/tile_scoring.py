"""Scores each tile of an image as an image of its own, and calibrates their maximum."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image

from aigc_bench.api.loaded_model import LoadedModel
from aigc_bench.api.review_reasons import are_windows_flat
from aigc_bench.api.tiles import fit_tile_calibration, list_tile_boxes
from aigc_bench.data.dataset import get_image_refs
from aigc_bench.io.errors import InputError, PluginError, format_exception
from aigc_bench.io.progress import track_progress
from aigc_bench.plugins.batch import Sample
from aigc_bench.plugins.cropping import Box
from aigc_bench.runs.records.tiles import TileCalibration
from aigc_bench.stats.calibration import compute_calibrated_threshold, count_required_images
from aigc_bench.stats.roc import FloatArray
from aigc_bench.suite.model import Condition, Steps


def build_tile_samples(
    model: LoadedModel, image: Image.Image, sha256: str, condition: Steps = ()
) -> dict[Box, Sample]:
    """Flat tiles are left out, since a score on them is arbitrary."""
    samples = {}
    for box in list_tile_boxes(model.config, image.size):
        windows = model.prepare(image.crop(box), sha256, condition)
        if not are_windows_flat(windows, model.config):
            samples[box] = model.build_sample(windows, sha256)
    return samples


def calibrate_tiles(
    model: LoadedModel,
    real_images: pa.Table,
    conditions: Sequence[Condition],
    fpr: float,
    confidence: float | None,
) -> TileCalibration:
    """Each tile count gets the highest of its thresholds under `conditions`."""

    def compute_threshold(maxima: FloatArray) -> float:
        return compute_calibrated_threshold(maxima[None], fpr, confidence)

    thresholds, required_count = [], count_required_images(fpr, confidence)
    for condition in conditions:
        tile_scores = [s for s in _score_tiles(model, real_images, condition) if len(s)]
        if len(tile_scores) < required_count:
            raise InputError(
                f"--tiles needs {required_count:,} real images that are not flat under "
                f"'{condition.name}', got {len(tile_scores):,}. Add images."
            )
        thresholds.append(fit_tile_calibration(tile_scores, compute_threshold).thresholds)
    return TileCalibration(thresholds=np.max(thresholds, axis=0).tolist())


def _score_tiles(
    model: LoadedModel, images: pa.Table, condition: Condition
) -> Iterator[FloatArray]:
    with track_progress(f"Scoring tiles ({condition.name})", len(images), "images") as advance:
        for ref, path in zip(get_image_refs(images), images["path"].to_pylist(), strict=True):
            samples = build_tile_samples(model, ref.decode(), ref.sha256, condition.steps)
            scores = []
            for prediction in model.assess(list(samples.values()), [path] * len(samples)):
                if isinstance(prediction, Exception):
                    cause = format_exception(prediction)
                    raise PluginError(f"no model was saved, since a tile of {path} failed: {cause}")
                scores.append(prediction.score)
            yield np.array(scores)
            advance(1)
