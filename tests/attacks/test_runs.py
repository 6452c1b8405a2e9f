import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import aigc_bench
import attack_plugins
from aigc_bench import InputError
from aigc_bench.report.attacks import build_attack_charts
from aigc_bench.runtime.hardware import Hardware
from aigc_bench.sdk import PluginError
from aigc_bench_degradations.square import Square
from aigc_bench_detectors.models.autoencoder import Autoencoder
from attack_plugins import Invert, Linear, build_weights
from support import count_computed, get_scores, write_text

SPLITS = "splits: {by: group, train: 0, val: 0.25, test: 0.75}\n"
PGD = "use: pgd, steps: 1, restarts: 0"


def get_rows(run, detector, condition):
    rows = run.scores.to_pylist()
    return {r["path"]: r for r in rows if (r["detector"], r["condition"]) == (detector, condition)}


def get_attacks(run):
    return {(r["detector"], r["attack"]): r for r in json.loads(run.export("json"))["attacks"]}


def list_sample_files():
    return sorted(Path("cache/samples").rglob("*.png"))


def test_rates_equal_a_hand_calculation_and_stay_out_of_the_ranking(run):
    text = SPLITS + "detectors: [linear]\nconditions:\n- clean\n- flip\n"
    plain = run(text)
    attacked = run(
        f"{text}- {{{PGD}, as: evade, epsilon: [0, 1, 2, 8]}}\n"
        f"- {{{PGD}, as: accuse, epsilon: 2, goal: accuse}}"
    )
    assert (attacked.leaderboard, attacked.answer) == (plain.leaderboard, plain.answer)
    assert attacked.condition_names == ["clean", "flip"]
    threshold, results = attacked.record.row("linear").threshold, get_attacks(attacked)
    clean = {p: r for p, r in get_rows(attacked, "linear", "clean").items() if r["split"] == "test"}
    for name, label, shift in [
        *((f"evade-{e}", "fake", -e) for e in (0, 1, 2, 8)),
        ("accuse", "real", 2),
    ]:
        # The weights' L1 norm is 3.
        before = {path: row["score"] for path, row in clean.items() if row["label"] == label}
        after = {path: row["score"] for path, row in get_rows(attacked, "linear", name).items()}
        assert after == pytest.approx({path: score + 3 * shift for path, score in before.items()})
        was, now = (np.array([x[path] > threshold for path in before]) for x in (before, after))
        result, is_fake = results["linear", name], label == "fake"
        assert result["tpr" if is_fake else "fpr"] == pytest.approx(now.mean())
        assert result["attack_success"] == pytest.approx((was != now)[was == is_fake].mean())
        scores = [after.get(path, row["score"]) for path, row in clean.items()]
        labels = [row["label"] == "fake" for row in clean.values()]
        assert result["auc"] == pytest.approx(roc_auc_score(labels, scores))
        assert result["psnr"] == (pytest.approx(20 * np.log10(255 / abs(shift))) if shift else None)
    successes = [results["linear", f"evade-{e}"]["attack_success"] for e in (0, 1, 2, 8)]
    assert successes[0] == 0 and successes == sorted(successes) and len(set(successes)) > 2
    (chart,) = build_attack_charts(attacked, ["linear"])
    assert [row["epsilon"] for row in chart.spec["data"]["values"]] == [0, 1, 2, 8]
    assert "Under attack: real images" in attacked.export("md")
    merged = aigc_bench.merge(attacked.folder, plain.folder, out="merged")
    assert merged.standings[0]["detector"] == "linear" and "Excluded the attacks" in str(
        merged.notes
    )


