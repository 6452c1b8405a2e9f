"""Finds images that carry too little information for a verdict, whatever their score."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from aigc_bench.plugins.cropping import crop_centre
from aigc_bench.suite.model import DetectorConfig

MIN_SIDE_PIXELS = 16
MAX_FLAT_RANGE, OUTLIER_FRACTION = 2, 0.005
"""An image is flat if its levels span this range, without this fraction at each end."""
FLAT_WINDOW_REASON = "the part that the detector sees is flat, with one colour throughout"
SUBSAMPLE_SIZE = (64, 64)


def get_image_review_reason(image: Image.Image) -> str | None:
    if min(image.size) < MIN_SIDE_PIXELS:
        return f"it is {image.width} x {image.height} px, under {MIN_SIDE_PIXELS} px a side"
    if _is_flat(image):
        return "it is flat, with one colour throughout"
    return None


def are_windows_flat(windows: Sequence[Image.Image], config: DetectorConfig) -> bool:
    side = config.detector.window_size() or config.crop_side
    return all(_is_flat(crop_centre(image, (side, side)) if side else image) for image in windows)


def _is_flat(image: Image.Image) -> bool:
    # A subsample rules out nearly every image, at a cost that does not grow with its size.
    subsample = image.resize(SUBSAMPLE_SIZE, Image.Resampling.NEAREST)
    return _has_narrow_range(subsample, 4 * OUTLIER_FRACTION) and _has_narrow_range(
        image, OUTLIER_FRACTION
    )


def _has_narrow_range(image: Image.Image, outlier_fraction: float) -> bool:
    fractions = np.reshape(image.histogram(), (-1, 256)).cumsum(axis=1) / (
        image.width * image.height
    )
    lowest, highest = (
        (fractions > outlier_fraction).argmax(1),
        (fractions >= 1 - outlier_fraction).argmax(1),
    )
    return bool((highest - lowest).max() <= MAX_FLAT_RANGE)
