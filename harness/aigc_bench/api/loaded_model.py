"""Loads a saved model or a published detector once, for scoring outside the engine's loop."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_cache import format_sample_id
from aigc_bench.data import synthetic
from aigc_bench.data.image_input import DecodedImage, decode_input
from aigc_bench.engine.resolve import require_reproduced_scores, resolve_detector
from aigc_bench.engine.results import DetectorFailedError, Threshold, attribute_errors_to
from aigc_bench.engine.runner import DetectorRunner, PredictionOrError
from aigc_bench.engine.windows import apply_condition, build_windowed_sample, prepare_windows
from aigc_bench.io.cache_directory import resolve_cache_path, use_read_only_cache
from aigc_bench.io.errors import InputError, PluginError, format_exception, format_unknown_choice
from aigc_bench.plugins.batch import Batch, Sample
from aigc_bench.plugins.capabilities import Described, call_optional
from aigc_bench.plugins.detector import Assessment
from aigc_bench.plugins.registry import PluginSource, load_registry
from aigc_bench.runs.records.model import ReferenceScores
from aigc_bench.runtime.context import Runtime
from aigc_bench.runtime.device import disable_tf32
from aigc_bench.runtime.hardware import Hardware, Resources
from aigc_bench.runtime.workers import count_usable_cores
from aigc_bench.suite.load import load_detector_suite, load_model_suite
from aigc_bench.suite.model import Steps, Suite
from aigc_bench.suite.saved_model import RECORD_FILE, SavedModel

PUBLISHED_THRESHOLD = Threshold(0.0, math.nan, 0, "detector")
"""The authors flag an image above probability 0.5, which is a logit of 0, with no target FPR."""


def load_serving_suite(
    model: str | Path, settings: Mapping[str, Any], plugins: Sequence[PluginSource]
) -> Suite:
    """A suite of one detector, from a model directory or a registered detector's name."""
    if isinstance(model, str) and model in (names := load_registry(plugins).detectors):
        if Path(model, RECORD_FILE).exists():
            raise InputError(
                f"'{model}' is both a model directory and a detector's name. Write ./{model} for "
                "the directory, or rename the directory to use the detector."
            )
        return load_named_suite(model, settings, plugins)
    if isinstance(model, str) and os.sep not in model and not os.path.exists(model):
        message = format_unknown_choice("detector", model, names)
        raise InputError(f"there is no model directory '{model}', and it is an {message}")
    return load_model_suite(model, settings, plugins)


def load_named_suite(
    name: str, settings: Mapping[str, Any], plugins: Sequence[PluginSource]
) -> Suite:
    """The keys of `settings` need not start with the detector's name."""
    qualified = {f"{name}.{key.rpartition('.')[2]}": value for key, value in settings.items()}
    return load_detector_suite(name, None, qualified, None, plugins)


class LoadedModel:
    """A verified detector in memory. Threads may share it, and its batches run one at a time."""

    def __init__(self, suite: Suite, resources: Resources, needs_threshold: bool = True) -> None:
        self.config, self.seed = suite.detectors[-1], suite.options.seed
        self.hardware = Hardware.choose(count_usable_cores(), resources)
        self._keys = CacheKeyBuilder(resolve_cache_path(resources.get("cache")), self.seed)
        self._lock = threading.Lock()
        self._runner: DetectorRunner | None = None
        try:
            with use_read_only_cache():
                self._load(needs_threshold and not self.config.model)
        except DetectorFailedError as failure:
            self.close()
            name = self.config.model.folder if self.config.model else self.config.name
            raise PluginError(f"{name} gives no verdicts: {failure}") from None

    def _load(self, must_be_published: bool) -> None:
        config, hardware = self.config, self.hardware
        hardware.set_thread_count()
        with attribute_errors_to(config.name):
            if must_be_published and not call_optional(config.detector, Described.model_card):
                raise _build_threshold_error(config.name)
            self._resolved = resolve_detector(config, self._keys, hardware.precision)
        # No number of bad inputs in a row may disable a detector that serves other callers.
        runtime = Runtime(hardware.device, hardware.precision)
        self._runner = DetectorRunner(self._resolved, runtime, max_failures=math.inf)
        self._preprocessors = self._runner.get_preprocessors()
        self.threshold = self._resolved.threshold or PUBLISHED_THRESHOLD
        if config.model:
            self._require_unchanged_model(config.model)
        if must_be_published:
            self._require_logit_scores()

    def _require_unchanged_model(self, model: SavedModel) -> None:
        if (expected := model.record.synthetic_scores) is None:
            return
        clean_key, scores = self._keys.hash_steps(()), {}
        for image in map(_decode_synthetic_image, range(synthetic.COUNT)):
            # Training stores no score for an image that the detector could not score.
            if (sample_id := format_sample_id(clean_key, image.sha256)) in expected.scores:
                scores[sample_id] = self._assess_synthetic_image(image).score
        machine, precision = self.hardware.numerics_fingerprint, self.hardware.precision
        actual = ReferenceScores(machine=machine, precision=precision, scores=scores)
        require_reproduced_scores(self._resolved, model, actual)

    def _require_logit_scores(self) -> None:
        from scipy.special import expit

        score, probability, *_ = self._assess_synthetic_image(_decode_synthetic_image(0))
        if probability is None or not math.isclose(probability, expit(score), abs_tol=1e-4):
            self.close()
            raise _build_threshold_error(self.config.name)

    def _assess_synthetic_image(self, image: DecodedImage) -> Assessment:
        sample = self.build_sample(self.prepare(image.pixels, image.sha256), image.sha256)
        (prediction,) = self.assess([sample], ["a synthetic image"])
        if isinstance(prediction, Exception):
            raise DetectorFailedError(format_exception(prediction))
        return prediction

    def prepare(self, image: Image.Image, sha256: str, condition: Steps = ()) -> list[Image.Image]:
        """The image's windows, after the steps that training applied."""
        return apply_condition(prepare_windows(image, self.config, self.seed, sha256), condition)

    def build_sample(self, windows: Sequence[Image.Image], sha256: str) -> Sample:
        with_pixels = self.config.detector.reads_images
        return build_windowed_sample(windows, self.seed, sha256, self._preprocessors, with_pixels)

    def assess(self, samples: Sequence[Sample], names: Sequence[str]) -> list[PredictionOrError]:
        predictions, batch_size = [], self.hardware.batch_size
        for start in range(0, len(samples), batch_size):
            part = slice(start, start + batch_size)
            with self._lock, disable_tf32():
                if self._runner is None:
                    raise InputError("this predictor is closed. Call `load_model` again.")
                try:
                    with attribute_errors_to(self.config.name):
                        batch = Batch(samples[part])
                        predictions += self._runner.predict_batch(batch, samples[part], names[part])
                except DetectorFailedError as failure:
                    raise PluginError(f"{self.config.name} cannot continue: {failure}") from None
        return predictions

    def close(self) -> None:
        with self._lock:
            if self._runner:
                self._runner.close()
            self._runner = None


def _decode_synthetic_image(index: int) -> DecodedImage:
    return decode_input(synthetic.encode_synthetic_image(index))


def _build_threshold_error(name: str) -> InputError:
    return InputError(
        f"{name} has no published threshold. Set one on your real images with "
        f"`aigc-bench calibrate {name} --data PHOTOS --out DIR`, or with `train`."
    )
