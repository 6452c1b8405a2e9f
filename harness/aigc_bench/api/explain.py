"""`explain`: a heat map of what each image's score depends on, or a map of its tiles."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from aigc_bench.api.detect import collect_image_paths
from aigc_bench.api.predictor import Detection, Predictor
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_ref import decode_file
from aigc_bench.engine.results import DetectorFailedError, DetectorResult
from aigc_bench.engine.run import Engine, start_engine
from aigc_bench.engine.runner import predict_or_raise
from aigc_bench.engine.samples import build_sample
from aigc_bench.engine.windows import apply_condition, build_windowed_sample, prepare_windows
from aigc_bench.io.errors import InputError, PluginError, format_exception
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.log import logger
from aigc_bench.io.progress import track_progress
from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.capabilities import Explainable, Explanation, call_optional, has_method
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.report.heat_map import draw_heat_map, draw_tile_map
from aigc_bench.runtime.device import disable_tf32
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.load import load_detector_suite, load_model_suite
from aigc_bench.suite.model import DetectorConfig


@dataclass(frozen=True)
class Explained:
    """A file that cannot be read or scored has only its `error`."""

    path: str
    picture: str | None = None
    score: float | None = None
    verdict: str | None = None
    """Set only for a saved model, which has a threshold."""
    figures: Mapping[str, float] = field(default_factory=dict)
    error: str | None = None


class _Drawing(NamedTuple):
    picture: Image.Image
    score: float | None
    metrics: Mapping[str, float]


_Draw = Callable[[Image.Image, str, Detection, list[str]], _Drawing]
"""Takes an image, its SHA-256, its detection and the caption's first lines."""


def explain(
    paths: str | Path | Sequence[str | Path],
    *,
    out: str | Path,
    detector: str | None = None,
    suite: str | Path | None = None,
    model: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    plugins: Sequence[PluginSource] = (),
    cache: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    tiles: bool = False,
) -> list[Explained]:
    """Explains with a saved model, a suite's detector or a registered one. Default: RIGID.

    With `tiles`, it draws the score of each tile, for a model from `calibrate --tiles`.
    """
    if model is None and tiles:
        raise InputError("--tiles needs --model. Create one with `aigc-bench calibrate --tiles`.")
    if model is None:
        loaded = load_detector_suite(detector or "rigid", suite, settings or {}, seed, plugins)
    elif detector or suite or seed is not None:
        raise InputError("--model cannot be combined with --detector, --suite or --seed.")
    else:
        loaded = load_model_suite(model, settings or {}, plugins)
    config, results = loaded.detectors[-1], []
    if not tiles:
        _require_explainable(config)
    files = collect_image_paths(paths)
    resources = Resources(cache=cache, device=device, precision=precision)
    Path(out).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # A saved model's verdicts come from the code of `detect`, so that the two always agree.
        predictor = config.model and stack.enter_context(Predictor(loaded, resources, tiles))
        draw: _Draw = _draw_tiles
        if not tiles:
            draw = _load_explainer(stack.enter_context(start_engine(loaded, resources)))
        advance = stack.enter_context(track_progress("Explaining", len(files), "images"))
        for file in files:
            detection = predictor.predict(file)[0] if predictor else Detection(str(file))
            results.append(_explain_file(file, detection, draw, config.name, Path(out)))
            advance(1)
    return results


def _require_explainable(config: DetectorConfig) -> None:
    if config.skipped:
        raise InputError(f"{config.name} cannot run: {config.skipped}")
    if not has_method(config.detector, Explainable.explain):
        raise InputError(
            f"{config.name} has no `explain` method. Use rigid, aeroblade, hfi or dual-tower."
        )
    if config.needs_fit:
        raise InputError(f"{config.name} must be trained first. Run `train`, then pass --model.")


def _explain_file(
    file: Path, detection: Detection, draw: _Draw, detector_name: str, out: Path
) -> Explained:
    if detection.error:
        return Explained(str(file), error=detection.error)
    lines = [f"{file.name}, by {detector_name}"]
    if detection.verdict:
        lines[0] += f"; verdict: {detection.verdict}"
    if detection.reason:
        logger.info(f"{file} is not clear: {detection.reason}.")
    try:
        original, sha256 = decode_file(file)
        drawing = draw(original, sha256, detection, lines)
    except UnreadableImageError as error:
        return Explained(str(file), error=str(error))
    except Exception as error:
        cause = format_exception(error).rstrip(".")
        return Explained(str(file), error=f"{detector_name} failed on it: {cause}")
    # The hash suffix separates files with equal names, and avoids overwriting the user's files.
    picture = out / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', file.stem)[:100]}-{sha256[:8]}.png"
    with write_file_atomically(picture) as temporary_path:
        drawing.picture.save(temporary_path, "PNG")
    return Explained(str(file), str(picture), drawing.score, detection.verdict, drawing.metrics)


def _draw_tiles(
    original: Image.Image, sha256: str, detection: Detection, lines: list[str]
) -> _Drawing:
    assert detection.threshold is not None
    if detection.box:
        highest = f"{detection.score:.4g}, in {detection.box}"
        lines = [*lines, f"highest of {len(detection.tiles):,} tiles: {highest}"]
    picture = draw_tile_map(original, detection.tiles, detection.threshold, lines)
    return _Drawing(picture, detection.score, {})


def _load_explainer(engine: Engine) -> _Draw:
    config, seed = engine.suite.detectors[-1], engine.suite.options.seed
    try:
        if isinstance(resolved := engine.resolve_detector(config), DetectorResult):
            raise DetectorFailedError(resolved.reason)
        detector = engine.load_detector(resolved)
    except DetectorFailedError as failure:
        raise PluginError(f"{config.name} could not be loaded: {failure}") from None

    def draw(
        original: Image.Image, sha256: str, detection: Detection, lines: list[str]
    ) -> _Drawing:
        """The score is of all the image's windows, and the heat map of the centre one."""
        windows = apply_condition(prepare_windows(original, config, seed, sha256), ())
        batch = Batch([build_windowed_sample(windows, seed, sha256, (), with_pixels=True)])
        with disable_tf32():
            (assessment,) = predict_or_raise(detector, batch, [str(detection.path)])
            centre = Batch([build_sample(windows[0], seed, sha256, (), with_pixels=True)])
            explanation = _compute_explanation(detector, centre)
        metrics = {"score": assessment.score, **explanation.figures}
        caption = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        picture = draw_heat_map(windows[0], explanation, [*lines, caption])
        return _Drawing(picture, assessment.score, explanation.figures)

    return draw


def _compute_explanation(detector: Detector, batch: Batch) -> Explanation:
    import torch

    with torch.no_grad():
        explanation = call_optional(detector, Explainable.explain, batch)
    heat = np.asarray(explanation.heat, np.float64)
    metrics = {name: float(value) for name, value in explanation.figures.items()}
    if heat.ndim != 2 or not heat.size or not np.isfinite([*heat.flat, *metrics.values()]).all():
        raise PluginError("`explain` must return a finite 2-D `heat` and finite `figures`.")
    return explanation._replace(heat=heat, figures=metrics)
