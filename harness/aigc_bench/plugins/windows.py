"""Several windows of one image: their positions, and how their predictions are combined."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from statistics import fmean

import numpy as np
from PIL import Image

from aigc_bench.io.errors import CannotContinue
from aigc_bench.io.hashing import create_keyed_rng
from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.capabilities import call_optional
from aigc_bench.plugins.cropping import Box, Position, Size, compute_window_box
from aigc_bench.plugins.degradation import Degradation
from aigc_bench.plugins.detector import Assessment, Detector

MAX_WINDOWS = 64
CANDIDATES_PER_WINDOW = 8


@cache
def list_window_positions(count: int, seed: int) -> tuple[Position, ...]:
    """The centre, then random positions that are spread out by best-candidate sampling.

    They are the same for every image, since even an image's size can reveal its label.
    """
    rng, positions = create_keyed_rng(seed, "window positions"), np.array([[0.5, 0.5]])
    while len(positions) < count:
        candidates = rng.random((CANDIDATES_PER_WINDOW, 2))
        distances = np.linalg.norm(candidates[:, None] - positions, axis=2).min(axis=1)
        positions = np.vstack([positions, candidates[distances.argmax()]])
    return tuple((x, y) for x, y in positions.tolist())


class PositionedWindow(Degradation):
    """Replaces the `window` step for one of several windows."""

    preserves_input = True

    size: int
    position: Position

    def compute_box(self, image_size: Size) -> Box:
        return compute_window_box(image_size, self.size, self.position)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return image.crop(self.compute_box(image.size))


class Windowed:
    """A detector that combines an image's windows itself, and calibrates on the result."""

    def assess_windows(
        self, batch: Batch, window_counts: Sequence[int]
    ) -> Sequence[Assessment | Exception]:
        """Returns one prediction per image. `batch` holds each image's windows consecutively."""
        assert isinstance(self, Detector)
        if len(predictions := list(self.assess(batch))) != len(batch):
            raise CannotContinue(f"it returned {len(predictions)} scores for {len(batch)} windows")
        bounds = pairwise(accumulate(window_counts, initial=0))
        return [_average(predictions[start:end]) for start, end in bounds]


def assess_images(detector: Detector, batch: Batch) -> Sequence[Assessment | Exception]:
    """`detector.assess`, averaged over the windows of each image that has several."""
    if max(batch.window_counts, default=1) == 1:
        return detector.assess(batch)
    return call_optional(detector, Windowed.assess_windows, batch.windows, batch.window_counts)


def _average(predictions: Sequence[Assessment | Exception]) -> Assessment | Exception:
    """One failed window fails the image. The verdict is left to the threshold."""
    assessments = []
    for prediction in predictions:
        if isinstance(prediction, Exception):
            return prediction
        assessments.append(prediction)
    scores, probabilities, eqis, _ = zip(*assessments, strict=True)
    probability, eqi = (None if None in x else fmean(x) for x in (probabilities, eqis))
    return Assessment(fmean(scores), probability, eqi)
