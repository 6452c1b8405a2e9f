"""Tests whether a fit's validation AUC is significantly above 0.5."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from aigc_bench.data.columns import is_equal
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.runs.records.detector import ValidationCheck
from aigc_bench.runs.records.model import ReferenceScores
from aigc_bench.stats.estimate import Z95
from aigc_bench.stats.roc import Roc

MIN_IMAGES_PER_CLASS, MAX_IMAGES_PER_CLASS = 32, 1024
EARLY_STOP_Z = 3.3
"""High enough that all interim tests together add only about 0.002 to the type I error."""


def check_above_chance(
    images: pa.Table, score: Callable[[pa.Table], ReferenceScores]
) -> ValidationCheck | None:
    """A sequential Mann-Whitney test on clean validation images. None if a class is missing."""
    val = images.filter(is_equal(images, "split", "val"))
    # Images are in hash order, so the first are a random sample.
    classes = [val.filter(is_equal(val, "label", c))[:MAX_IMAGES_PER_CLASS] for c in (REAL, FAKE)]
    class_scores: list[list[float]] = [[], []]
    start, stop = 0, MIN_IMAGES_PER_CLASS
    while all(map(len, classes)):
        for scores, members in zip(class_scores, classes, strict=True):
            scores += score(members[start:stop]).scores.values() if start < len(members) else ()
        n_real, n_fake = map(len, class_scores)
        if not (n_real and n_fake):
            break
        is_fake = np.arange(n_real + n_fake) >= n_real
        auc = Roc.from_scores(np.concatenate(class_scores), is_fake).compute_auc()
        z = (auc - 0.5) / math.sqrt((n_real + n_fake + 1) / (12 * n_real * n_fake))
        if z > EARLY_STOP_Z or stop >= max(map(len, classes)):
            return ValidationCheck(auc=auc, reals=n_real, fakes=n_fake, beats_guessing=z > Z95)
        start, stop = stop, 2 * stop
    return None
