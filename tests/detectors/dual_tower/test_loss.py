from math import log

import pytest
import torch

from aigc_bench_detectors.trainable.dual_tower.network import Outputs
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.trainer import (
    StepCounts,
    combine_loss_terms,
    compute_loss_terms,
)


def build_loss_terms():
    """One generated image: a clean view at p = 0.75, and degraded ones at 0.5 and 0.25."""
    outputs = Outputs(
        logit=torch.tensor([[log(3), 0, -log(3)]]),
        hidden=torch.tensor([[[1.0, 2], [1, 0], [4, 2]]]),
        presence_logits=torch.tensor([[[9.0] * 6, [log(3)] * 6, [0] * 6]]),
        severities=torch.full((1, 3, 6), 0.5),
    )
    targets = torch.tensor([[[0.9, 0, 0, 0, 0, 0], [0, 0.3, 0.5, 0, 0, 0]]])
    for tensor in outputs:
        tensor.requires_grad_()
    return outputs, compute_loss_terms(outputs, torch.tensor([True]), targets, StepCounts(1, 3))


def test_loss_terms_match_hand_calculation():
    expected = {
        "classification": (-log(0.75) + (-log(0.5) - log(0.25)) / 2) / 2,
        "degradation": (-log(0.75) - 5 * log(0.25) - 6 * log(0.5)) / 12 + (0.08 + 0.02 + 0) / 3,
        "kl": (0.75 * log(1.5) + 0.25 * log(0.5) + 0.75 * log(3) + 0.25 * log(1 / 3)) / 2,
        "hidden": (0 + 4 + 9 + 0) / 4,
    }
    _, terms = build_loss_terms()
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)
    total = sum(expected.values()) - 0.7 * expected["degradation"]
    assert combine_loss_terms(terms, Settings()).item() == pytest.approx(total)


def test_consistency_terms_detach_the_clean_view():
    outputs, terms = build_loss_terms()
    (terms["kl"] + terms["hidden"]).backward()
    for gradient in (outputs.logit.grad, outputs.hidden.grad):
        assert not gradient[:, 0].any() and gradient[:, 1].any() and gradient[:, 2].any()
