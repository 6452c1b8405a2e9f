from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import aigc_bench
import aigc_bench.sdk
from aigc_bench_detectors.trainable.dual_tower import fit
from aigc_bench_detectors.trainable.dual_tower.detector import DualTower
from aigc_bench_detectors.trainable.dual_tower.linear_heads import (
    fit_linear_heads,
    fit_out_of_fold,
)
from aigc_bench_detectors.trainable.dual_tower.network import Heads, Network
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.towers import load_frozen_tower, load_trainable_tower
from aigc_bench_detectors.trainable.dual_tower.views import TowerInput
from aigc_bench_detectors.trainable.logistic_regression import (
    fit_logistic_regression,
    move_features,
)
from support import make_image, write_text


@pytest.mark.parametrize("seed", range(3))
def test_logistic_regression_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    features, weights = rng.normal(size=(80, 9)), rng.uniform(0.1, 3, 80)
    labels = features[:, 0] + rng.normal(size=80) > 0.5
    model = LogisticRegression(alpha=7, tol=1e-10).fit(features, labels, weights)
    tensors = map(torch.tensor, (features, labels[:, None], weights[:, None]))
    actual = fit_logistic_regression(*tensors, l2_penalty=7)[0].tolist()
    assert actual == pytest.approx([*model.coef_[0], *model.intercept_], abs=1e-4)


