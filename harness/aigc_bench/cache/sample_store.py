"""Cached outputs of the steps that run on the device: PNG files in `samples/KEY/`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.data.decode import override_pillow_limits
from aigc_bench.io.errors import PluginError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.hashing import compute_digest
from aigc_bench.plugins.degradation import Degradation
from aigc_bench.plugins.settings import Plugin
from aigc_bench.suite.model import Steps


class StoredSteps(Degradation):
    """Replaces a condition's first `step_count` steps, so that loader workers need no model."""

    key: str
    """Covers those steps, their weights and any attacked detector."""
    step_count: int

    declares_all_inputs: ClassVar[bool] = True

    def attach(self, keys: CacheKeyBuilder, parts: Sequence[Plugin]) -> None:
        """`parts` are the plugins that made the images."""
        self._keys, self._parts = keys, list(parts)

    def list_parts(self) -> list[Plugin]:
        return self._parts

    def get_directory(self, prepare: Steps) -> Path:
        name = compute_digest(self.key, self._keys.hash_steps(prepare))
        return self._keys.cache / "samples" / name

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        raise PluginError("stored steps are read by the image's SHA-256, not applied.")


def get_sample_path(directory: Path, sha256: str) -> Path:
    return directory / sha256[:2] / f"{sha256}.png"


def write_sample(path: Path, image: Image.Image, clean: Image.Image) -> None:
    """The file also records the mean squared difference from `clean`, if the sizes are equal."""
    metadata = PngInfo()
    if image.size == clean.size:
        difference = np.asarray(image, np.float32) - np.asarray(clean)
        metadata.add_text("mse", repr(float(np.square(difference).mean(dtype=np.float64))))
    with write_file_atomically(path) as temporary_path:
        Image.fromarray(np.asarray(image)).save(
            temporary_path, "PNG", compress_level=1, pnginfo=metadata
        )


def read_sample(path: Path) -> Image.Image:
    with _open_sample(path) as image:
        return Image.fromarray(np.asarray(image))


def read_mean_squared_error(path: Path) -> float:
    """NaN if the steps changed the image's size."""
    with _open_sample(path) as image:
        return float(image.info.get("mse", "nan"))


@contextmanager
def _open_sample(path: Path) -> Iterator[Image.Image]:
    try:
        with override_pillow_limits(), Image.open(path) as image:
            yield image
    except (OSError, SyntaxError):
        path.unlink(missing_ok=True)
        raise PluginError(f"{path} is missing or damaged. Run again to recompute it.") from None
