"""Heads that convert a backbone's features to a logit. They always run in fp32."""

from collections.abc import Callable

import torch
from torch import nn

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor
from aigc_bench_detectors.models.backbone import Backbone

Network = Callable[[Batch, Preprocessor], torch.Tensor]
"""Returns one logit for each image."""


class Apply(nn.Module):
    """A function with no weights, as a layer."""

    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.function(inputs)


def convert_to_log_odds(layer: nn.Linear) -> nn.Linear:
    """Turns the two logits of real and generated into the log odds of generated."""
    difference = nn.Linear(layer.in_features, 1)
    difference.load_state_dict(
        {name: value[1:] - value[:1] for name, value in layer.state_dict().items()}
    )
    return difference


def attach_head(backbone: Backbone, *layers: nn.Module) -> Network:
    head = prepare_head(nn.Sequential(*layers), backbone)
    return lambda batch, preprocessor: head(backbone.features(batch, preprocessor))[:, 0]


def prepare_head(head: nn.Module, backbone: Backbone) -> nn.Module:
    return head.eval().requires_grad_(False).to(backbone.runtime.device)
