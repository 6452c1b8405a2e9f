"""The training task of a ResNet classifier: class-balanced batches, BCE and Adam."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray

from aigc_bench import TrainingData
from aigc_bench.sdk import Example, Runtime, create_keyed_rng
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.resnets import compute_logits
from aigc_bench_detectors.trainable.training_inputs import map_in_workers


@dataclass
class ResnetTask:
    encoder: Encoder
    load_input: Callable[[Example, TrainingData, np.random.Generator | None], NDArray[np.uint8]]
    data: TrainingData
    runtime: Runtime
    batch_size: int
    learning_rate: float

    def __post_init__(self) -> None:
        self.network = self.encoder.to(self.runtime.device).network
        self.optimizer: torch.optim.Optimizer = torch.optim.Adam(
            self.encoder.parameters(), self.learning_rate
        )
        classes = [[e for e in self.data.train if e.is_fake == label] for label in (False, True)]
        self._class_by_index = [classes[index % 2] for index in range(self.batch_size)]

    def get_weights(self) -> dict[str, torch.Tensor]:
        return self.network.state_dict()

    def load_batch(self, step_index: int) -> NDArray[np.uint8]:
        rng = create_keyed_rng(self.data.seed, "classifier step", step_index)
        examples = [members[rng.integers(len(members))] for members in self._class_by_index]
        return np.stack([self.load_input(example, self.data, rng) for example in examples])

    def train_step(self, step_index: int, batch: NDArray[np.uint8]) -> dict[str, float]:
        labels = (torch.arange(self.batch_size, device=self.runtime.device) % 2).float()
        with self.runtime.autocast():
            logits = self.encoder.train()(self.encoder.normalize(torch.from_numpy(batch)))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits.float()[:, 0], labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {"total": loss.item()}

    def predict_validation(self) -> tuple[torch.Tensor]:
        def load(examples: Sequence[Example]) -> NDArray[np.uint8]:
            return np.stack([self.load_input(example, self.data, None) for example in examples])

        batches = list(batched(self.data.val, self.batch_size))
        logits = [
            compute_logits(self.encoder.eval(), torch.from_numpy(pixels), self.runtime)
            for pixels in map_in_workers(load, batches, self.data.workers)
        ]
        return (torch.cat(logits).cpu()[:, None],)