def test_masked_or_missing_gradients_never_look_robust(run):
    result = run(
        f"{SPLITS}conditions:\n- {{{PGD}, as: pgd, epsilon: 8}}\n"
        "- {use: square, as: square, epsilon: 8, queries: 25}\n"
        "detectors:\n- linear\n- opaque\n- remote\n"
        "- {use: masked, how: [misleading, zero, detached, other]}"
    )
    results, report = get_attacks(result), result.export("md")
    assert not result.failed and not results["linear", "pgd"]["masked_gradients"]
    pgd, square = (results["masked-misleading", name] for name in ("pgd", "square"))
    assert pgd["masked_gradients"] and pgd["tpr"] == square["tpr"] < pgd["clean_tpr"]
    assert "misleading's gradients are masked" in report
    reasons = {"opaque": "no differentiable", "masked-zero": "are masked"}
    reasons |= {"masked-detached": "are masked", "masked-other": "must be equal", "remote": "never"}
    for name, reason in reasons.items():
        assert reason in results[name, "pgd"]["not_evaluated"] and "tpr" not in results[name, "pgd"]
        assert not get_rows(result, name, "pgd")
        assert results[name, "square"].get("tpr") == (None if name == "remote" else square["tpr"])
    assert report.count("| not evaluated") == len(reasons) + 1


def test_success_never_falls_and_epsilon_is_enforced(run):
    text = "detectors: [opaque]\nconditions: [{use: erratic, epsilon: [5, 6, 8]}]"
    results = get_attacks(result := run(text))
    assert "epsilon=5" in results["opaque", "erratic-5"]["not_evaluated"]
    smaller, larger = (results["opaque", f"erratic-{n}"]["attack_success"] for n in (6, 8))
    assert larger == smaller > 0
    clean, rows = (get_rows(result, "opaque", name) for name in ("clean", "erratic-8"))
    assert all(row["score"] == clean[path]["score"] for path, row in rows.items())


def test_pgd_lowers_the_scores_of_trained_detectors(run, tiny_backbone):
    backbone = tiny_backbone()
    result = run(
        "splits: {by: group, train: 0.4, val: 0.3, test: 0.3}\n"
        f"conditions: [{{{PGD}, as: pgd, epsilon: 1}}]\ndetectors:\n"
        f"- {{use: linear-probe, backbone: {backbone}}}\n"
        f"- {{use: dual-tower, towers: [{backbone}], depth: 0, views: 2}}"
    )
    for name in ("linear-probe", "dual-tower"):
        clean, rows = (get_rows(result, name, condition) for condition in ("clean", "pgd"))
        assert rows and all(row["score"] < clean[path]["score"] for path, row in rows.items())


def test_transfer_images_are_made_once_and_scored_by_all(run):
    result = run(
        f"{SPLITS}prepare: [{{use: window, size: 9}}]\nconditions:\n"
        f"- {{{PGD}, as: transfer, epsilon: 2, source: linear}}\n"
        f"- {{as: flipped, chain: [{{{PGD}, epsilon: 2, source: linear}}, flip]}}\n"
        "detectors:\n- linear\n- remote\n- {use: opaque, prepare: []}\n"
        "- {use: opaque, as: thrice, windows: 3}\n- {use: ensemble, rows: [linear, remote]}",
        detectors=["remote", "opaque", "thrice", "ensemble"],
    )
    rows = get_rows(result, "linear", "transfer")
    assert len(Linear.gradient_calls) == len(rows) > 0 and not result.attacks.unevaluated
    scores = {key: value for key, value in get_scores(result).items() if key[1] != "clean"}
    for path, row in rows.items():
        expected = np.array(Image.open(Path("data", path)), float)
        expected[1:10, 4:13] -= 2 * np.sign(build_weights(9, 9)).transpose(1, 2, 0)
        files = Path("cache").rglob(f"{row['sha256']}.png")
        assert any(np.array_equal(Image.open(file), expected) for file in files)
        for name, condition, pixels in [
            ("remote", "transfer", expected[1:10, 4:13]),
            ("remote", "flipped", expected[1:10, 4:13][:, ::-1]),
            ("opaque", "transfer", expected),
        ]:
            score = (pixels.transpose(2, 0, 1) * build_weights(*pixels.shape[:2])).sum()
            assert scores[name, condition, row["sha256"]] == pytest.approx(score)
        clean = get_rows(result, "ensemble", "clean")[path]["score"]
        assert scores["ensemble", "transfer", row["sha256"]] <= clean
    assert get_attacks(result)["ensemble", "transfer"]["attack_success"] > 0