def test_features_go_to_the_device_unless_it_is_out_of_memory(monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    features = np.ones((2, 3), np.float32)
    assert move_features(features, "meta").is_meta
    monkeypatch.setattr(torch.Tensor, "to", raise_out_of_memory)
    assert move_features(features, "meta").tolist() == features.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_linear_head_matches_scikit_learn(seed):
    rng, count = np.random.default_rng(seed), 90
    is_fake = np.arange(count + 20) % 3 == 0
    bank = rng.normal(size=(len(is_fake), 3, 200)) + 0.3 * is_fake[:, None, None]
    bank = (bank * rng.uniform(0.01, 50, 200) + 7).astype(np.float32)
    examples = [SimpleNamespace(is_fake=x, photo=str(n)) for n, x in enumerate(is_fake)]
    data = SimpleNamespace(train=examples[:count], val=examples[count:], seed=0)
    heads, _ = fit_linear_heads(torch.tensor(bank), data, l2_penalty=20)

    rows = bank[:count].reshape(-1, 200)
    scaler, labels = StandardScaler().fit(rows), np.repeat(is_fake[:count], 3)
    weights = np.tile([0.5, 0.25, 0.25], count) * np.where(labels, 1.5, 0.75)
    model = LogisticRegression(alpha=20, tol=1e-8).fit(scaler.transform(rows), labels, weights)
    expected = model.decision_function(scaler.transform(bank[count:, 0]))
    assert heads(torch.tensor(bank[count:, 0])).logit.tolist() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_out_of_fold_logits_exclude_every_window_of_the_photo(seed):
    """15 photos, each with two windows, and each window with a matched generated image."""
    rng, groups, is_fake = np.random.default_rng(seed), np.arange(60) // 4, np.arange(60) % 2 == 1
    features = rng.normal(size=(15, 2, 100))[groups] + rng.normal(size=(60, 2, 100))
    features += 0.3 * is_fake[:, None, None]
    examples = [
        SimpleNamespace(is_fake=is_fake[index], photo=str(index // 2), group=f"{group:02}")
        for index, group in enumerate(groups)
    ]
    scaled = torch.tensor(features / 10, dtype=torch.float32)
    classifiers = fit_out_of_fold(scaled, examples, 20)
    actual = torch.stack([x @ c[:-1] + c[-1] for x, c in zip(scaled, classifiers, strict=True)])
    for fold in range(5):
        is_held_out = groups % 5 == fold
        model = LogisticRegression(alpha=2 * 20, tol=1e-8)
        model.fit(features[~is_held_out].reshape(-1, 100), is_fake[~is_held_out].repeat(2))
        expected = model.decision_function(features[is_held_out].reshape(-1, 100))
        assert actual[is_held_out].flatten().tolist() == pytest.approx(expected, abs=0.03)


def sample_features(rng, is_fake, width):
    features = rng.normal(size=(len(is_fake), 2, width)) + 0.15 * np.reshape(is_fake, (-1, 1, 1))
    return torch.tensor(features, dtype=torch.float32)


@pytest.fixture
def fit_frozen(monkeypatch):
    """Fits on random features. Each photo has `windows` matched pairs."""
    rng = np.random.default_rng(0)

    def fit_frozen(train_photos, val_photos, windows=1, width=4, **settings):
        def build_feature_bank(_, data, *__):
            return sample_features(rng, [e.is_fake for e in (*data.train, *data.val)], width)

        monkeypatch.setattr(fit, "build_feature_bank", build_feature_bank)
        monkeypatch.setattr(fit, "make_calibration_views", lambda *_: np.ones((2, 3)))
        examples = [
            SimpleNamespace(is_fake=is_fake, photo=f"{index:05}", group=str(index // windows))
            for index in range((train_photos + val_photos) * windows)
            for is_fake in (False, True)
        ]
        split = 2 * train_photos * windows
        data = aigc_bench.TrainingData(
            examples[:split], examples[split:], 0, 0.01, {}, {}, 0, "", ""
        )
        settings = Settings(towers="any", depth=0, views=2, temperature="fixed", **settings)
        return fit.fit_dual_tower(settings, data, aigc_bench.sdk.Runtime())

    return fit_frozen


def test_train_photos_bring_the_fpr_of_a_small_validation_set_to_target(fit_frozen):
    """The 10 validation photos alone would give an FPR of up to 1/11."""
    rng, rates = np.random.default_rng(1), []
    for _ in range(8):
        result, calibration, _ = fit_frozen(300, 10, width=300)
        network = Network([], Heads(300, is_linear=True), aigc_bench.sdk.Runtime())
        network.load_state_dict(result.weights)
        logits = network.heads(sample_features(rng, np.zeros(5000), 300)[:, 0]).logit
        assessments = calibration.assess(logits.detach().numpy(), np.ones((5000, 9)))
        rates.append(np.mean([entry.score > calibration.flag_above for entry in assessments]))
    assert 0.003 < np.mean(rates) < 0.01 + 2 * np.std(rates) / len(rates) ** 0.5


@pytest.mark.parametrize(
    ("options", "train_photos", "val_photos", "expected"),
    [
        ({}, 37, 7, 44),
        ({"windows": 4}, 37, 7, 44),
        ({}, 1200, 70, 1000),
        ({}, 20, 1100, 1100),
        ({}, 3, 2, 2),
        ({"most_images": 200}, 371, 70, 170),
        ({"most_images": 200}, 371, 300, 200),
    ],
)
def test_threshold_counts_the_photos_that_it_used(
    fit_frozen, options, train_photos, val_photos, expected
):
    assert fit_frozen(train_photos, val_photos, penalty=100, **options)[2] == expected


def test_every_block_features_match_timm_intermediates():
    settings = Settings(towers=["dinov2-small"], depth=0, window=60)
    pixels = torch.from_numpy(np.stack([make_image(n, (60, 60)) for n in range(2)]))
    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=56)
    tuned = load_trainable_tower("dinov2-small", settings)
    blocks = network.eval().forward_intermediates(
        tuned.encoder.normalize(pixels[:, :56, :56]),
        return_prefix_tokens=True,
        output_fmt="NLC",
        intermediates_only=True,
    )
    parts = []
    for patches, prefix in blocks:
        tokens = torch.cat([prefix, patches], dim=1)
        centred = tokens - tokens.mean(-1, keepdim=True)
        tokens = centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()
        parts += [tokens[:, 0], tokens[:, 1:].mean(1)]
    frozen = load_frozen_tower("dinov2-small", settings, aigc_bench.sdk.Runtime())
    for actual in (tuned(pixels), frozen.compute_features(pixels.numpy())):
        torch.testing.assert_close(actual, torch.cat(parts, dim=1), atol=2e-3, rtol=0)


def test_a_native_window_keeps_the_pixels_and_mirrors_a_small_image():
    photo = make_image(0, (50, 41))
    assert np.array_equal(TowerInput(20, resize=False)(photo), np.asarray(photo)[10:30, 15:35])
    small = Image.fromarray(np.array([[1, 2], [3, 4]], np.uint8)).convert("RGB")
    assert TowerInput(6, resize=False)(small)[2, :, 0].tolist() == [2, 1, 1, 2, 2, 1]


def test_frozen_towers_tap_every_block_unless_an_older_release_saved_them():
    def get_inputs(**options):
        settings = Settings(towers="dinov2-small", **options)
        return settings.taps, settings.resize

    assert get_inputs() == get_inputs(**DualTower.upgraded_settings({"depth": 0})) == ("last", True)
    assert get_inputs(depth=0) == get_inputs(taps="every") == ("every", False)
    assert get_inputs(depth=0, window=None) == ("every", True)


def test_the_heat_map_averages_to_the_logit(data, tiny_backbone, tmp_path, capsys):
    tiny_backbone(patch=8)
    config = "{use: dual-tower, towers: tiny, depth: 0, window: 32, views: 2, most_images: 16}"
    suite = write_text(
        tmp_path / "s.yaml", f"data: data\nsplits: {{by: lineage}}\ndetectors: [{config}]"
    )
    aigc_bench.train(suite, out="model", workers=0)
    assert "a sample of 16 train" in capsys.readouterr().err
    detector = DualTower(towers="tiny", depth=0, window=32)
    detector.setup(aigc_bench.sdk.Runtime())
    detector.load(Path("model"))
    rough, smooth = (np.asarray(make_image(7, (32, 32), roughness)) for roughness in (45, 5))
    batch = aigc_bench.Batch.of([Image.fromarray(np.hstack([rough[:, :16], smooth[:, 16:]]))])
    heat = detector.explain(batch).heat
    assert heat.mean() == pytest.approx(detector._predictor(batch)[0][0], abs=1e-3)
    assert heat.std() > 0
