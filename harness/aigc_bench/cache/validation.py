"""Compares scores within rounding, and selects the samples on which to compare them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from aigc_bench.runs.records.model import ReferenceScores

TOLERANCES = {"exact": (1e-6, 1e-9), "fp32": (0.01, 1e-5), "bf16": (0.3, 0.01)}
"""As fractions of the scores' standard deviation, and of the score itself."""
CACHE_TOLERANCE = (1e-3, 1e-5)
"""The same for cached scores. It is stricter, since a mismatch costs only a recomputation."""
NOISE_FACTOR = 3
Scores = Mapping[str, float]
"""By sample id."""


def are_scores_close(expected: Scores, actual: Scores, rounding: str, std: float = 0) -> bool:
    """Compares the samples that both have. `std` is that of the detector's other scores."""
    expected_values, actual_values = _align_shared(expected, actual)
    std = max(std, float(expected_values.std())) if len(expected_values) else 0
    std_fraction, relative = TOLERANCES[rounding]
    return np.allclose(actual_values, expected_values, relative, std_fraction * std)


def is_reproduced(expected: ReferenceScores, actual: ReferenceScores, std: float = 0) -> bool:
    """A batch of one always has the same shape, so one machine repeats it exactly, even in bf16."""
    precision = "bf16" if "bf16" in (expected.precision, actual.precision) else "fp32"
    rounding = "exact" if expected.machine == actual.machine else precision
    return are_scores_close(expected.scores, actual.scores, rounding, std)


def is_within_rounding(cached: Scores, unbatched: Scores, batched: Scores, std: float) -> bool:
    """The gap between `unbatched` and `batched` measures how far this detector's rounding goes."""
    noise = np.abs(np.subtract(*_align_shared(unbatched, batched))).max(initial=0)
    std_fraction, relative = CACHE_TOLERANCE
    absolute = np.clip(NOISE_FACTOR * noise, std_fraction * std, TOLERANCES["bf16"][0] * std)
    return np.allclose(*_align_shared(unbatched, cached), relative, absolute)


def select_across_range(scores: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """The indices of the scores nearest to evenly spaced values, so that rare ones count too."""
    is_selected = np.zeros(len(scores), bool)
    for target in np.linspace(scores.min(), scores.max(), min(count, len(scores))):
        is_selected[np.where(is_selected, np.inf, np.abs(scores - target)).argmin()] = True
    return np.flatnonzero(is_selected)


def _align_shared(first: Scores, second: Scores) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    shared = [sample_id for sample_id in first if sample_id in second]
    return np.array([first[key] for key in shared]), np.array([second[key] for key in shared])
