"""A loaded detector: calls it on a batch, and rejects predictions that break the contract."""

import math
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector, attribute_errors_to
from aigc_bench.io.errors import CannotContinue, PluginError, format_exception
from aigc_bench.io.log import logger
from aigc_bench.plugins.batch import Batch, Preprocessor, Sample
from aigc_bench.plugins.capabilities import Trainable, call_optional
from aigc_bench.plugins.detector import VERDICTS, Assessment, Detector
from aigc_bench.plugins.windows import assess_images
from aigc_bench.runtime.context import Runtime
from aigc_bench.runtime.memory import is_out_of_memory
from aigc_bench.runtime.supervisor import require_working_device
from aigc_bench.runtime.transfer import DeferredRead

MAX_CONSECUTIVE_FAILURES = 32
"""Beyond this, the fault is the detector's and not the images'."""
PredictionOrError = Assessment | Exception


class DetectorRunner:
    def __init__(
        self,
        resolved: ResolvedDetector,
        runtime: Runtime,
        max_failures: float = MAX_CONSECUTIVE_FAILURES,
    ) -> None:
        self._max_failures = max_failures
        self.name, self.config = resolved.name, resolved.config
        self._max_batch_size: float = math.inf
        self._failure_count, self._last_failure = 0, ""
        self.is_asynchronous = False
        """Whether its last batch returned while the device was still computing the scores."""
        self._is_borrowed = resolved.fitted_instance is not None
        with attribute_errors_to(self.name):
            if resolved.fitted_instance is not None:
                self.detector = resolved.fitted_instance
            else:
                self.detector = resolved.config.detector.model_copy()
                self.detector.setup(runtime)
            if resolved.saved_fit:
                call_optional(self.detector, Trainable.load, resolved.saved_fit)

    def get_preprocessors(self) -> Sequence[Preprocessor]:
        with attribute_errors_to(self.name):
            return tuple(self.detector.preprocessors())

    def close(self) -> None:
        if self._is_borrowed:
            return
        try:
            with attribute_errors_to(self.name):
                # Looked up on the class, since a plugin may have a setting named `close`.
                type(self.detector).close(self.detector)
        except DetectorFailedError as failure:
            logger.warning(f"Detector '{self.name}' could not be closed: {failure}")

    def predict_batch(
        self,
        batch: Batch,
        samples: Sequence[Sample],
        paths: Sequence[str],
        read: DeferredRead | None = None,
    ) -> list[PredictionOrError]:
        """If `read` takes the scores, it returns none and sets `is_asynchronous`."""
        self.is_asynchronous = False
        if abort_error := self._get_abort_error():
            return [abort_error] * len(samples)
        size = self._max_batch_size
        if len(samples) <= size:
            try:
                predictions = _assess_batch(self.detector, batch, read)
                if predictions is None:
                    self.is_asynchronous = True
                    return []
                return self._count_failures(_validate_predictions(predictions, paths))
            except CannotContinue as error:
                return [error] * len(samples)
            except Exception as error:
                require_working_device(error)
                if len(samples) == 1:
                    # Without its traceback, which would keep the attempt's tensors alive.
                    return self._count_failures([PluginError(format_exception(error))])
                # Scoring one at a time finds the images that the batch failed on.
                size = 1
                if is_out_of_memory(error):
                    size = self._max_batch_size = -(-len(samples) // 2)
                    logger.info(f"Detector '{self.name}' ran out of memory. Batch size is {size}.")
        parts = (slice(start, start + int(size)) for start in range(0, len(samples), int(size)))
        return [
            prediction
            for part in parts
            for prediction in self.predict_batch(Batch(samples[part]), samples[part], paths[part])
        ]

    def assess_deferred_scores(
        self, scores: Sequence[float], samples: Sequence[Sample], paths: Sequence[str]
    ) -> list[PredictionOrError]:
        try:
            predictions = _validate_predictions(self.detector.assess_scores(scores), paths)
        except Exception:
            # The synchronous path finds the images that it failed on.
            return self.predict_batch(Batch(samples), samples, paths)
        return self._count_failures(predictions)

    def read_response(self, future: Future[Assessment], path: str) -> PredictionOrError:
        try:
            prediction = _validate_prediction(future.result(), path)
        except CannotContinue as error:
            return error
        except Exception as error:
            prediction = PluginError(format_exception(error))
        self._count_failures([prediction])
        return self._get_abort_error() or prediction

    def _get_abort_error(self) -> CannotContinue | None:
        if self._failure_count >= self._max_failures:
            return CannotContinue(f"{self._last_failure} ({self._failure_count} times in a row)")
        return None

    def _count_failures(self, predictions: list[PredictionOrError]) -> list[PredictionOrError]:
        has_score = any(isinstance(prediction, Assessment) for prediction in predictions)
        self._failure_count = 0 if has_score else self._failure_count + len(predictions)
        if predictions and isinstance(predictions[-1], Exception):
            self._last_failure = format_exception(predictions[-1]).rstrip(".")
        return predictions


def predict_batch(
    detector: Detector, batch: Batch, paths: Sequence[str]
) -> list[PredictionOrError]:
    return _validate_predictions(_assess_batch(detector, batch) or [], paths)


def _assess_batch(
    detector: Detector, batch: Batch, read: DeferredRead | None = None
) -> list[PredictionOrError] | None:
    """None if `read` took the scores."""
    import torch

    with torch.no_grad():
        has_own_assess = getattr(detector.assess, "__func__", None) is not Detector.assess
        if read is None or has_own_assess or sum(batch.window_counts) > len(batch):
            return list(assess_images(detector, batch))
        scores = detector.score(batch)
    return None if read.start(scores, len(batch)) else list(detector.assess_scores(scores))


def _validate_predictions(
    predictions: Sequence[PredictionOrError], paths: Sequence[str]
) -> list[PredictionOrError]:
    shapes = {np.shape(p.score) for p in predictions if not isinstance(p, Exception)}
    if len(predictions) != len(paths) or shapes - {()}:
        raise CannotContinue(
            f"it must return one number per image, but returned {len(predictions)} values of "
            f"shape {max(shapes, default=())} for {len(paths)} images"
        )
    return [
        prediction if isinstance(prediction, Exception) else _validate_prediction(prediction, path)
        for prediction, path in zip(predictions, paths, strict=True)
    ]


def predict_or_raise(detector: Detector, batch: Batch, paths: Sequence[str]) -> list[Assessment]:
    """Raises the error of the first image that has no score."""
    assessments = []
    for prediction in predict_batch(detector, batch, paths):
        if isinstance(prediction, Exception):
            raise prediction
        assessments.append(prediction)
    return assessments


def _validate_prediction(prediction: Assessment, path: str) -> PredictionOrError:
    if not math.isfinite(score := float(prediction.score)):
        return PluginError(f"it returned {score} for {path}. Scores must be finite.")
    fractions = [None if x is None else float(x) for x in (prediction.probability, prediction.eqi)]
    is_in_range = all(x is None or 0 <= x <= 1 for x in fractions)
    if not is_in_range or prediction.verdict not in (None, *VERDICTS):
        return PluginError(
            f"it returned {prediction} for {path}. `probability` and `eqi` must be in [0, 1], and "
            f"`verdict` one of: {', '.join(VERDICTS)}."
        )
    return Assessment(score, fractions[0], fractions[1], prediction.verdict)
