"""Logs a provisional ranking during a long pass, and when it is interrupted."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from aigc_bench.data.columns import is_equal
from aigc_bench.data.names import FAKE
from aigc_bench.engine.task import ProgressCallback, Task
from aigc_bench.io.log import logger
from aigc_bench.stats.roc import Roc

MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 60, 900
MIN_IMAGES_PER_CLASS = 10
PartialScores = Mapping[str, NDArray[np.float64]]
"""By detector, of shape (conditions, images), with NaN for a sample that has no score yet."""


@contextmanager
def track_provisional_ranking(
    advance: ProgressCallback, task: Task, read_scores: Callable[[], PartialScores]
) -> Iterator[ProgressCallback]:
    """The interval doubles each time, since every ranking reads the score store."""
    start_time = time.monotonic()
    due_time = start_time + MIN_INTERVAL_SECONDS

    def advance_and_log(count: int) -> None:
        nonlocal due_time
        advance(count)
        if (current_time := time.monotonic()) >= due_time:
            due_time = current_time + min(current_time - start_time, MAX_INTERVAL_SECONDS)
            log_ranking(task, read_scores())

    try:
        yield advance_and_log
    except KeyboardInterrupt:
        logger.warning("interrupted. The scores so far are cached, and the same command resumes.")
        log_ranking(task, read_scores())
        raise


def log_ranking(task: Task, scores: PartialScores) -> None:
    """The scoring order mixes the classes, so the images scored so far are an unbiased sample."""
    is_scored, is_fake = (
        is_equal(task.images, "split", "test"),
        is_equal(task.images, "label", FAKE),
    )
    tested = np.flatnonzero(next(iter(task.masks.values()))[:, is_scored].any(axis=1)).tolist()
    conditions = [index for index in tested if task.conditions[index].steps] or tested
    for values in scores.values():
        is_scored = is_scored & np.isfinite(values[conditions]).all(axis=0)
    labels = is_fake[is_scored]
    if conditions and scores and min(labels.sum(), (~labels).sum()) >= MIN_IMAGES_PER_CLASS:
        aucs = {
            name: np.mean(
                [Roc.from_scores(v[is_scored], labels).compute_auc() for v in values[conditions]]
            )
            for name, values in scores.items()
        }
        ranking = (f"{name} {aucs[name]:.2f}" for name in sorted(aucs, key=lambda n: -aucs[n]))
        logger.info(f"Provisional mean AUC, on {len(labels):,} images so far: {', '.join(ranking)}")
