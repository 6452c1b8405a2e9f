"""DIRE: a ResNet on the error that a diffusion model leaves when it reconstructs an image."""

from collections.abc import Mapping
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from aigc_bench import About, Batch, ModelCard, ModelName, TrainingData
from aigc_bench.sdk import Example, Runtime, compute_digest, track_progress, write_file_atomically
from aigc_bench_detectors.models.hub import DIFFUSERS_FILES, copy_model, fetch_model_files
from aigc_bench_detectors.models.inputs import SIZE, ResizeAndCrop
from aigc_bench_detectors.trainable import training_inputs
from aigc_bench_detectors.trainable.resnet import ResnetCheckpoint

CLASSIFIER_INPUT = ResizeAndCrop(SIZE, 256)
IMAGES_PER_BATCH = 16


class Dire(ResnetCheckpoint):
    """Classifies the error of a DDIM inversion and reconstruction. The error maps stay lossless."""

    about: ClassVar[About] = About(
        "ZhendongWang6/DIRE", "your diffusers pipeline, and your checkpoint or a fit", "none stated"
    )

    network: Literal["wang"] = "wang"
    pipeline: ModelName
    """An unconditional pixel-space diffusers pipeline, with `unet/` and `scheduler/`."""
    size: int = Field(256, ge=8, le=1024)
    steps: int = Field(20, ge=1, le=1000)

    def model_card(self) -> ModelCard | None:
        if self.checkpoint is None:
            return None
        return ModelCard(
            paper="Wang et al., ICCV 2023 (ZhendongWang6/DIRE)",
            licence="none stated",
            allows_commercial_use=None,
            trained_on=self.trained_on or None,
            verified="unverified",
            preprocessing=self.input_rule().description,
            caveat="DIRE's published checkpoint learned the file format: its maps were JPEG for "
            "real images and PNG for generated ones. Here all maps are lossless, so it cannot give "
            "its published score.",
        )

    def _fetch_pipeline_files(self) -> dict[str, dict[str, Path]]:
        layouts = {"unet": DIFFUSERS_FILES, "scheduler": ["scheduler_config.json"]}
        return {
            part: fetch_model_files(f"{self.pipeline}/{part}", names)
            for part, names in layouts.items()
        }

    def weights(self) -> Mapping[str, Path]:
        parts = self._fetch_pipeline_files()
        return {**super().weights(), **parts["unet"], **parts["scheduler"]}

    def bundle(self, directory: Path) -> dict[str, Any]:
        for part, files in self._fetch_pipeline_files().items():
            copy_model(files, directory, f"pipeline/{part}")
        return super().bundle(directory) | {"pipeline": "./pipeline"}

    def can_be_forked(self) -> bool:
        return False

    def setup(self, runtime: Runtime) -> None:
        from aigc_bench_detectors.models.inversion import Inversion

        super().setup(runtime)
        unet, scheduler = (
            next(iter(files.values())) for files in self._fetch_pipeline_files().values()
        )
        self._inversion = Inversion(unet, scheduler, self.steps, runtime)

    def _get_preprocessor(self) -> ResizeAndCrop:
        return ResizeAndCrop(self.size, self.size, Image.Resampling.BICUBIC)

    def fit(self, data: TrainingData) -> None:
        (prepare,) = self.preprocessors()
        pending = [e for e in (*data.train, *data.val) if not self._get_map_path(e, data).exists()]
        with track_progress("Error maps", len(pending), "images") as advance:
            for examples in batched(pending, IMAGES_PER_BATCH):
                maps = self._inversion.compute_error_maps([prepare(e.image()) for e in examples])
                for example, pixels in zip(examples, maps, strict=True):
                    with write_file_atomically(self._get_map_path(example, data)) as temporary_path:
                        Image.fromarray(pixels).save(temporary_path, "PNG")
                advance(len(examples))
        super().fit(data)

    def _get_map_path(self, example: Example, data: TrainingData) -> Path:
        key = compute_digest(list(data.weights.values()), self.size, self.steps, example.sha256)
        return data.cache / f"{key}.png"

    def load_input(
        self, example: Example, data: TrainingData, rng: np.random.Generator | None
    ) -> NDArray[np.uint8]:
        with Image.open(self._get_map_path(example, data)) as errors:
            if rng is None:
                return CLASSIFIER_INPUT(errors)
            resized = errors.resize((256, 256), CLASSIFIER_INPUT.kernel)
        return np.asarray(training_inputs.crop_and_flip(resized, SIZE, rng))

    def score(self, batch: Batch) -> list[float]:
        maps = self._inversion.compute_error_maps(batch.prepared(*self.preprocessors()))
        return self._compute_logits([CLASSIFIER_INPUT(Image.fromarray(pixels)) for pixels in maps])
