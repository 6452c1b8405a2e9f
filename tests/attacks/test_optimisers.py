import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from aigc_bench import Batch
from aigc_bench.engine.attack_objective import AttackedDetector, DetectorObjective
from aigc_bench.sdk import Runtime
from aigc_bench.suite.model import DetectorConfig, Step
from aigc_bench_degradations.geometry import Window
from aigc_bench_degradations.pgd import Pgd
from aigc_bench_degradations.square import Square
from aigc_bench_detectors import wrap
from aigc_bench_detectors.adapters.classifier import Classifier
from aigc_bench_detectors.training_free.rigid import Rigid
from attack_plugins import Linear, build_weights
from support import make_image

IMAGES = [np.asarray(make_image(n, size, 80)) for n, size in enumerate([(18, 12), (9, 21)] * 2)]


def build_objective(detector, image_count, sign=1, **options):
    config = DetectorConfig("", "", detector, **{"prepare": ()} | options)
    target = AttackedDetector(detector, config, 0, "fp32")
    return DetectorObjective(target, sign, list(map(str, range(image_count))))


def perturb(attack, detector, images=IMAGES, seeds=range(4), **options):
    objective = build_objective(detector, len(images), **options)
    return attack.perturb(images, objective, [np.random.default_rng(n) for n in seeds])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("epsilon", "steps", "restarts"), [(0, 2, 1), (1, 1, 0), (8, 5, 2), (8, 20, 1)]
)
def test_pgd_reaches_the_closed_form_optimum(epsilon, steps, restarts, sign):
    attack = Pgd(epsilon=epsilon, steps=steps, restarts=restarts)
    for image, actual in zip(IMAGES, perturb(attack, Linear(), sign=sign), strict=True):
        direction = np.sign(build_weights(*image.shape[:2])).transpose(1, 2, 0)
        assert image.min() == 0 and image.max() == 255
        assert np.array_equal(actual, (image - sign * epsilon * direction).clip(0, 255))


def test_pgd_does_not_step_over_a_minimum_near_the_clean_image():
    """The loss has its global minimum 2 levels away, and a shallow one at the bound of 8."""
    offsets, losses = [-8, 0, 2, 5, 8], [1, 0, -10, 0, -1]

    class PiecewiseLinearObjective:
        def compute_losses(self, images, seeds):
            return np.interp([image.mean() - 128 for image in images], offsets, losses)

        def compute_gradients(self, images, seeds):
            values = self.compute_losses(images, seeds)
            slopes = values - self.compute_losses([image - 0.5 for image in images], seeds)
            return values, [np.full(images[0].shape, slope, np.float32) for slope in slopes]

    image, rng = np.full((2, 2, 3), 128, np.uint8), np.random.default_rng(0)
    (attacked,) = Pgd(epsilon=8, restarts=0).perturb([image], PiecewiseLinearObjective(), [rng])
    assert (attacked == 130).all()


def test_pgd_attacks_every_window_in_one_image():
    image, steps = np.full((8, 30, 3), 128, np.uint8), (Step("window", Window(size=8)),)
    options = {"prepare": steps, "windows": 3}
    (attacked,) = perturb(Pgd(epsilon=4, restarts=0, steps=2), Linear(), [image], [0], **options)
    assert 8 < (attacked != image).any(axis=(0, 2)).sum() <= 24
    objective = build_objective(Linear(), 1, **options)
    assert objective.compute_losses([attacked], [0]) < objective.compute_losses([image], [0]) - 4


def test_square_keeps_its_budgets_and_lowers_the_score():
    class Counted(Linear):
        def score(self, batch):
            self.count = getattr(self, "count", 0) + 1
            return super().score(batch)

    attacked = perturb(Square(epsilon=5, queries=60), detector := Counted())
    assert detector.count == 60
    assert all(np.abs(a.astype(int) - b).max() == 5 for a, b in zip(attacked, IMAGES, strict=True))
    before, after = (
        build_objective(Linear(), 4).compute_losses(x, range(4)) for x in (IMAGES, attacked)
    )
    assert (after < before - 1).all()


def build_wrapped(output_count=1, *layers, **options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        *(torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Flatten()),
        *(torch.nn.Linear(144, output_count), *layers),
    )
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    return wrap(model, transform, **{"output_is": "logits"} | options)


@pytest.mark.parametrize("attack", [Pgd(epsilon=4, steps=3), Square(epsilon=4, queries=12)])
def test_images_do_not_depend_on_the_batch(attack):
    (detector := build_wrapped()).setup(Runtime())
    for index, batched in enumerate(perturb(attack, detector)):
        assert np.array_equal(batched, perturb(attack, detector, [IMAGES[index]], [index])[0])


@pytest.mark.parametrize("name", ["logit", "classes", "sigmoid", "softmax", "classifier", "rigid"])
def test_pgd_moves_the_score_of_a_built_in_detector_both_ways(name, tiny_backbone):
    detector = {
        "logit": lambda: build_wrapped(generated=0),
        "classes": lambda: build_wrapped(3, generated=[0, 2]),
        "sigmoid": lambda: build_wrapped(1, torch.nn.Sigmoid(), output_is="probabilities"),
        "softmax": lambda: build_wrapped(2, torch.nn.Softmax(1), output_is="probabilities"),
        "classifier": lambda: Classifier(source=str(tiny_backbone(labels=["fake", "real"]))),
        "rigid": lambda: Rigid(backbone=str(tiny_backbone()), draws=2),
    }[name]()
    detector.setup(Runtime())
    image, attack = make_image(0, (24, 20)), Pgd(epsilon=16, steps=4, restarts=0)
    evading, accusing = (
        perturb(attack, detector, [np.asarray(image)], [0], sign=sign)[0] for sign in (1, -1)
    )
    images = [Image.fromarray(evading), image, Image.fromarray(accusing)]
    # A seed that the attack never used.
    with torch.no_grad():
        low, clean, high = map(float, detector.score(Batch.of(images, [7] * 3)))
    assert low < clean < high
