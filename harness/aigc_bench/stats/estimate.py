"""A metric with its uncertainty, and paired differences between metrics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from aigc_bench.stats.roc import FloatArray

Z95 = NormalDist().inv_cdf(0.975)
MIN_UNITS = 10
"""With fewer independent images in a class, the estimated variance is unreliable."""
Interval = tuple[float, float]


class Metric(NamedTuple):
    """A value and its 95% confidence interval, which is NaN if it was not computed."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def interval(self) -> Interval:
        return self.low, self.high


def compute_rate_interval(value: float, error: float, units: int, cautious: bool) -> Interval:
    """Wilson's 95% interval, at the sample size that the standard `error` implies.

    It stays inside [0, 1], and has a width even if `value` is 0 or 1. If `cautious`, it is never
    narrower than for `units` independent trials.
    """
    variance = value * (1 - value)
    size = units if variance < 1e-12 else variance / error**2 if error > 1e-12 else math.inf
    if cautious or units < MIN_UNITS:
        size = min(size, units)
    shrinkage = Z95**2 / size
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * variance + shrinkage**2 / 4) / (1 + shrinkage)
    return min(value, max(0.0, centre - half_width)), max(value, min(1.0, centre + half_width))


@dataclass(frozen=True)
class Difference:
    value: float
    error: float
    """The standard error; infinite if there are too few images to estimate it."""

    @classmethod
    def create(cls, value: float, error: float, units: int) -> "Difference":
        return cls(value, error if units >= MIN_UNITS else math.inf)

    @property
    def interval(self) -> Interval:
        return max(-1.0, self.value - Z95 * self.error), min(1.0, self.value + Z95 * self.error)

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes zero."""
        return abs(self.value) > Z95 * self.error + 1e-12


@dataclass(frozen=True)
class Estimate:
    """A metric in [0, 1], and its value in each bootstrap resample."""

    value: float
    replicates: FloatArray
    units: int
    """Independent images or groups in the smaller class that it depends on."""
    is_rate: bool = False
    span: Interval | None = None
    """A range that the interval must cover."""
    limits: Interval = (0.0, 1.0)
    """A range that the interval must not exceed."""

    @property
    def interval(self) -> Interval:
        error = _compute_standard_error(self.replicates)
        low, high = compute_rate_interval(self.value, error, self.units, self.is_rate)
        if self.span:
            low, high = min(low, self.span[0]), max(high, self.span[1])
        return max(low, self.limits[0]), min(high, self.limits[1])

    def subtract(self, other: "Estimate") -> Difference:
        error = _compute_standard_error(self.replicates - other.replicates)
        return Difference.create(self.value - other.value, error, min(self.units, other.units))

    def exceeds(self, other: "Estimate") -> bool:
        """Whether it is significantly higher, in a paired test."""
        difference = self.subtract(other)
        return difference.is_significant and difference.value > 0


def combine_estimates(estimates: Sequence[Estimate], reduction: Callable[..., Any]) -> Estimate:
    """Applies `np.mean`, `np.min`, `np.max` or `np.ptp` within each resample."""
    spans = [estimate.span for estimate in estimates if estimate.span]
    lows, highs = np.transpose([estimate.interval for estimate in estimates])
    # Skewed resamples near 0 or 1 imply a tiny sample size. Averaged bounds hold under any
    # correlation between the estimates, and a minimum or maximum lies on one side of the mean.
    limits = min(reduction(lows), lows.mean()), max(reduction(highs), highs.mean())
    return Estimate(
        float(reduction([estimate.value for estimate in estimates], axis=0)),
        reduction([estimate.replicates for estimate in estimates], axis=0),
        min(estimate.units for estimate in estimates),
        estimates[0].is_rate,
        span=tuple(reduction(spans, axis=0).tolist()) if spans else None,
        limits=(0.0, 1.0) if reduction is np.ptp else (float(limits[0]), float(limits[1])),
    )


def _compute_standard_error(replicates: FloatArray) -> float:
    # A resample can contain no image of a small subset.
    defined = replicates[np.isfinite(replicates)]
    return float(np.std(defined)) if len(defined) else 0.0
