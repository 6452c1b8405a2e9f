"""The dual-tower plugin. Modules that need torch are imported on first use."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from aigc_bench import (
    About,
    Assessment,
    Batch,
    Described,
    Detector,
    Explainable,
    Explanation,
    InputRule,
    Portable,
    Trainable,
    TrainingData,
)
from aigc_bench.sdk import DrawingError, Preprocessor, Runtime, compute_centre_box, logger
from aigc_bench_detectors.backbones import backbone_files
from aigc_bench_detectors.models.hub import copy_file, copy_model
from aigc_bench_detectors.models.inputs import SIZE, ResizeToSquare
from aigc_bench_detectors.published.detectors import Aquaforge8
from aigc_bench_detectors.trainable.dual_tower.calibration import Calibration
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.views import (
    FAMILIES,
    PixelQuality,
    is_in_training_range,
)

if TYPE_CHECKING:
    import torch

WEIGHTS_FILE, CALIBRATION_FILE = "model.safetensors", "calibration.json"


class DualTower(Settings, Detector, Trainable, Portable, Explainable, Described):
    """A trained classifier with calibrated probabilities and clear, flag or review verdicts."""

    about: ClassVar[About] = About(
        "bersamin12/robust-aigc-detection", "trained from DINOv2 ViT-L/14", "Apache-2.0"
    )
    reads_images: ClassVar[bool] = False
    needs_val: ClassVar[bool] = True
    training_degradations: ClassVar[tuple[str, ...]] = ("window", *FAMILIES)

    def weights(self) -> Mapping[str, Path]:
        if self.start_from:
            return self.fetch_start_weights()
        return {key: file for name in self.towers for key, file in backbone_files(name).items()}

    def bundle(self, directory: Path) -> Mapping[str, Any]:
        if self.start_from:
            (file,) = self.fetch_start_weights().values()
            return {"start_from": copy_file(file, directory, "start")}
        copies = {
            name: copy_model(backbone_files(name), directory, f"backbone-{index}")
            for index, name in enumerate(dict.fromkeys(self.towers))
        }
        return {"towers": [copies[name] for name in self.towers]}

    @classmethod
    def upgraded_settings(cls, stored: Mapping[str, Any]) -> Mapping[str, Any]:
        current = {key: value for key, value in stored.items() if key != "feature_noise"}
        return {"taps": "last", "resize": True} | current

    def seen_lineages(self) -> Sequence[str]:
        return Aquaforge8().seen_lineages() if self.start_from else ()

    def window_size(self) -> int | None:
        return self.window

    def is_unseen_severity(self, use: str, settings: Mapping[str, Any]) -> bool:
        return not is_in_training_range(use, settings)

    def can_be_forked(self) -> bool:
        return True

    def setup(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def input_rule(self) -> InputRule:
        if self.window is None:
            return ResizeToSquare().describe()
        rule = f"resized to {SIZE} px" if self.resize else "with no resize"
        return InputRule(
            description=f"the centre {self.window} px, {rule}",
            smallest_side=self.window,
            small_images_are="enlarged" if self.resize else "padded with their mirror image",
        )

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [self.tower_input, PixelQuality(self.window)]

    def fit(self, data: TrainingData) -> None:
        from aigc_bench_detectors.trainable.dual_tower.fit import fit_dual_tower

        # Only the main process gets a result, and only it is asked to save.
        if fitted := fit_dual_tower(self, data, self._runtime):
            self._result, self._calibration, self._threshold_group_count = fitted

    def flag_threshold(self) -> float:
        return self._calibration.flag_above

    def flag_threshold_reals(self, train: int, val: int) -> int:
        return self._threshold_group_count

    def save(self, directory: Path) -> None:
        from safetensors.torch import save_file

        from aigc_bench_detectors.trainable.dual_tower.loss_curve import draw_loss_curve

        save_file(self._result.weights, directory / WEIGHTS_FILE)
        (directory / CALIBRATION_FILE).write_text(self._calibration.model_dump_json(indent=1))
        if not (history := self._result.history):
            return
        (directory / "history.json").write_text(json.dumps(history))
        try:
            (directory / "loss.png").write_bytes(draw_loss_curve(history))
        except DrawingError:
            logger.info("The loss curve could not be drawn. The model is saved without loss.png.")

    def load(self, directory: Path) -> None:
        from aigc_bench_detectors.trainable.dual_tower.network import Predictor

        self._calibration = Calibration.model_validate_json(
            (directory / CALIBRATION_FILE).read_bytes()
        )
        self._predictor = Predictor(self, directory / WEIGHTS_FILE, self._runtime)

    def assess(self, batch: Batch) -> list[Assessment]:
        return self.assess_windows(batch, [1] * len(batch))

    def assess_windows(self, batch: Batch, window_counts: Sequence[int]) -> list[Assessment]:
        """Averages logits and evidence over each image's windows, as the calibration did."""
        logits, degradation = self._predictor(batch)
        quality = np.stack(batch.prepared(PixelQuality(self.window)))
        rows = np.column_stack([logits, degradation, quality])
        images = np.split(rows, np.cumsum(window_counts)[:-1])
        means = np.stack([windows.mean(axis=0) for windows in images])
        return self._calibration.assess(means[:, 0], means[:, 1:])

    def score(self, batch: Batch) -> list[float]:
        return [assessment.score for assessment in self.assess(batch)]

    def score_with_gradients(self, batch: Batch) -> "torch.Tensor":
        """The gradient is the logit's: the calibration only divides it by a positive number."""
        import torch

        logits = self._predictor.compute_outputs(batch).logit.cpu()
        with torch.no_grad():
            # The batch has cached the towers' features, so they do not run again.
            scores = torch.tensor(self.score(batch))
        return scores + (logits - logits.detach())

    def explain(self, batch: Batch) -> Explanation:
        (pixels,), (_, height, width) = batch.prepared(self.tower_input), batch.images[0].shape
        side = min(self.window or 0, width, height)
        box = compute_centre_box((width, height), (side, side)) if side else None
        if self.taps == "every":
            title, heat = "Each patch's logit", self._predictor.compute_patch_logits(pixels)
        else:
            title, heat = "Grad-CAM", self._predictor.compute_grad_cam(pixels)
        if not self.resize and (margin := round(len(heat) * (1 - side / len(pixels)) / 2)):
            # Crop the part of the map that covers the mirror padding.
            margin = min(margin, (len(heat) - 1) // 2)
            heat = heat[margin : len(heat) - margin, margin : len(heat) - margin]
        return Explanation(f"{title}: what looks generated", heat, box)
