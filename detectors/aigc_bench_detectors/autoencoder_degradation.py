"""The `autoencoder` degradation. It is in this package because it shares AEROBLADE's loader."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from aigc_bench import Degradation, ModelName
from aigc_bench.sdk import Goal, PluginError, RunsOnDevice, Runtime, upload
from aigc_bench_detectors.models.hub import DIFFUSERS_FILES, fetch_model_files
from aigc_bench_detectors.training_free.aeroblade import DEFAULT_AUTOENCODER, MAX_PIXELS


class AutoencoderRoundTrip(Degradation, RunsOnDevice):
    """Encodes and decodes an image with a diffusers autoencoder, as a generative enhancer does."""

    never_change_scores: ClassVar[tuple[str, ...]] = ("goal",)

    model: ModelName = DEFAULT_AUTOENCODER
    """OWNER/REPOSITORY, OWNER/REPOSITORY/SUBFOLDER, or a directory."""
    goal: Goal | None = None
    """`accuse` changes only real images, and `evade` only generated ones. Unset, both change."""

    def weights(self) -> Mapping[str, Path]:
        return fetch_model_files(self.model, DIFFUSERS_FILES)

    def setup(self, runtime: Runtime) -> None:
        from aigc_bench_detectors.models.autoencoder import load_autoencoder

        self._runtime = runtime
        self._autoencoder = load_autoencoder(*self.weights().values(), runtime=runtime)
        self._stride = self._autoencoder.measure_stride(runtime)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return self.apply_batch([image], [rng])[0]

    def apply_batch(
        self, images: Sequence[Image.Image], rngs: Sequence[np.random.Generator]
    ) -> list[Image.Image]:
        outputs: dict[int, Image.Image] = {}
        for width, height in dict.fromkeys(image.size for image in images):
            if width * height > MAX_PIXELS:
                raise PluginError(
                    f"{width} x {height} px is over its limit of 2048 x 2048. "
                    "Add a `window` or `shrink` step to `prepare`."
                )
            indices = [index for index, image in enumerate(images) if image.size == (width, height)]
            padding = (0, 0), (0, -height % self._stride), (0, -width % self._stride), (0, 0)
            pixels = np.pad([np.asarray(images[index]) for index in indices], padding, "symmetric")
            inputs = upload(pixels, self._runtime.device).permute(0, 3, 1, 2) / 127.5 - 1
            with self._runtime.autocast():
                decoded = self._autoencoder.round_trip(inputs)[:, :, :height, :width]
            if not decoded.isfinite().all():
                raise PluginError(f"{self.model} returned values that are not finite.")
            levels = ((decoded.clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1)
            outputs.update(zip(indices, map(Image.fromarray, levels.cpu().numpy()), strict=True))
        return [outputs[index] for index in range(len(images))]
