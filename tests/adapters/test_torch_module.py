import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from aigc_bench import Batch, CannotContinue, InputError
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors import wrap
from aigc_bench_detectors.training_free.rigid import Rigid
from support import count_computed, get_scores, make_image

TRANSFORM = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
IMAGES = [make_image(number) for number in range(3)]


class Network(nn.Module):
    """As people write them: with dropout, a `view`, a `squeeze` and a kept activation."""

    def __init__(self, classes=1):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.head = nn.Linear(4 * 14 * 14, classes)

    def forward(self, images):
        self.features = self.body(images)
        return self.head(self.features.view(images.size(0), -1)).squeeze()


class WithOutputFunction(nn.Module):
    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, images):
        return self.function(self.network(images))


def compute_reference(network):
    return network.eval()(torch.stack(list(map(TRANSFORM, IMAGES)))).detach().double().numpy()


@torch.no_grad()
def compute_scores(detector, images=IMAGES, precision="fp32"):
    detector.weights()
    detector.setup(Runtime("cpu", precision))
    return detector.score(Batch.of(images))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("classes", "options", "formula"),
    [
        (1, {}, lambda x: x),
        (1, {"generated": 0}, lambda x: -x),
        (2, {}, lambda x: x[:, 1] - x[:, 0]),
        (2, {"generated": 0}, lambda x: x[:, 0] - x[:, 1]),
        (3, {"generated": [0, 2]}, lambda x: np.log(np.exp(x[:, 0]) + np.exp(x[:, 2])) - x[:, 1]),
    ],
)
def test_the_score_is_the_log_odds(classes, options, formula, count):
    logits = Network(classes)
    expected = pytest.approx(formula(compute_reference(logits))[:count], abs=1e-5)
    assert compute_scores(wrap(logits, TRANSFORM, **options), IMAGES[:count]) == expected
    probabilities = WithOutputFunction(logits, nn.Sigmoid() if classes == 1 else nn.Softmax(-1))
    detector = wrap(probabilities, TRANSFORM, output_is="probabilities", **options)
    assert compute_scores(detector, IMAGES[:count]) == expected


@pytest.mark.parametrize(
    "form",
    [
        nn.DataParallel,
        lambda network: network.double(),
        lambda network: WithOutputFunction(network, lambda logits: {"logits": logits}),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02)])
def test_forms_of_a_model(form, precision, tolerance):
    scores = compute_scores(wrap(form(Network()), TRANSFORM), precision=precision)
    assert scores == pytest.approx(compute_reference(Network()), abs=tolerance)


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        (wrap(Network(5), TRANSFORM), "set `generated`"),
        (wrap(Network(2), TRANSFORM, generated=2), "`generated` must name"),
        (wrap(WithOutputFunction(Network(), lambda x: (x, x)), TRANSFORM), "returned a tuple"),
        (wrap(WithOutputFunction(Network(), torch.mean), TRANSFORM), "one row of logits"),
        (
            wrap(
                WithOutputFunction(Network(), lambda x: x + 5), TRANSFORM, output_is="probabilities"
            ),
            "to logits",
        ),
    ],
)
def test_an_unclear_output_is_refused(detector, message):
    with pytest.raises(CannotContinue, match=message):
        compute_scores(detector)


def test_a_last_microbatch_of_one_image_keeps_its_index(monkeypatch):
    monkeypatch.setattr("aigc_bench_detectors.adapters.torch_module.CPU_PIXELS", 2 * 16 * 16)
    assert compute_scores(wrap(Network(), TRANSFORM)) == pytest.approx(
        compute_reference(Network()), abs=1e-5
    )


@pytest.mark.parametrize("images", [IMAGES[:1], IMAGES, [Image.new("RGB", (9, 9))]])
@pytest.mark.parametrize(
    ("classes", "last"), [(1, nn.Sigmoid()), (2, nn.Sigmoid()), (2, nn.Softmax(-1))]
)
def test_possible_probabilities_require_output_is(classes, last, images):
    network = WithOutputFunction(Network(classes), last)
    with pytest.raises(CannotContinue, match="`output_is`"):
        compute_scores(wrap(network, TRANSFORM), images)
    assert len(compute_scores(wrap(network, TRANSFORM, output_is="logits"), images)) == len(images)


def test_logits_are_recognised_when_a_batch_lies_between_0_and_1():
    network = WithOutputFunction(Network(), lambda x: 0.5 + x / 10)
    expected = compute_reference(network)
    assert ((expected > 0) & (expected < 1)).all()
    assert compute_scores(wrap(network, TRANSFORM)) == pytest.approx(expected, abs=1e-5)


def test_the_transform_must_give_a_tensor():
    with pytest.raises(PluginError, match="ToTensor"):
        compute_scores(wrap(Network(), transforms.Resize(16)))


def test_the_module_is_not_modified_and_its_fingerprint_follows_its_weights(run, data):
    def transform(image):
        Path(f"{os.getpid()}.pid").touch()
        return TRANSFORM(image)

    network = Network()
    network(torch.rand(2, 3, 16, 16))
    before, detectors = copy.deepcopy(network.state_dict()), {"mine": wrap(network, transform)}
    first = run(detectors=detectors, workers=1, precision="bf16")
    assert not first.failed and not first.record.row("mine").warnings
    assert {file.stem for file in Path().glob("*.pid")} - {str(os.getpid())}
    assert all(module.training for module in network.modules())
    assert all(weight.requires_grad and weight.is_contiguous() for weight in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    fingerprints = []
    for change in (0, 0, 1e-6):
        network.head.bias.data += change
        detectors["mine"].weights()
        fingerprints.append(detectors["mine"].fingerprint)
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_instances_stand_beside_names(run, data):
    wrapped = wrap(Network(), TRANSFORM)
    result = run(detectors={"again": "smooth", "mine": wrapped, "smooth": "smooth"})
    assert list(count_computed(result)) == ["smooth", "again", "mine"]
    scores = get_scores(result)
    assert all(scores["again", *key[1:]] == scores["smooth", *key[1:]] for key in scores)
    assert "| mine" in result._repr_markdown_()


def test_an_instance_of_a_registered_class_is_described_by_its_config(check, data):
    (row,) = check(detectors={"mine": Rigid(backbone="dinov2-small")}).suite["detectors"]
    assert (row["use"], row["as"], row["backbone"]) == ("rigid", "mine", "dinov2-small")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detectors": {"mine": Network()}}, r"wrap\(model, transform\)"),
        ({"detectors": [Rigid]}, "the class itself"),
        ({"detectors": [Rigid(), Rigid()]}, "two are called 'rigid'"),
        ({"detectors": {"smooth": Rigid()}}, "called 'smooth'"),
        ({"detectors": {"a": Rigid()}, "settings": {"a.backbone": "x"}}, "ready-made"),
    ],
)
def test_unclear_detectors_are_refused(check, data, options, message):
    with pytest.raises(InputError, match=message):
        check("detectors: [smooth]", **options)
