"""`weights download` and `weights verify`: get weights ahead of a run, and check them."""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aigc_bench.data.image_ref import ImageRef
from aigc_bench.engine.runner import predict_or_raise
from aigc_bench.io.cache_directory import create_cache_directory, hash_path
from aigc_bench.io.errors import InputError, PluginError, format_exception
from aigc_bench.io.log import logger
from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.capabilities import Described, call_optional
from aigc_bench.plugins.detector import Assessment, Detector
from aigc_bench.plugins.model_card import KnownOutput, ModelCard
from aigc_bench.plugins.pinned_files import fetch_pinned_file
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.runtime.device import choose_runtime
from aigc_bench.suite.load import load_detector_suite, load_suite
from aigc_bench.suite.shipped import SAMPLER

TOLERANCES = {"logit": 0.01, "probability": 0.002}
TRIAL_IMAGES = ("fake/sdxl/000.webp", "fake/flux1/000.webp", "real/gcompris-monuments/000.webp")


@dataclass(frozen=True)
class DetectorWeights:
    row: str
    card: ModelCard | None
    files: Mapping[str, Path]
    problem: str | None = None
    """Why the download failed."""


@dataclass(frozen=True)
class CheckedOutput:
    image: str
    kind: str
    expected: float
    actual: float

    @property
    def is_within_tolerance(self) -> bool:
        return abs(self.actual - self.expected) <= TOLERANCES[self.kind]


@dataclass(frozen=True)
class WeightsCheck:
    detector: str
    byte_count: int = 0
    file_hashes: Sequence[str] = ()
    """The SHA-256 of each file."""
    scores: Sequence[float] = ()
    outputs: Sequence[CheckedOutput] = ()
    """Empty unless its card has the authors' outputs."""
    failed_step: str | None = None
    problem: str | None = None

    @property
    def has_passed(self) -> bool:
        return not self.failed_step and all(output.is_within_tolerance for output in self.outputs)


def download_weights(
    suite: str | Path,
    *,
    detectors: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginSource] = (),
) -> list[DetectorWeights]:
    """Downloads each detector's weights, even after a failure. The suite's data is not needed."""
    loaded_suite = load_suite(
        suite, data=SAMPLER, detectors=detectors, settings=settings or {}, plugins=plugins
    )
    results = []
    for config in loaded_suite.detectors:
        try:
            files, problem = config.detector.weights(), None
        except PluginError as error:
            files, problem = {}, str(error)
        card = call_optional(config.detector, Described.model_card)
        results.append(DetectorWeights(config.name, card, files, problem))
    return results


def verify_weights(
    row: str,
    *,
    suite: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginSource] = (),
    device: str = "auto",
) -> list[CheckedOutput]:
    """Scores, in fp32, the images for which the model card has the authors' outputs."""
    detector = load_detector_suite(row, suite, settings or {}, None, plugins).detectors[-1].detector
    card = call_optional(detector, Described.model_card)
    if not card or not card.known_outputs:
        raise InputError(
            f"no outputs are known for these weights of '{row}', so there is nothing to compare "
            "with. `aigc-bench list detectors` shows which detectors have some."
        )
    return _compare_outputs(detector, card.known_outputs, device)


def verify_all_weights(
    suite: str | Path = "published-all",
    *,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginSource] = (),
    device: str = "auto",
) -> list[WeightsCheck]:
    """Downloads, loads and tries each detector that has a model card, even after a failure."""
    configs = load_suite(suite, data=SAMPLER, settings=settings or {}, plugins=plugins).detectors
    # An unavailable device is the user's error, not one failure for each detector.
    choose_runtime(device, "fp32")
    checks = []
    for config in configs:
        if card := call_optional(config.detector, Described.model_card):
            logger.info(f"Verifying {config.name}.")
            checks.append(_check_detector(config.name, config.detector, card, device))
            # Networks hold reference cycles, and thirty of them do not fit in memory.
            gc.collect()
    if not checks:
        raise InputError(
            f"no detector of the suite '{suite}' has a model card. Name another suite."
        )
    return checks


def _check_detector(name: str, detector: Detector, card: ModelCard, device: str) -> WeightsCheck:
    step = "download"
    try:
        files = list(detector.weights().values())
        step = "load and score"
        if card.known_outputs:
            outputs = _compare_outputs(detector, card.known_outputs, device)
            scores = [output.actual for output in outputs]
        else:
            predictions = _predict(detector, [SAMPLER / path for path in TRIAL_IMAGES], device)
            outputs, scores = [], [prediction.score for prediction in predictions]
    except Exception as error:
        return WeightsCheck(name, failed_step=step, problem=format_exception(error))
    hashes = [hash_path(file, create_cache_directory(None)) for file in files]
    return WeightsCheck(name, sum(file.stat().st_size for file in files), hashes, scores, outputs)


def _compare_outputs(
    detector: Detector, known_outputs: Sequence[KnownOutput], device: str
) -> list[CheckedOutput]:
    files = list(map(_fetch_image, known_outputs))
    checked = []
    for known, file, prediction in zip(
        known_outputs, files, _predict(detector, files, device), strict=True
    ):
        actual = prediction.score if known.kind == "logit" else prediction.probability
        name = known.image if isinstance(known.image, str) else file.name
        checked.append(
            CheckedOutput(name, known.kind, known.value, math.nan if actual is None else actual)
        )
    return checked


def _predict(detector: Detector, files: Sequence[Path], device: str) -> list[Assessment]:
    import torch

    detector = detector.model_copy()
    detector.setup(choose_runtime(device, "fp32"))
    try:
        with torch.no_grad():
            batch = Batch.of(ImageRef(str(file)).decode() for file in files)
            return predict_or_raise(detector, batch, [file.name for file in files])
    finally:
        detector.close()


def _fetch_image(known: KnownOutput) -> Path:
    return SAMPLER / known.image if isinstance(known.image, str) else fetch_pinned_file(known.image)
