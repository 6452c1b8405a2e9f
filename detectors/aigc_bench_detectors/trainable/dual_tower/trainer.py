"""The dual tower's loss and training step. Process count and accumulation do not affect them."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from numpy.typing import NDArray
from torch.nn import functional

from aigc_bench import TrainingData
from aigc_bench.sdk import PluginError, upload
from aigc_bench_detectors.trainable.dual_tower.network import Network, Outputs
from aigc_bench_detectors.trainable.dual_tower.schedule import Schedule, Step
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.views import make_calibration_views, make_views
from aigc_bench_detectors.trainable.training_inputs import map_in_workers

MIN_PROBABILITY = 1e-6
WEIGHT_DECAY = 1e-4
VALIDATION_BATCH_SIZE = 8


class StepCounts(NamedTuple):
    """Denominators over a whole step, so that the losses of its microbatches sum to its loss."""

    images: int
    applied_degradations: int


def compute_loss_terms(
    outputs: Outputs, is_fake: torch.Tensor, severities: torch.Tensor, counts: StepCounts
) -> dict[str, torch.Tensor]:
    """The unweighted terms. `outputs` has shape (images, views, ...), and view 0 is clean."""

    def compute_mean(values: torch.Tensor) -> torch.Tensor:
        return values.mean() * len(values) / counts.images

    def compute_bce(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        targets = targets.to(logits.dtype).expand_as(logits)
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return compute_mean(losses)

    clean = Outputs(*(tensor[:, :1] for tensor in outputs))
    degraded = Outputs(*(tensor[:, 1:] for tensor in outputs))
    is_present = severities > 0
    severity_errors = functional.smooth_l1_loss(degraded.severities, severities, reduction="none")
    p, q = (
        logit.sigmoid().clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        for logit in (clean.logit.detach(), degraded.logit)
    )
    labels = is_fake[:, None]
    return {
        "classification": (compute_bce(clean.logit, labels) + compute_bce(degraded.logit, labels))
        / 2,
        "degradation": compute_bce(degraded.presence_logits, is_present)
        + (severity_errors * is_present).sum() / counts.applied_degradations,
        "kl": compute_mean(p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()),
        "hidden": compute_mean((degraded.hidden - clean.hidden.detach()).square()),
    }


def combine_loss_terms(terms: dict[str, torch.Tensor], settings: Settings) -> torch.Tensor:
    return (
        terms["classification"]
        + settings.degradation_weight * terms["degradation"]
        + settings.consistency_weight * (terms["kl"] + terms["hidden"])
    )


@dataclass
class DualTowerTask:
    settings: Settings
    data: TrainingData
    network: Network
    accelerator: Accelerator

    def __post_init__(self) -> None:
        self.schedule = Schedule(self.settings, self.data)
        self._device, process_count = self.network.runtime.device, self.accelerator.num_processes
        if (batch_size := self.schedule.batch_size) < process_count:
            raise PluginError(f"batch_size must be >= {process_count} processes, got {batch_size}.")
        self._local_slice = slice(self.accelerator.process_index, None, process_count)
        groups = [
            {"params": [parameter for parameter in part.parameters() if parameter.requires_grad]}
            for part in (self.network.towers, self.network.heads)
        ]
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(
            groups, weight_decay=WEIGHT_DECAY, fused=self._device.startswith(("cpu", "cuda"))
        )
        self._model = self.accelerator.prepare_model(self.network, device_placement=False)

    def get_weights(self) -> dict[str, torch.Tensor]:
        return self.network.get_trained_weights()

    def load_batch(self, step_index: int) -> tuple[Step, NDArray[np.uint8]]:
        step, settings = self.schedule.sample_step(step_index), self.settings
        images, views = (array[self._local_slice].tolist() for array in (step.images, step.views))
        pixels = [
            make_views(self.data, self.data.train[image], indices, settings.tower_input)
            for image, indices in zip(images, views, strict=True)
        ]
        return step, np.stack(pixels)

    def train_step(
        self, step_index: int, batch: tuple[Step, NDArray[np.uint8]]
    ) -> dict[str, float]:
        (step, pixels), settings, accelerator = batch, self.settings, self.accelerator
        counts = StepCounts(len(step.images), int(np.count_nonzero(step.severities)))
        arrays = pixels, step.is_fake[self._local_slice], step.severities[self._local_slice]
        tensors = (upload(array.copy(), self._device) for array in arrays)
        microbatches = list(zip(*(x.chunk(settings.accumulate) for x in tensors), strict=True))
        losses = []
        for index, (views, is_fake, severities) in enumerate(microbatches, start=1):
            with nullcontext() if index == len(microbatches) else accelerator.no_sync(self._model):
                terms = compute_loss_terms(self._model(views), is_fake, severities, counts)
                total = combine_loss_terms(terms, settings)
                # DDP averages gradients over processes, but the partial losses must be summed.
                (total * accelerator.num_processes).backward()
            losses.append(torch.stack([total, *terms.values()]).detach())
        base_rates = settings.tower_lr, settings.head_lr
        for group, base_rate in zip(self.optimizer.param_groups, base_rates, strict=True):
            group["lr"] = base_rate * self.schedule.compute_lr_factor(step_index)
        self.optimizer.step()
        self.optimizer.zero_grad()
        totals = accelerator.reduce(torch.stack(losses).sum(dim=0), "sum")
        return dict(zip(("total", *terms), totals.tolist(), strict=True))

    def predict_validation(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits and the degradation vectors of every view and window."""
        data, views, tower_input = self.data, range(self.settings.views), self.settings.tower_input

        def load(indices: Sequence[int]) -> tuple[int, NDArray[np.uint8]]:
            pixels = [
                make_calibration_views(data, data.val[i], views, tower_input) for i in indices
            ]
            return indices[0], np.stack(pixels)

        batches = list(batched(range(len(data.val)), VALIDATION_BATCH_SIZE))[self._local_slice]
        results = []
        for first_index, pixels in map_in_workers(load, batches, data.workers):
            outputs = self.network(upload(pixels, self._device))
            results.append((first_index, outputs.logit.cpu(), outputs.degradation.cpu()))
        _, logits, degradation = zip(*sorted(gather_object(results)), strict=True)
        return torch.cat(logits), torch.cat(degradation)
