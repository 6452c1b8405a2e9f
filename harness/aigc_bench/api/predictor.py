"""`load_model` and `Predictor`: verdicts on new images from a model that stays in memory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from aigc_bench.api.loaded_model import LoadedModel, load_serving_suite
from aigc_bench.api.review_reasons import (
    FLAT_WINDOW_REASON,
    are_windows_flat,
    get_image_review_reason,
)
from aigc_bench.api.tile_scoring import build_tile_samples
from aigc_bench.api.tiles import compute_examined_fraction, list_examined_boxes
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_input import DecodedImage, ImageInput, decode_input
from aigc_bench.data.provenance import Provenance
from aigc_bench.engine.decisions import apply_threshold, get_decision_rule
from aigc_bench.engine.runner import PredictionOrError
from aigc_bench.io.errors import InputError, format_exception
from aigc_bench.plugins.batch import Sample
from aigc_bench.plugins.cropping import Box
from aigc_bench.plugins.detector import Assessment
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.runs.records.tiles import TileCalibration
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.model import Suite

MAX_PENDING_BYTES = 2**27


class ScoredTile(NamedTuple):
    box: Box
    score: float


@dataclass(frozen=True)
class Detection:
    """What the detector cannot give is None. An unreadable image has only its `error`."""

    path: str | None
    """None unless the image was given as a path."""
    score: float | None = None
    threshold: float | None = None
    probability: float | None = None
    eqi: float | None = None
    verdict: str | None = None
    error: str | None = None
    reason: str | None = None
    """Why the image is not clear, whatever its score."""
    calibrated: bool | None = None
    """False if `threshold` is the authors', which was set for no FPR."""
    provenance: Provenance | None = None
    examined_fraction: float | None = None
    """The fraction of the image's area that the detector saw."""
    box: Box | None = None
    """With `tiles`, the left, top, right and bottom of the tile with the highest score."""
    tiles: tuple[ScoredTile, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class _Request:
    """An image that awaits the detector, and what is known of it so far."""

    detection: Detection
    samples: Mapping[Box, Sample] = field(default_factory=dict)
    """By the region that each was built from: a tile, or the whole image."""

    def count_bytes(self) -> int:
        return sum(sample.count_bytes() for sample in self.samples.values())


class Predictor:
    """A loaded model, from `load_model`. Threads may share it. It prints and writes nothing."""

    def __init__(self, suite: Suite, resources: Resources, tiles: bool = False) -> None:
        self._tile_calibration = _get_tile_calibration(suite) if tiles else None
        self._model = LoadedModel(suite, resources)
        self.hardware = self._model.hardware

    @property
    def warnings(self) -> list[str]:
        """Reasons not to rely on its verdicts, which `detect` prints."""
        name, saved = self._model.config.name, self._model.config.model
        if saved is None:
            return [
                f"{name} is not calibrated: its threshold is the authors', and its FPR on your "
                f"images is unknown. Run `aigc-bench calibrate {name} --data PHOTOS --out DIR`."
            ]
        return [f"{saved.folder}: {note}"] if (note := saved.record.guessing_note) else []

    def predict(self, images: ImageInput | Iterable[ImageInput]) -> list[Detection]:
        """Returns one `Detection` for each image, in order. A bad input gets only an `error`.

        An image is a path, a file's bytes, a PIL image, or a uint8 RGB array with channels last.
        """
        detections, pending = list[Detection](), list[_Request]()
        for image in _as_iterable(images):
            pending.append(self._build_request(image))
            is_full = len(pending) >= self.hardware.batch_size
            if is_full or sum(map(_Request.count_bytes, pending)) > MAX_PENDING_BYTES:
                detections += self._score_requests(pending)
                pending = []
        return detections + self._score_requests(pending)

    def close(self) -> None:
        """Releases the detector, and any process or connection that it holds."""
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _build_request(self, value: ImageInput) -> _Request:
        path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
        try:
            return self._inspect_image(decode_input(value), path)
        except UnreadableImageError as error:
            return _Request(Detection(path, error=str(error)))
        except Exception as error:
            # Such as a failed `prepare` step, too many tiles, or no memory for this image.
            return _Request(Detection(path, error=format_exception(error).rstrip(".")))

    def _inspect_image(self, image: DecodedImage, path: str | None) -> _Request:
        model = self._model
        samples, is_flat = self._build_samples(image)
        boxes = [b for box in samples for b in list_examined_boxes(model.config, box, model.seed)]
        threshold = model.threshold.value
        if self._tile_calibration:
            threshold = self._tile_calibration.get_threshold(len(samples) or 1)
        detection = Detection(
            path,
            threshold=threshold,
            reason=get_image_review_reason(image.pixels)
            or (FLAT_WINDOW_REASON if is_flat else None),
            calibrated=model.config.model is not None,
            provenance=image.provenance,
            examined_fraction=compute_examined_fraction(boxes, image.pixels.size) if boxes else 0.0,
        )
        return _Request(detection, samples)

    def _build_samples(self, image: DecodedImage) -> tuple[dict[Box, Sample], bool]:
        """Also returns whether all that the detector would see is flat."""
        if self._tile_calibration:
            samples = build_tile_samples(self._model, image.pixels, image.sha256)
            return samples, not samples
        windows = self._model.prepare(image.pixels, image.sha256)
        sample = self._model.build_sample(windows, image.sha256)
        return {(0, 0, *image.pixels.size): sample}, are_windows_flat(windows, self._model.config)

    def _score_requests(self, requests: Sequence[_Request]) -> list[Detection]:
        samples = [sample for request in requests for sample in request.samples.values()]
        names = [r.detection.path or "this image" for r in requests for _ in r.samples]
        predictions = iter(self._model.assess(samples, names))
        return [
            _apply_declaration(
                self._complete_detection(r.detection, {b: next(predictions) for b in r.samples})
            )
            for r in requests
        ]

    def _complete_detection(
        self, detection: Detection, predictions: Mapping[Box, PredictionOrError]
    ) -> Detection:
        if detection.error:
            return detection
        assessments = {box: p for box, p in predictions.items() if isinstance(p, Assessment)}
        if detection.reason:
            score = max((assessment.score for assessment in assessments.values()), default=None)
            return replace(detection, score=score, verdict="review")
        for failure in (p for p in predictions.values() if isinstance(p, Exception)):
            error = f"the detector could not score it ({format_exception(failure).rstrip('.')})"
            return Detection(detection.path, error=error, provenance=detection.provenance)
        if self._tile_calibration:
            return _select_highest_tile(detection, assessments)
        (assessment,) = assessments.values()
        decided = apply_threshold(
            assessment, self._model.threshold, get_decision_rule(self._model.config)
        )
        return replace(detection, **decided._asdict())


def _get_tile_calibration(suite: Suite) -> TileCalibration:
    config = suite.detectors[-1]
    if config.model and config.model.record.tiles:
        return config.model.record.tiles
    name = config.model.folder if config.model else config.name
    raise InputError(
        f"{name} has no threshold for the highest of many tiles. Set one with "
        f"`aigc-bench calibrate {name} --tiles --data PHOTOS --out DIR`."
    )


def _select_highest_tile(detection: Detection, assessments: Mapping[Box, Assessment]) -> Detection:
    """A single tile's probability and review band do not apply to the highest of many."""
    tiles = tuple(ScoredTile(box, assessment.score) for box, assessment in assessments.items())
    box, score = max(tiles, key=lambda tile: tile.score)
    assert detection.threshold is not None
    verdict = "flag" if score > detection.threshold else "clear"
    return replace(detection, score=score, verdict=verdict, box=box, tiles=tiles)


def _apply_declaration(detection: Detection) -> Detection:
    """A declaration can be forged onto a real image, so by itself it only asks for a review."""
    declaration = detection.provenance and detection.provenance.declaration
    if detection.error or not declaration:
        return detection
    return replace(
        detection,
        verdict="flag" if detection.verdict == "flag" else "review",
        reason="; ".join(filter(None, [declaration, detection.reason])),
    )


def _as_iterable(images: Any) -> Iterable[ImageInput]:
    is_single = isinstance(images, str | bytes | bytearray | memoryview | Image.Image) or (
        isinstance(images, np.ndarray) and images.ndim < 4
    )
    return [images] if is_single or not isinstance(images, Iterable) else images


def load_model(
    directory: str | Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    tiles: bool = False,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginSource] = (),
) -> Predictor:
    """Loads and verifies a model directory, or a published detector by its name.

    `settings` are the named detector's, or the secrets that a model directory does not store.
    With `tiles`, it scores tiles that cover each image, and reports the highest.
    """
    suite = load_serving_suite(directory, settings or {}, plugins)
    resources = Resources(device=device, precision=precision, batch_size=batch_size)
    return Predictor(suite, resources, tiles)
