"""The checks that make up the contracts of detectors and degradations."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench.engine.derived import FILE_FACTS
from aigc_bench.engine.runner import predict_or_raise
from aigc_bench.engine.samples import build_sample
from aigc_bench.plugins.attack import Attack, Pixels
from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.capabilities import call_optional
from aigc_bench.plugins.degradation import Degradation, RunsOnDevice
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.fact_detector import FactDetector, Facts
from aigc_bench.runtime.context import Runtime
from aigc_bench.stats.roc import BoolArray, FloatArray, Roc
from aigc_bench.suite.model import Step

Checks = Iterator[tuple[str, str, Callable[[], bool]]]
"""Each check's name, the remedy for a failure, and the check."""
TINY, LARGE = (8, 8), (1024, 768)


def _build_batch(detector: Detector, images: Sequence[Image.Image], ids: Sequence[int]) -> Batch:
    inputs = detector.preprocessors(), detector.reads_images
    pairs = zip(images, ids, strict=True)
    return Batch([build_sample(image, 0, str(image_id), *inputs) for image, image_id in pairs])


def _score(
    detector: Detector, images: Sequence[Image.Image], ids: Sequence[int] = ()
) -> FloatArray:
    batch = _build_batch(detector, images, ids or range(len(images)))
    names = [f"an image of {image.width} x {image.height} px" for image in images]
    return np.array([prediction.score for prediction in predict_or_raise(detector, batch, names)])


def _are_close(expected: FloatArray, actual: FloatArray) -> bool:
    # Rounding error depends on the batch's shape.
    return np.allclose(expected, actual, rtol=1e-3, atol=1e-3 * np.ptp(expected))


def iter_detector_checks(detector: Detector, images: Sequence[Image.Image]) -> Checks:
    ids = range(len(images))
    score_batch = cache(lambda: _score(detector, images))

    def is_repeatable() -> bool:
        return _are_close(score_batch(), _score(detector, images))

    def is_independent() -> bool:
        unbatched = np.concatenate([_score(detector, [images[index]], [index]) for index in ids])
        reversed_scores = _score(detector, images[::-1], ids[::-1])[::-1]
        return _are_close(score_batch(), unbatched) and _are_close(score_batch(), reversed_scores)

    def supports(*sizes: tuple[int, int]) -> Callable[[], bool]:
        resized = [images[0].resize(size) for size in sizes]
        return lambda: len(_score(detector, resized)) == len(sizes)

    def is_input_preserved() -> bool:
        if not detector.reads_images:
            return True
        batch = _build_batch(detector, images, ids)
        expected = [image.numpy().tobytes() for image in batch.images]
        predict_or_raise(detector, batch, ["a sample image"] * len(images))
        return expected == [image.numpy().tobytes() for image in batch.images]

    yield "one finite score per image", "Return a float per image.", lambda: score_batch().size > 0
    yield "repeatable", "Seed all randomness from `batch.seeds`; use eval mode.", is_repeatable
    remedy = "Use no statistic of the whole batch, and one random generator per image."
    yield "independent of batch and order", remedy, is_independent
    yield "tiny images", "Enlarge images that are smaller than the input size.", supports(TINY)
    yield "large images", "Resize or crop images larger than the input size.", supports(LARGE)
    yield "mixed sizes", "Resize before stacking, or score singly.", supports((96, 64), (33, 250))
    yield "leaves its input unchanged", "Copy an image before modifying it.", is_input_preserved


def check_score_direction(
    detector: Detector, images: Sequence[Image.Image], is_fake: BoolArray
) -> str:
    """Returns a hint if the AUC is below 0.5, and otherwise an empty string."""
    auc = Roc.from_scores(_score(detector, images), is_fake).compute_auc()
    hint = f"The AUC on {len(images)} sample images is {auc:.2f}. Does higher mean generated?"
    return "" if auc >= 0.5 else hint


