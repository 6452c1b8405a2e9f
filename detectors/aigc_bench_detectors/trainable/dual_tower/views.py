"""The dual tower's inputs: sampled degradations, preprocessors and augmented training views."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import TrainingData
from aigc_bench.sdk import Example, create_keyed_rng, crop_centre
from aigc_bench_degradations.pixels import import_opencv
from aigc_bench_detectors.models.inputs import SIZE

JPEG_BLOCK_SIZE = 8


@dataclass(frozen=True)
class Family:
    settings: tuple[str, ...]
    low: float
    high: float
    severity: Callable[[float], float]
    withheld: tuple[float, float] | None = None
    """A closed interval that is reserved for testing."""

    def contains(self, value: float) -> bool:
        is_withheld = self.withheld is not None and self.withheld[0] <= value <= self.withheld[1]
        return self.low <= value <= self.high and not is_withheld

    def sample(self, rng: np.random.Generator) -> float:
        while True:
            if isinstance(self.low, int):
                value: float = int(rng.integers(self.low, int(self.high) + 1))
            else:
                value = float(rng.uniform(self.low, self.high))
            if self.contains(value):
                return value


FAMILIES = {
    "jpeg": Family(("quality",), 30, 98, lambda quality: (100 - quality) / 70, (65, 75)),
    "blur": Family(("sigma",), 0.2, 2.2, lambda sigma: sigma / 2, (0.85, 1.15)),
    "downscale": Family(("factor",), 0.25, 0.9, lambda factor: (1 - factor) / 0.75),
    "noise": Family(("sigma",), 0.005, 0.11, lambda sigma: sigma / 0.1),
    "jitter": Family(
        ("brightness", "contrast", "saturation"), 0.05, 0.2, lambda amount: amount / 0.2
    ),
    "crop": Family(("fraction",), 0.75, 0.98, lambda fraction: (1 - fraction) / 0.2),
}
Chain = Mapping[str, Mapping[str, float]]
"""Each family's settings, in the order in which they are applied."""


def sample_chain(seed: int, sha256: str, view: int) -> Chain:
    """View 0 is clean. Any other has one to three distinct families."""
    if view == 0:
        return {}
    rng = create_keyed_rng(seed, sha256, "training chain", view)
    names = [list(FAMILIES)[i] for i in rng.permutation(len(FAMILIES))[: rng.integers(1, 4)]]
    return {n: {key: FAMILIES[n].sample(rng) for key in FAMILIES[n].settings} for n in names}


def compute_severities(chains: Sequence[Chain]) -> NDArray[np.float32]:
    """Shape (chains, families). 0 for an absent family, and up to 1 for a present one."""
    severities = np.zeros((len(chains), len(FAMILIES)), np.float32)
    for row, chain in zip(severities, chains, strict=True):
        for name, settings in chain.items():
            row[list(FAMILIES).index(name)] = FAMILIES[name].severity(max(settings.values()))
    return severities.clip(0, 1)


def is_in_training_range(use: str, settings: Mapping[str, Any]) -> bool:
    if (family := FAMILIES.get(use)) is None:
        return False
    # A setting of 0 disables that component.
    return all(family.contains(settings[key]) for key in family.settings if settings[key])


def _crop_window(image: Image.Image, window: int | None) -> Image.Image:
    if window is None:
        return image
    side = min(window, *image.size)
    return crop_centre(image, (side, side))


@dataclass(frozen=True)
class TowerInput:
    window: int | None
    resize: bool

    @property
    def size(self) -> int:
        return self.window if self.window and not self.resize else SIZE

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        cv2, image = import_opencv(), _crop_window(image, self.window)
        if not self.resize:
            # Mirror padding preserves high-frequency artifacts, which upscaling would blur.
            before, remainder = divmod(self.size - image.width, 2)
            padding = [(before, before + remainder)] * 2 + [(0, 0)]
            return np.pad(np.asarray(image), padding, "symmetric")
        # OpenCV's cubic kernel aliases when downscaling.
        kernel = cv2.INTER_AREA if min(image.size) > SIZE else cv2.INTER_CUBIC
        return cv2.resize(np.asarray(image), (SIZE, SIZE), interpolation=kernel)


@dataclass(frozen=True)
class PixelQuality:
    """Estimates JPEG quality, sharpness and noise from pixels alone, never from metadata."""

    window: int | None

    def __call__(self, image: Image.Image) -> NDArray[np.float64]:
        cv2 = import_opencv()
        grey = np.asarray(_crop_window(image, self.window).convert("L"), np.float64)
        residual = grey - cv2.GaussianBlur(grey, (0, 0), 1)
        jpeg_quality = np.clip(100 - 20 * _measure_blockiness(grey), 1, 100)
        noise_std = 1.4826 * np.median(np.abs(residual - np.median(residual)))
        return np.array([jpeg_quality, cv2.Laplacian(grey, cv2.CV_64F).var(), noise_std])


def _measure_blockiness(grey: NDArray[np.float64]) -> float:
    """The maximum over the eight phases, since a crop is not aligned to the file's JPEG grid."""
    steps = np.abs(np.diff(grey, axis=1)).mean(axis=0)
    if len(steps) < JPEG_BLOCK_SIZE:
        return 0.0
    phase = np.arange(len(steps)) % JPEG_BLOCK_SIZE
    return max(steps[phase == p].mean() - steps[phase != p].mean() for p in range(JPEG_BLOCK_SIZE))


def make_views(
    data: TrainingData,
    example: Example,
    view_indices: Sequence[int],
    preprocessor: TowerInput | PixelQuality,
) -> NDArray[Any]:
    """Stacks views of one image. A matched pair gets the same crops and degradations."""
    arrays = []
    for view, image in zip(view_indices, example.variants(view_indices), strict=True):
        rng = create_keyed_rng(data.seed, example.photo, "training view", view)
        if preprocessor.window:
            crop = data.degradations["window"].model_validate({"size": preprocessor.window})
            image = crop.get_training_variant().apply(image, rng)
        arrays.append(preprocessor(_degrade(image, data, example, view, rng)))
    return np.stack(arrays)


def make_calibration_views(
    data: TrainingData,
    example: Example,
    view_indices: Sequence[int],
    preprocessor: TowerInput | PixelQuality,
) -> NDArray[Any]:
    """Each view at each of the windows that scoring averages, stacked view by view."""
    if data.window_count == 1:
        return make_views(data, example, view_indices, preprocessor)
    arrays = []
    for view, window in product(view_indices, example.windows()):
        rng = create_keyed_rng(data.seed, example.photo, "training view", view)
        arrays.append(preprocessor(_degrade(window.copy(), data, example, view, rng)))
    return np.stack(arrays)


def _degrade(
    image: Image.Image, data: TrainingData, example: Example, view: int, rng: np.random.Generator
) -> Image.Image:
    for use, settings in sample_chain(data.seed, example.photo, view).items():
        image = data.degradations[use].model_validate(settings).apply(image, rng)
    return image
