"""A linear classifier on a frozen backbone (UniversalFakeDetect)."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from aigc_bench import About, Batch, ExistingFile, InputRule, ModelName, Trainable, TrainingData
from aigc_bench.sdk import Example, PluginError, Runtime, create_keyed_rng, track_progress
from aigc_bench_detectors.backbones import BackboneDetector
from aigc_bench_detectors.models.hub import copy_file
from aigc_bench_detectors.models.inputs import SIZE, ResizeAndCrop
from aigc_bench_detectors.models.logits import LogitDetector
from aigc_bench_detectors.trainable import training_inputs

if TYPE_CHECKING:
    import torch

INPUT, WEIGHTS_FILE = ResizeAndCrop(SIZE), "probe.npz"
IMAGES_PER_BATCH = 16


class LinearProbe(BackboneDetector, LogitDetector, Trainable):
    """Logistic regression on the features of a native centre crop: fitted, or from a checkpoint."""

    about: ClassVar[About] = About(
        "WisconsinAIVision/UniversalFakeDetect", "CLIP ViT-L/14; fc_weights.pth if given", "MIT"
    )
    training_degradations: ClassVar[tuple[str, ...]] = training_inputs.DEGRADATIONS

    backbone: ModelName = "ViT-L-14-quickgelu/openai"
    """A preset, a timm name, an open_clip ARCHITECTURE/TAG, or a weights directory."""
    checkpoint: ExistingFile | None = None
    """A published fc_weights.pth. Without it, the probe is fitted on the train split."""
    penalty: float = Field(100, gt=0)
    """Strength of the L2 penalty on standardised features, on the summed loss."""

    def needs_fit(self) -> bool:
        return self.checkpoint is None

    def bundle(self, directory: Path) -> dict[str, Any]:
        return super().bundle(directory) | {"checkpoint": copy_file(self.checkpoint, directory)}

    def setup(self, runtime: Runtime) -> None:
        super().setup(runtime)
        self._device = runtime.device
        if self.checkpoint:
            from aigc_bench_detectors.models.checkpoints import read_checkpoint, strip_key_prefix

            state = strip_key_prefix(read_checkpoint(self.checkpoint), "weight")
            if state.keys() != {"weight", "bias"} or len(state["weight"]) != 1:
                raise PluginError(f"{self.checkpoint} must hold one linear unit's weight and bias.")
            self._weight, self._bias = state["weight"][0].double().numpy(), state["bias"].item()

    def input_rule(self) -> InputRule:
        return INPUT.describe()

    def preprocessors(self) -> Sequence[ResizeAndCrop]:
        return [INPUT]

    def fit(self, data: TrainingData) -> None:
        import torch

        from aigc_bench_detectors.trainable import logistic_regression

        def load_crops(examples: Sequence[Example]) -> NDArray[np.uint8]:
            """The centre crop and one augmented crop of each image."""
            crops = []
            for example in examples:
                rng = create_keyed_rng(data.seed, example.sha256, "probe")
                crop = training_inputs.crop_and_flip(image := example.image(), SIZE, rng)
                crops += [INPUT(image), INPUT(training_inputs.blur_and_compress(crop, data, rng))]
            return np.stack(crops)

        batches, parts = list(batched(data.train, IMAGES_PER_BATCH)), []
        with track_progress("Probe features", 2 * len(data.train), "crops") as advance:
            for pixels in training_inputs.map_in_workers(load_crops, batches, data.workers):
                parts.append(
                    self._backbone.embed(self._backbone.prepare_inputs(pixels)).cpu().numpy()
                )
                advance(len(pixels))
        features = np.concatenate(parts)
        mean, std = features.mean(axis=0), features.std(axis=0).clip(1e-6)
        is_fake = np.array([[example.is_fake] for example in data.train]).repeat(2, axis=0)
        *coefficients, intercept = logistic_regression.fit_logistic_regression(
            logistic_regression.move_features((features - mean) / std, self._device),
            torch.tensor(is_fake),
            torch.tensor(logistic_regression.compute_balanced_weights(is_fake)),
            self.penalty,
        )[0].tolist()
        self._weight = np.array(coefficients) / std
        self._bias = float(intercept - mean @ self._weight)

    def save(self, directory: Path) -> None:
        np.savez(directory / WEIGHTS_FILE, weight=self._weight, bias=self._bias)

    def load(self, directory: Path) -> None:
        with np.load(directory / WEIGHTS_FILE) as saved:
            self._weight, self._bias = saved["weight"], float(saved["bias"])

    def score(self, batch: Batch) -> list[float]:
        features = self._backbone.features(batch, INPUT).cpu().double().numpy()
        if features.shape[1] != len(self._weight):
            raise PluginError(
                f"the probe takes {len(self._weight)} features, and the backbone gives "
                f"{features.shape[1]}. Name the backbone that it was trained on."
            )
        return (features @ self._weight + self._bias).tolist()

    def score_with_gradients(self, batch: Batch) -> "torch.Tensor":
        features = self._backbone.features(batch, INPUT).cpu().double()
        return features @ features.new_tensor(self._weight) + self._bias