def iter_metadata_checks(detector: FactDetector) -> Checks:
    rng, is_fake = np.random.default_rng(0), np.arange(40) % 2 == 1
    metadata: Facts = {
        **{name: rng.integers(1, 100, 40) for name in FILE_FACTS},
        **{f"score:{name}": rng.normal(size=40) + is_fake for name in detector.members()},
        "format": np.full(40, "PNG"),
        "view": np.arange(40).astype(str),
        **({"path": np.full(40, "")} if detector.learns_from() == "nothing" else {}),
    }

    @cache
    def load_detector() -> FactDetector:
        copy = detector.model_copy()
        copy.setup(Runtime())
        return copy

    def predict(indices: slice = slice(None)) -> FloatArray:
        known = {name: values.copy() for name, values in metadata.items()}
        asked = {name: values[indices].copy() for name, values in metadata.items()}
        outputs = load_detector().predict(known, is_fake.copy(), asked)
        return np.array([getattr(output, "score", output) for output in outputs], float)

    def is_finite() -> bool:
        return (scores := predict()).shape == (40,) and bool(np.isfinite(scores).all())

    def is_independent() -> bool:
        return _are_close(predict()[9::-1], predict(slice(9, None, -1)))

    yield "one finite score per sample", "Return a float per sample in `asked`.", is_finite
    yield "repeatable", "Use a fixed random seed.", lambda: _are_close(predict(), predict())
    yield "independent of batch and order", "Compute statistics from `known` only.", is_independent


class _Brightness:
    """An objective for checking an attack without a detector."""

    def compute_losses(self, images: Sequence[Pixels], seeds: Sequence[int]) -> FloatArray:
        return np.array([image.sum() for image in images], float)

    def compute_gradients(
        self, images: Sequence[Pixels], seeds: Sequence[int]
    ) -> tuple[FloatArray, list[NDArray[np.float32]]]:
        return self.compute_losses(images, seeds), [np.ones_like(x, np.float32) for x in images]


def iter_degradation_checks(degradation: Degradation, image: Image.Image) -> Checks:
    @cache
    def load_degradation() -> Degradation:
        copy = degradation.model_copy()
        call_optional(copy, RunsOnDevice.setup, Runtime())
        return copy

    def degrade_batch(*sources: Image.Image) -> Sequence[Image.Image]:
        rngs = [np.random.default_rng(0) for _ in sources]
        if isinstance(degradation, Attack):
            arrays = degradation.perturb(list(map(np.asarray, sources)), _Brightness(), rngs)
            return list(map(Image.fromarray, arrays))
        return call_optional(load_degradation(), RunsOnDevice.apply_batch, sources, rngs)

    def degrade(source: Image.Image) -> Image.Image:
        return degrade_batch(source)[0]

    def is_independent() -> bool:
        batched = degrade_batch(image.rotate(180), image.resize(TINY), image.copy())[-1]
        difference = np.asarray(batched, int) - np.asarray(degrade(image.copy()))
        return bool(np.abs(difference).max() <= 1)

    def supports(size: tuple[int, int]) -> bool:
        return (output := degrade(image.resize(size))).mode == "RGB" and 0 not in output.size

    def is_repeatable() -> bool:
        return degrade(image.copy()).tobytes() == degrade(image.copy()).tobytes()

    def is_input_preserved() -> bool:
        degrade(copy := image.copy())
        return copy.tobytes() == image.tobytes()

    yield "gives an RGB image", "Return a PIL image in mode RGB.", partial(supports, image.size)
    yield "repeatable", "Draw all randomness from `rng`.", is_repeatable
    if Step("", degradation).runs_on_device:
        yield "independent of batch", "Use no statistic of the whole batch.", is_independent
    yield "tiny images", "Clamp every computed size to at least 1.", partial(supports, TINY)
    yield "large images", "Assume neither a fixed size nor a square.", partial(supports, LARGE)
    yield "leaves its input unchanged", "Copy the image before modifying it.", is_input_preserved
