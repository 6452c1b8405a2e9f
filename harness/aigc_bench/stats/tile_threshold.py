"""Thresholds for the maximum of an image's tile scores, as a function of the number of tiles."""

from collections.abc import Callable, Sequence

import numpy as np

from aigc_bench.stats.roc import FloatArray

TILE_COUNTS = 2 ** np.arange(15)
TAIL_FRACTION, MIN_TAIL_COUNT = 0.05, 10


def compute_tile_thresholds(
    tile_scores: Sequence[FloatArray], compute_threshold: Callable[[FloatArray], float]
) -> FloatArray:
    """Returns a threshold for each of `TILE_COUNTS`, from the tile scores of real images.

    `compute_threshold` takes one statistic per image, since an image's tiles are correlated.
    """
    rng, tail_scale = np.random.default_rng(0), _estimate_tail_scale(np.concatenate(tile_scores))

    def estimate_maxima(scores: FloatArray) -> FloatArray:
        """Of a random subset of the tiles, or extrapolated to more tiles than the image has."""
        subset_sizes = np.minimum(TILE_COUNTS, len(scores))
        maxima = np.maximum.accumulate(rng.permutation(scores))[subset_sizes - 1]
        return maxima + tail_scale * np.log(TILE_COUNTS / subset_sizes)

    maxima = np.stack(list(map(estimate_maxima, tile_scores)))
    curve = np.array(list(map(compute_threshold, maxima.T)))
    # Interpolation and extrapolation are approximate, so the actual maxima may raise the curve.
    expected = np.interp(np.log(list(map(len, tile_scores))), np.log(TILE_COUNTS), curve)
    excesses = np.array(list(map(np.max, tile_scores))) - expected
    return curve + max(0, compute_threshold(excesses))


def _estimate_tail_scale(scores: FloatArray) -> float:
    """The mean excess of the highest scores, which is the scale of an exponential tail.

    Raising a threshold by scale * log(k) divides a tile's FPR by k, which offsets k times as many
    tiles (Bonferroni). Lighter tails and correlated tiles make that conservative.
    """
    tail = np.sort(scores)[-max(MIN_TAIL_COUNT, int(TAIL_FRACTION * len(scores))) - 1 :]
    return float((tail[1:] - tail[0]).sum() / max(1, len(tail) - 1))
