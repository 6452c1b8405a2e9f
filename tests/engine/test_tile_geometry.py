from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from aigc_bench import Detector, InputError
from aigc_bench.api.tiles import compute_examined_fraction, list_examined_boxes, list_tile_boxes
from aigc_bench.engine.windows import apply_condition, prepare_windows
from aigc_bench.suite.model import DetectorConfig, Step
from aigc_bench_degradations.geometry import Window
from aigc_bench_degradations.resampling import Resize
from aigc_bench_detectors.models.inputs import KeepNativeSize, ResizeAndCrop
from aigc_bench_detectors.published.composite_inputs import Tiles
from aigc_bench_detectors.published.preprocessing import FiveWindows, PaddedCrop

sizes = st.tuples(st.integers(8, 250), st.integers(8, 250))


def build_config(preprocessor, *prepare):
    class Described(Detector):
        def input_rule(self):
            return preprocessor.describe()

        def score(self, batch):
            raise NotImplementedError

    steps = tuple(Step(type(step).__name__.lower(), step) for step in prepare)
    return DetectorConfig("d", "d", Described(), steps)


WINDOWED = build_config(KeepNativeSize(), Window(size=40))


def get_fraction(config, size):
    return compute_examined_fraction(list_examined_boxes(config, (0, 0, *size), 0), size)


@given(sizes)
def test_tiles_cover_the_image_with_the_fewest_squares(size):
    boxes, side = list_tile_boxes(WINDOWED, size), min(40, *size)
    is_covered = np.zeros(size, bool)
    for left, top, right, bottom in boxes:
        is_covered[left:right, top:bottom] = True
        assert is_covered[left:right, top:bottom].shape == (side, side)
    assert is_covered.all() and compute_examined_fraction(boxes, size) == 1
    assert len(boxes) == -(-size[0] // side) * -(-size[1] // side)


@given(sizes, st.integers(1, 4))
def test_the_examined_fraction_counts_the_pixels_that_reach_the_detector(size, windows):
    """Each pixel holds its own coordinates."""
    config = replace(WINDOWED, windows=windows)
    image = Image.fromarray(np.dstack([*np.indices(size[::-1]), np.zeros(size[::-1])]).astype("B"))
    crops = apply_condition(prepare_windows(image, config, 0, ""), ())
    pixels = {bytes(pixel) for crop in crops for pixel in np.asarray(crop).reshape(-1, 3)}
    assert get_fraction(config, size) == pytest.approx(len(pixels) / (size[0] * size[1]))


@pytest.mark.parametrize("size", [(100, 90), (700, 150), (600, 400), (500, 470), (1000, 200)])
def test_the_examined_fraction_of_spai_omits_the_pixels_beyond_its_tiles(size):
    """Each pixel holds its own index."""
    indices = np.arange(size[0] * size[1]).reshape(*size[::-1], 1)
    tiles = Tiles()(Image.fromarray((indices >> [0, 8, 16]).astype(np.uint8)))
    expected = len(np.unique(tiles @ [1, 2**8, 2**16])) / indices.size
    assert get_fraction(build_config(Tiles()), size) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (build_config(KeepNativeSize()), 1),
        (build_config(PaddedCrop(224)), 224**2 / 2e6),
        (build_config(ResizeAndCrop(224, 256)), 875**2 / 2e6),
        (build_config(FiveWindows(side=200)), 5 * 200**2 / 2e6),
        (build_config(PaddedCrop(64), Window(size=200)), 64**2 / 2e6),
        (build_config(KeepNativeSize(), Resize(size=100), Window(size=50)), 0.25),
    ],
)
def test_the_examined_fraction_follows_crops_and_resizes(config, expected):
    assert get_fraction(config, (2000, 1000)) == pytest.approx(expected)


def test_tiles_overlap_by_the_margin_that_the_detector_crops():
    config, size = build_config(ResizeAndCrop(224, 256)), (2000, 1000)
    tiles = list_tile_boxes(config, size)
    boxes = [box for tile in tiles for box in list_examined_boxes(config, tile, 0)]
    assert compute_examined_fraction(boxes, size) == pytest.approx(1968 * 968 / 2e6)


def test_tiling_is_refused_without_a_tile_size_or_beyond_the_limit():
    with pytest.raises(InputError, match="takes whole images"):
        list_tile_boxes(build_config(KeepNativeSize()), (100, 100))
    with pytest.raises(InputError, match="62,500 tiles of 40 px"):
        list_tile_boxes(WINDOWED, (10_000, 10_000))