@pytest.mark.parametrize("is_declared", [True, False])
def test_an_interrupted_attack_resumes(run, monkeypatch, is_declared):
    text = "detectors: [linear]\nconditions: [{use: pgd, epsilon: 4, steps: 1}]"
    original = Linear.score_with_gradients

    def interrupt(self, batch):
        if len(self.gradient_calls) == 10:
            raise KeyboardInterrupt
        return original(self, batch)

    options = {"detectors": {"mine": type("Mine", (Linear,), {})()}} if not is_declared else {}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Linear, "score_with_gradients", interrupt)
        run(text, **options)
    assert len(list_sample_files()) == 5
    resumed = run(text, batch_size=5, **options)
    # Each image takes two calls. One image of an undeclared detector is computed again, as a check.
    assert len(Linear.gradient_calls) == 2 * (12 + (not is_declared))
    assert len(list_sample_files()) == 12 * is_declared
    if is_declared:
        assert get_scores(run(text, fresh=["linear"])) == get_scores(resumed)
        assert len(Linear.gradient_calls) == 4 * 12


def test_batches_from_workers_give_the_same_images_and_survive_low_memory(run, monkeypatch):
    text = "detectors: [linear]\nconditions: [{use: square, epsilon: 4, queries: 5}]"
    expected, original = get_scores(run(text, cache="other")), Square.perturb
    sizes = []

    def perturb(self, images, objective, rngs):
        sizes.append(len(images))
        if len(images) > 3:
            raise MemoryError
        return original(self, images, objective, rngs)

    monkeypatch.setattr(Square, "perturb", perturb)
    # Only an accelerator gets batches.
    monkeypatch.setattr(Hardware, "kind", "accelerator")
    assert get_scores(run(text, batch_size=6, workers=1)) == expected
    assert sizes == [6, 3, 3, 3, 3]


def test_shards_share_the_work(run, tmp_path):
    text = f"detectors: [linear]\nconditions: [invert, {{{PGD}, epsilon: 4}}]"
    options = {"data": "data", "plugins": [attack_plugins], "workers": 0, "precision": "fp32"}
    for shard in ("1/2", "2/2"):
        aigc_bench.score_shard(write_text(tmp_path / "suite.yaml", text), shard, **options)
    assert (len(Linear.gradient_calls), Invert.calls.count("apply")) == (12, 24)
    gathered = run(text)
    assert (len(Linear.gradient_calls), Invert.calls.count("apply")) == (12, 24)
    assert count_computed(gathered) == {"linear": 0} and len(gathered.attacks.results) == 1


def test_the_autoencoder_runs_once_per_image_and_is_keyed_by_its_weights(
    run, tiny_autoencoder, monkeypatch
):
    from diffusers import AutoencoderKL

    calls, original = [], Autoencoder.round_trip
    monkeypatch.setattr(Autoencoder, "round_trip", lambda *x: calls.append(1) or original(*x))
    text = (
        "detectors: [linear, opaque, remote, smooth, checksum]\nconditions:\n"
        "- {use: autoencoder, as: both, model: ./vae}\n"
        "- {use: autoencoder, as: accuse, model: ./vae, goal: accuse}"
    )
    network = AutoencoderKL.from_pretrained(tiny_autoencoder())
    first = run(text)
    assert len(calls) == 24 and first.condition_names == ["clean", "both"]
    assert {row["label"] for row in get_rows(first, "smooth", "accuse").values()} == {"real"}
    image = torch.tensor(np.array(Image.open("data/real/0.png"))).permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = (network(image / 127.5 - 1).sample.clamp(-1, 1) + 1) * 127.5
    (file,) = Path("cache").rglob(
        get_rows(first, "linear", "both")["real/0.png"]["sha256"] + ".png"
    )
    assert np.abs(np.asarray(Image.open(file)) - expected[0].permute(1, 2, 0).numpy()).max() < 0.51
    tiny_autoencoder(seed=1)
    second = run(text, detectors=["linear"])
    assert len(calls) == 48 and get_rows(second, "linear", "both") != get_rows(
        first, "linear", "both"
    )


