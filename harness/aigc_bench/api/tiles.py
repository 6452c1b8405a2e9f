"""The parts of an image that a detector examines, and tiles that cover all of it."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from aigc_bench.engine.samples import apply_steps
from aigc_bench.engine.windows import list_window_pipelines
from aigc_bench.io.errors import InputError
from aigc_bench.plugins.cropping import Box, Size, compute_window_box, get_box_size
from aigc_bench.plugins.windows import PositionedWindow
from aigc_bench.runs.records.tiles import TileCalibration
from aigc_bench.stats.roc import FloatArray
from aigc_bench.stats.tile_threshold import TILE_COUNTS, compute_tile_thresholds
from aigc_bench.suite.model import DetectorConfig, Steps

MAX_TILES = int(TILE_COUNTS[-1])


def get_tile_side(config: DetectorConfig) -> int:
    """The side of a square that reaches the detector at native resolution."""
    sides, rule = [config.window, config.crop_side], config.input_rule
    if not any(sides) and rule and rule.crop_fraction:
        sides = [rule.smallest_side]
    if not any(sides):
        raise InputError(
            f"{config.name} takes whole images, so it has no tile size. Train it with a window, "
            "such as `prepare: [{use: window, size: 224}]`, or omit --tiles."
        )
    return min(filter(None, sides))


def list_tile_boxes(config: DetectorConfig, size: Size) -> list[Box]:
    """The fewest evenly spaced squares that cover an image of `size`, row by row."""
    side = min(get_tile_side(config), *size)
    # Tiles overlap by the margin that the detector crops from each.
    stride = max(1, min(get_box_size(list_examined_boxes(config, (0, 0, side, side), 0)[0])))
    column_count, row_count = (math.ceil((length - side) / stride) + 1 for length in size)
    if (tile_count := column_count * row_count) > MAX_TILES:
        raise InputError(
            f"{size[0]} x {size[1]} px needs {tile_count:,} tiles of {side} px, over the limit of "
            f"{MAX_TILES:,}. Split the image, or omit --tiles."
        )
    lefts, tops = (
        np.linspace(0, length - side, count).round().astype(int).tolist()
        for length, count in zip(size, (column_count, row_count), strict=True)
    )
    return [(left, top, left + side, top + side) for top in tops for left in lefts]


def list_examined_boxes(config: DetectorConfig, region: Box, seed: int) -> list[Box]:
    """What the detector sees if it is given `region`: a whole image, or one of its tiles."""
    rule, boxes = config.input_rule, []
    for prepare, finish in list_window_pipelines(config, seed):
        window, size = _trace_steps(prepare + finish, region, seed)
        crops = rule.list_boxes(size) if rule else [(0, 0, *size)]
        if side := config.detector.window_size():
            crops = [compute_window_box(size, side)]
        boxes += [_map_box(crop, size, window) for crop in crops]
    return list(dict.fromkeys(boxes))


def _trace_steps(steps: Steps, region: Box, seed: int) -> tuple[Box, Size]:
    """The part of `region` that the steps' windows keep, and its size after any resizing."""
    size = get_box_size(region)
    for step in steps:
        if isinstance(step.degradation, PositionedWindow):
            box = step.degradation.compute_box(size)
        elif side := step.degradation.window_size():
            box = compute_window_box(size, side)
        else:
            size = apply_steps(Image.new("RGB", size), (step,), seed, "", "prepare").size
            continue
        region, size = _map_box(box, size, region), get_box_size(box)
    return region, size


def _map_box(box: Box, size: Size, region: Box) -> Box:
    """Converts `box`, in an image of `size` that shows `region`, to the original's pixels."""
    scale = np.divide(get_box_size(region), size)
    left, top, right, bottom = (np.reshape(box, (2, 2)) * scale + region[:2]).round().flat
    return int(left), int(top), int(right), int(bottom)


def compute_examined_fraction(boxes: Sequence[Box], size: Size) -> float:
    """The area of the union of `boxes`, as a fraction of an image of `size`."""
    corners = np.array(boxes, int).reshape(-1, 2, 2)
    xs, ys = np.unique(corners[..., 0]), np.unique(corners[..., 1])
    is_covered = np.zeros((len(ys), len(xs)), bool)
    for left, top, right, bottom in boxes:
        rows, columns = ys.searchsorted([top, bottom]), xs.searchsorted([left, right])
        is_covered[slice(*rows), slice(*columns)] = True
    return float(np.diff(ys) @ is_covered[:-1, :-1] @ np.diff(xs) / math.prod(size))


def fit_tile_calibration(
    tile_scores: Sequence[FloatArray], compute_threshold: Callable[[FloatArray], float]
) -> TileCalibration:
    thresholds = compute_tile_thresholds(tile_scores, compute_threshold)
    return TileCalibration(thresholds=thresholds.tolist())
