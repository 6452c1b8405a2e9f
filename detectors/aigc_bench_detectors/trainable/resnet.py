"""A ResNet with one logit, from the user's checkpoint or trained on the suite's train split."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from aigc_bench import (
    About,
    Batch,
    ExistingFile,
    InputRule,
    ModelName,
    Portable,
    Trainable,
    TrainingData,
)
from aigc_bench.sdk import Example, Preprocessor, Runtime
from aigc_bench_detectors.backbones import backbone_files
from aigc_bench_detectors.models.hub import copy_file, copy_model
from aigc_bench_detectors.models.inputs import (
    SIZE,
    KeepNativeSize,
    ResizeAndCrop,
    score_grouped_by_shape,
)
from aigc_bench_detectors.models.logits import LogitDetector
from aigc_bench_detectors.trainable import training_inputs

WEIGHTS_FILE = "model.safetensors"


class ResnetCheckpoint(LogitDetector, Trainable, Portable):
    """The network of Wang (CNNDetection), Gragnaniello or Corvi."""

    about: ClassVar[About] = About(
        "PeterWang512/CNNDetection; grip-unina/DMimageDetection",
        "your checkpoint, or trained from timm's ResNet-50",
        "published checkpoints: CC BY-NC-SA 4.0 (Wang); nonprofit use (the others)",
    )
    needs_val: ClassVar[bool] = True
    training_degradations: ClassVar[tuple[str, ...]] = training_inputs.DEGRADATIONS

    network: Literal["wang", "gragnaniello", "corvi"] = "wang"
    """Wang's takes a 224 px centre crop. The others take whole images, and a stem of stride 1."""
    checkpoint: ExistingFile | None = None
    """With torchvision's key names. Without it, the network is trained on the train split."""
    architecture: Literal["resnet50", "resnet18"] = "resnet50"
    start_from: ModelName | None = None
    """The timm weights that training starts from. Unset, the architecture's ImageNet weights."""
    epochs: int = Field(10, ge=1)
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(1e-4, gt=0)

    def needs_fit(self) -> bool:
        return self.checkpoint is None

    def weights(self) -> Mapping[str, Path]:
        return self._fetch_initial_weights() if self.needs_fit() else {}

    def _fetch_initial_weights(self) -> dict[str, Path]:
        preset = "resnet50" if self.architecture == "resnet50" else "timm/resnet18.a1_in1k"
        return backbone_files(self.start_from or preset)

    def bundle(self, directory: Path) -> dict[str, Any]:
        if self.checkpoint:
            return {"checkpoint": copy_file(self.checkpoint, directory)}
        return {"start_from": copy_model(self._fetch_initial_weights(), directory, "backbone")}

    def can_be_forked(self) -> bool:
        return self.network == "wang"

    def setup(self, runtime: Runtime) -> None:
        self._runtime = runtime
        if self.checkpoint:
            self._load_checkpoint(self.checkpoint)

    def _get_preprocessor(self) -> ResizeAndCrop | KeepNativeSize:
        return ResizeAndCrop(SIZE) if self.network == "wang" else KeepNativeSize()

    def input_rule(self) -> InputRule:
        return self._get_preprocessor().describe()

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [self._get_preprocessor()]

    def fit(self, data: TrainingData) -> None:
        from aigc_bench_detectors.models.checkpoints import load_strictly, read_checkpoint
        from aigc_bench_detectors.models.resnets import build_network
        from aigc_bench_detectors.trainable.resnet_task import ResnetTask
        from aigc_bench_detectors.trainable.training_loop import run_training

        encoder = build_network(self.architecture, self.network == "wang")
        *_, file = self._fetch_initial_weights().values()
        head = encoder.network.fc.state_dict(prefix="fc.")
        head = {key: value.zero_() for key, value in head.items()}
        load_strictly(encoder.network, read_checkpoint(file) | head, file)
        task = ResnetTask(
            encoder, self.load_input, data, self._runtime, self.batch_size, self.learning_rate
        )
        epoch_steps = math.ceil(len(data.train) / self.batch_size)
        if result := run_training(
            task, data, epoch_steps, epoch_steps * self.epochs, tie_breaker=itemgetter("step")
        ):
            self._trained_weights = result.weights

    def load_input(
        self, example: Example, data: TrainingData, rng: np.random.Generator | None
    ) -> NDArray[np.uint8]:
        """An augmented square for training or, if `rng` is None, a centre crop for validation."""
        image, side = example.image(), SIZE if self.network == "wang" else 96
        if rng is not None:
            image = training_inputs.blur_and_compress(image, data, rng)
            image = training_inputs.crop_and_flip(image, side, rng)
        return ResizeAndCrop(side, kernel=Image.Resampling.BILINEAR)(image)

    def save(self, directory: Path) -> None:
        from safetensors.torch import save_file

        save_file(self._trained_weights, directory / WEIGHTS_FILE)

    def load(self, directory: Path) -> None:
        self._load_checkpoint(directory / WEIGHTS_FILE)

    def _load_checkpoint(self, checkpoint: Path) -> None:
        from aigc_bench_detectors.models.checkpoints import load_strictly, read_checkpoint
        from aigc_bench_detectors.models.inference import prepare_for_inference
        from aigc_bench_detectors.models.resnets import build_network

        self._encoder = build_network(self.architecture, self.network == "wang")
        load_strictly(self._encoder.network, read_checkpoint(checkpoint), checkpoint)
        prepare_for_inference(self._encoder, self._runtime)

    def score(self, batch: Batch) -> list[float]:
        return self._compute_logits(batch.prepared(*self.preprocessors()))

    def _compute_logits(self, arrays: Sequence[NDArray[np.uint8]]) -> list[float]:
        from aigc_bench_detectors.models.resnets import compute_logits

        return score_grouped_by_shape(
            lambda pixels: compute_logits(self._encoder, pixels, self._runtime), arrays
        )