def test_the_autoencoder_keeps_any_size(tmp_path):
    from diffusers import AutoencoderKL

    from aigc_bench_detectors.autoencoder_degradation import AutoencoderRoundTrip

    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 3,
        "up_block_types": ["UpDecoderBlock2D"] * 3,
    }
    AutoencoderKL(block_out_channels=[4] * 3, norm_num_groups=2, **blocks).save_pretrained("vae")
    (degradation := AutoencoderRoundTrip(model="./vae")).setup(aigc_bench.sdk.Runtime())
    sizes = [(13, 7), (1, 1), (13, 7), (8, 16)]
    outputs = degradation.apply_batch([Image.new("RGB", size) for size in sizes], [None] * 4)
    assert [image.size for image in outputs] == sizes
    with pytest.raises(PluginError, match="limit of 2048"):
        degradation.apply(Image.new("RGB", (2049, 2048)), None)


def test_compare_gates_attacks(run, tmp_path):
    class Sensitive(Linear):
        """Equal on flat images. Its L1 norm grows with `gain`."""

        def score(self, batch):
            means = torch.stack([image.double().mean() for image in batch.images])
            return means + self.gain * (super().score(batch) - means)

    for index in range(60):
        for path, level in (("real", 60), ("fake/sdxl", 124)):
            pixels = np.full((3, 3, 3), level + index, np.uint8)
            (tmp_path / "flat" / path).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "flat" / path / f"{index}.png")
    text = f"{SPLITS}conditions: [{{{PGD}, as: pgd, epsilon: 4}}]"
    runs = []
    for gain in (0, 10):
        (detector := Sensitive()).gain = gain
        runs.append(run(text, data="flat", detectors={"mine": detector}))
    old, new = runs
    (failure,) = aigc_bench.compare(old, new).record["failures"]
    assert failure.startswith("mine, pgd: TPR at threshold went from")
    assert aigc_bench.compare(old, old, require=["attack_success<=0.3"]).passed
    assert not aigc_bench.compare(new, new, require=["attack_success<=0.3"]).passed
    opaque = run(text, data="flat", detectors={"mine": attack_plugins.Opaque()})
    failures = aigc_bench.compare(old, opaque, require=["attack_success<=1"]).record["failures"]
    assert "no longer evaluated under pgd" in failures[0] and "cannot be met" in failures[1]


def test_preview_and_export_run_the_networks(levels, tmp_path):
    text = f"detectors: [opaque, linear]\nconditions: [clean, invert, {{{PGD}, epsilon: 3}}]"
    suite, options = write_text(tmp_path / "suite.yaml", text), {"plugins": [attack_plugins]}
    sheet = np.asarray(aigc_bench.preview(suite, "data/real/0.png", **options), int)
    clean, inverted, attacked = (sheet[22:34, 228 * n : 228 * n + 18] for n in range(3))
    assert np.array_equal(inverted, 255 - clean)
    assert np.array_equal(attacked, clean - 3 * np.sign(build_weights(12, 18)).transpose(1, 2, 0))
    assert aigc_bench.export_views(suite, out="export", data="data", **options) == 48


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conditions: [{use: pgd, epsilon: 0.03}]", "epsilon"),
        ("conditions: [{use: pgd, epsilon: 2, source: smoth}]", "Did you mean 'smooth'"),
        ("conditions: [{chain: [flip, {use: pgd, epsilon: 2}]}]", "first step"),
        (
            "conditions: [{chain: [{use: pgd, epsilon: 2}, {use: autoencoder, goal: accuse}]}]",
            "same",
        ),
        ("conditions: [{random: [flip, autoencoder]}]", "cannot be in 'random'"),
        ("prepare: [autoencoder]", "cannot be in 'prepare'"),
        ("conditions: [{use: pgd, epsilon: 2}]\nthreshold_conditions: pgd-2", "unknown condition"),
    ],
)
def test_invalid_attacks_are_rejected(check, text, message):
    with pytest.raises(InputError, match=message):
        check(text)
