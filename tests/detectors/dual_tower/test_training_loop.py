"""The shared training loop, with a one-parameter task and with a small ResNet."""

from operator import itemgetter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.models.resnet import BasicBlock, ResNet

from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inputs import IMAGENET
from aigc_bench_detectors.trainable.resnet_task import ResnetTask
from aigc_bench_detectors.trainable.training_loop import run_training


def build_data(directory):
    directory.mkdir(exist_ok=True)
    examples = [SimpleNamespace(is_fake=index % 2 == 1, index=index) for index in range(4)]
    return SimpleNamespace(train=examples, val=examples, seed=0, workers=0, checkpoints=directory)


class ScriptedTask:
    """Step i sets the bias to `biases[i]`. A positive bias gives AUC 1, a negative one AUC 0."""

    def __init__(self, biases):
        self.biases, self.network = biases, torch.nn.Linear(1, 1)
        self.optimizer = torch.optim.SGD(self.network.parameters())
        self.get_weights = self.network.state_dict

    def load_batch(self, step_index):
        return self.biases[step_index]

    def train_step(self, step_index, batch):
        self.network.bias.data.fill_(batch)
        return {"total": batch}

    def predict_validation(self):
        return (self.network.bias * torch.tensor([[-1.0], [1], [-1], [1]]),)


@pytest.mark.parametrize(
    ("tie_breaker", "expected"), [(itemgetter("step"), 1), (lambda epoch: -epoch["val_bce"], 3)]
)
def test_loop_keeps_the_best_epoch(tmp_path, tie_breaker, expected):
    task = ScriptedTask([-2, 3, 1, -1])
    result = run_training(task, build_data(tmp_path), 1, 4, tie_breaker=tie_breaker)
    assert [epoch["val_auc"] for epoch in result.history["epochs"]] == [0, 1, 1, 0]
    assert result.weights["bias"].item() == result.validation_outputs[0][1].item() == expected


def test_non_finite_loss_raises(tmp_path):
    with pytest.raises(PluginError, match="nan at step 2"):
        run_training(ScriptedTask([1, np.nan]), build_data(tmp_path), 2, 2, tie_breaker=len)


def test_interrupted_resnet_training_resumes_to_the_same_weights(tmp_path):
    step_indices = []

    class InterruptedTask(ResnetTask):
        def train_step(self, step_index, batch):
            step_indices.append(step_index)
            if step_indices == [0, 1]:
                raise KeyboardInterrupt
            return super().train_step(step_index, batch)

    def load_input(example, data, rng):
        return np.random.default_rng(example.index).integers(0, 256, (32, 32, 3), np.uint8)

    def train(task_class, directory):
        torch.manual_seed(0)
        encoder, data = Encoder(ResNet(BasicBlock, [1] * 4, 1), *IMAGENET), build_data(directory)
        task = task_class(encoder, load_input, data, Runtime(), batch_size=4, learning_rate=1e-3)
        run_training(task, data, 1, 2, tie_breaker=itemgetter("step"))
        return task.get_weights()

    with pytest.raises(KeyboardInterrupt):
        train(InterruptedTask, tmp_path / "a")
    resumed = train(InterruptedTask, tmp_path / "a")
    assert step_indices == [0, 1, 1]
    torch.testing.assert_close(resumed, train(ResnetTask, tmp_path / "b"), rtol=0, atol=0)
