import pytest
import torch
from torch import nn

from aigc_bench import Detector
from aigc_bench.engine.cost import count_parameters
from aigc_bench.sdk import with_declared_inputs
from support import PLUGINS, make_plugin

WIDTH, TOKEN_COUNT = 8, 20 * 16
ENCODER_PARAMETERS = (3 * 4 + 1) * WIDTH + 4 * (WIDTH + 1) * WIDTH
# A multiply-add is two FLOPs: the convolution, four projections, and two attention products.
ENCODER_FLOPS = 2 * TOKEN_COUNT * WIDTH * (3 * 4 + 4 * WIDTH + 2 * TOKEN_COUNT)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.patches = nn.Conv2d(3, WIDTH, 2, stride=2)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

    def extract(self, batch):
        tokens = self.patches(torch.stack(batch.images) / 255).flatten(2).mT
        return self.attention(tokens, tokens, tokens, need_weights=False)[0].mean(dim=1)


class Probe(Detector):
    outputs: int = 1

    def setup(self, runtime):
        self.runtime, self.encoder = runtime, runtime.shared("encoder", lambda: Encoder().eval())
        self.head = runtime.shared(self.outputs, lambda: nn.Linear(WIDTH, self.outputs))

    @torch.inference_mode()
    def score(self, batch):
        return self.head(batch.features(self.encoder)).sum(dim=1)


def test_cost_equals_a_hand_calculation_for_detectors_that_share_a_backbone(data, run):
    suite = "detectors: [{use: probe, as: a}, {use: probe, as: b, outputs: 5}, smooth]"
    plugins = [PLUGINS, *make_plugin(**with_declared_inputs({"probe": Probe}))]
    first = run(suite, plugins=plugins)
    for name, outputs in (("a", 1), ("b", 5)):
        cost = first.record.row(name).cost
        assert cost.parameter_count == ENCODER_PARAMETERS + (WIDTH + 1) * outputs
        assert cost.flops == ENCODER_FLOPS + 2 * WIDTH * outputs
        assert cost.seconds > 0 and cost.image_size == (40, 32)
    assert first.record.row("smooth").cost is None
    cached = run(suite, plugins=plugins).record.row("b")
    assert cached.views_computed == 0 and cached.cost == first.record.row("b").cost


@pytest.mark.parametrize("wrap", [lambda m: m.forward, lambda m: lambda x: m(x), lambda m: [m, m]])
def test_parameters_count_once_however_they_are_referenced(wrap):
    assert count_parameters({"model": wrap(nn.Linear(3, 2))}) == 8


def test_rigid_costs_two_passes_of_its_backbone(data, run, tiny_backbone):
    suite = f"detectors: [{{use: rigid, backbone: '{tiny_backbone()}'}}]"
    cost = run(suite, limit=8).record.row("rigid").cost
    # 16 patches and the class token. The last block computes only the class token's output.
    patches, qkv = 16 * 3 * 56**2 * 16, 17 * 16 * 48
    per_query = 2 * 17 * 16 + 16 * 16 + 2 * 16 * 64
    assert cost.flops == 2 * 2 * (patches + 2 * qkv + (17 + 1) * per_query)
