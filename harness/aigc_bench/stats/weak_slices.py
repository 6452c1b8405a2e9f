"""Fisher's exact test of each slice's error rate against that of all the other images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aigc_bench.stats.paired import ALPHA
from aigc_bench.stats.roc import BoolArray, FloatArray


class SliceTests:
    """`codes` gives the slice of each independent image, and `is_error` whether it is an error."""

    def __init__(self, codes: NDArray[np.int64], is_error: BoolArray) -> None:
        self._sizes = np.bincount(codes)
        self._errors = np.bincount(codes[is_error], minlength=len(self._sizes))
        self._image_count, self._error_count = len(codes), int(is_error.sum())
        self._max_errors = np.minimum(self._sizes, self._error_count)

    def count_testable(self) -> int:
        """How many slices could be significant at all. The rest need no correction (Tarone)."""
        return int(np.count_nonzero(self._compute_pmf(self._sizes, self._max_errors) <= ALPHA))

    def find_significant(self, test_count: int) -> Iterator[tuple[int, float]]:
        """Codes with their p-values, after Bonferroni's correction for `test_count` tests."""
        is_above_mean = self._errors * self._image_count > self._error_count * self._sizes
        lower_bounds = self._compute_pmf(self._sizes, self._errors) * test_count
        for code in np.flatnonzero(is_above_mean & (lower_bounds <= ALPHA)):
            tail = np.arange(self._errors[code], self._max_errors[code] + 1)
            if (p := float(self._compute_pmf(self._sizes[code], tail).sum()) * test_count) <= ALPHA:
                yield int(code), p

    def _compute_pmf(self, size: Any, errors: NDArray[np.int64]) -> FloatArray:
        from scipy.special import betaln

        def compute_log_binomial(n: int, k: NDArray[np.int64]) -> FloatArray:
            return -np.log(n + 1) - betaln(n - k + 1, k + 1)

        ways = compute_log_binomial(self._error_count, errors)
        ways += compute_log_binomial(self._image_count - self._error_count, size - errors)
        return np.exp(ways - compute_log_binomial(self._image_count, size))
