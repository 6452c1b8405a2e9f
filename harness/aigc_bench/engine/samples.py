"""Builds an image's samples. Every random draw is keyed by the seed, the image and the purpose."""

import time
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from aigc_bench.cache.sample_store import StoredSteps, get_sample_path, read_sample
from aigc_bench.data.decode import override_pillow_limits
from aigc_bench.io.errors import PluginError, format_exception
from aigc_bench.io.hashing import create_keyed_rng, derive_seed
from aigc_bench.plugins.batch import Preprocessor, Sample
from aigc_bench.plugins.degradation import apply_degradation, copy_image_for
from aigc_bench.runtime.supervisor import watch_for_hang
from aigc_bench.suite.model import Step, Steps


@dataclass(frozen=True)
class PreparedImage:
    """An image after the `prepare` steps, from which its sample under any condition is built."""

    image: Image.Image
    finish: Steps
    seed: int
    sha256: str
    prepare_steps: Steps = ()

    @classmethod
    def prepare(
        cls, original: Image.Image, prepare: Steps, finish: Steps, seed: int, sha256: str
    ) -> Self:
        image = apply_steps(original, prepare, seed, sha256, "prepare")
        return cls(image, finish, seed, sha256, prepare)

    def apply_condition(self, condition: Steps) -> Image.Image:
        image, start = self.image, 0
        if condition and isinstance(stored := condition[0].degradation, StoredSteps):
            path = get_sample_path(stored.get_directory(self.prepare_steps), self.sha256)
            image, condition, start = read_sample(path), condition[1:], stored.step_count
        image = apply_steps(image, condition, self.seed, self.sha256, "condition", start)
        return apply_steps(image, self.finish, self.seed, self.sha256, "finish")


@override_pillow_limits()
def apply_steps(
    image: Image.Image, steps: Steps, seed: int, sha256: str, stage: str, start: int = 0
) -> Image.Image:
    """`start` is the position of the first step in its chain."""
    for position, step in enumerate(steps, start):
        rng = create_step_rng(seed, sha256, stage, position, step)
        try:
            with watch_for_hang(f"Degradation '{step.use}'"):
                image = apply_degradation(step.degradation, image, rng)
        except Exception as error:
            cause = format_exception(error)
            raise PluginError(f"the degradation '{step.use}' failed: {cause}") from error
        if not isinstance(image, Image.Image) or 0 in image.size:
            raise PluginError(f"the degradation '{step.use}' must return a PIL image.")
        if image.mode != "RGB":
            image = image.convert("RGB")
    return image


def create_step_rng(
    seed: int, sha256: str, stage: str, position: int, step: Step
) -> np.random.Generator:
    return create_keyed_rng(seed, sha256, stage, position, step.use)


def derive_detector_seed(seed: int, sha256: str) -> int:
    return derive_seed(seed, sha256, "detector")


@override_pillow_limits()
def build_sample(
    image: Image.Image,
    seed: int,
    sha256: str,
    preprocessors: Iterable[Preprocessor],
    with_pixels: bool,
    seconds: MutableMapping[Preprocessor, float] | None = None,
) -> Sample:
    """Adds each preprocessor's time to its entry in `seconds`."""
    pixels = np.asarray(image) if with_pixels else None
    sample = Sample(derive_detector_seed(seed, sha256), pixels, short_side=min(image.size))
    for preprocessor in preprocessors:
        start_time = time.perf_counter()
        try:
            with watch_for_hang("A detector's preprocessor"):
                sample.prepared[preprocessor] = np.asarray(
                    preprocessor(copy_image_for(preprocessor, image))
                )
        except Exception as error:
            # Raised later, so that only the detectors that use this preprocessor fail.
            cause = format_exception(error)
            sample.prepared[preprocessor] = PluginError(f"preprocessing failed: {cause}")
        if seconds is not None:
            seconds[preprocessor] += time.perf_counter() - start_time
    return sample
