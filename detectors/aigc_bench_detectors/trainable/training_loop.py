"""The training loop: resumes from a checkpoint, validates each epoch and keeps the best one."""

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from aigc_bench import TrainingData, sdk
from aigc_bench_detectors.trainable.training_inputs import map_in_workers

CHECKPOINT_INTERVAL_SECONDS = 120
Tensors = dict[str, torch.Tensor]
History = dict[str, list[dict[str, float]]]
"""The content of history.json: loss terms under `steps`, validation metrics under `epochs`."""


class TrainingTask(Protocol):
    """The model-specific part of training. A batch must depend only on its step index."""

    network: Any
    optimizer: torch.optim.Optimizer

    def get_weights(self) -> Tensors:
        """The entries of the network's state dict that training changes."""

    def load_batch(self, step_index: int) -> Any:
        """Runs in a loader process."""

    def train_step(self, step_index: int, batch: Any) -> dict[str, float]:
        """Updates the weights and returns the loss terms, including `total`."""

    def predict_validation(self) -> tuple[torch.Tensor, ...]:
        """CPU tensors. The first holds the logits, with shape (validation images, views)."""


class TrainingResult(NamedTuple):
    weights: Tensors
    validation_outputs: tuple[torch.Tensor, ...]
    history: History


@torch.enable_grad()
def run_training(
    task: TrainingTask,
    data: TrainingData,
    steps_per_epoch: int,
    step_count: int,
    *,
    tie_breaker: Callable[[Mapping[str, float]], float],
    validate_first: bool = False,
) -> TrainingResult | None:
    """Returns the epoch with the highest (AUC, `tie_breaker`), or None outside the main process.

    With `validate_first`, the initial weights compete as epoch 0.
    """
    state_file, best_file = data.checkpoints / "state.pt", data.checkpoints / "best.pt"
    history: History = {"steps": [], "epochs": []}

    def find_best_epoch() -> dict[str, float]:
        return max(history["epochs"], key=lambda epoch: (epoch["val_auc"], tie_breaker(epoch)))

    @torch.no_grad()
    def validate() -> None:
        logits, *_ = outputs = task.predict_validation()
        labels = torch.tensor([[float(example.is_fake)] for example in data.val]).expand_as(logits)
        metrics = {
            "step": len(history["steps"]),
            "val_auc": float(roc_auc_score(labels.flatten(), logits.flatten())),
            "val_bce": functional.binary_cross_entropy_with_logits(logits, labels).item(),
        }
        history["epochs"].append(metrics)
        if find_best_epoch() is metrics:
            _save_checkpoint(best_file, task, outputs)

    if state_file.exists():
        weights, optimizer_state, history = torch.load(state_file, "cpu", weights_only=True)
        task.network.load_state_dict(weights, strict=False)
        task.optimizer.load_state_dict(optimizer_state)
        del weights, optimizer_state
        sdk.logger.info(f"Resuming training after step {len(history['steps']):,}.")
    elif validate_first:
        validate()
    step_indices, saved_at = range(len(history["steps"]), step_count), time.monotonic()
    with sdk.track_progress("Training", len(step_indices), "steps") as advance:
        batches = map_in_workers(task.load_batch, step_indices, data.workers)
        for step_index, batch in zip(step_indices, batches, strict=True):
            history["steps"].append(losses := task.train_step(step_index, batch))
            if not math.isfinite(losses["total"]):
                raise sdk.PluginError(
                    f"the loss is {losses['total']} at step {step_index + 1}. "
                    "Lower the learning rate."
                )
            if is_epoch_end := (step_index + 1) % steps_per_epoch == 0:
                validate()
            if is_epoch_end or time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS:
                _save_checkpoint(state_file, task, task.optimizer.state_dict(), history)
                saved_at = time.monotonic()
            advance(1)
    if not sdk.is_main_process():
        return None
    step, auc = (find_best_epoch()[key] for key in ("step", "val_auc"))
    sdk.logger.info(f"Kept step {step:,} of {step_count:,}: validation AUC {auc:.3f}.")
    weights, outputs = torch.load(best_file, "cpu", weights_only=True)
    return TrainingResult(weights, outputs, history)


def _save_checkpoint(path: Path, task: TrainingTask, *state: object) -> None:
    if sdk.is_main_process():
        weights = {name: value.detach().contiguous() for name, value in task.get_weights().items()}
        with sdk.write_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save((weights, *state), file)
