"""A fit at chance level is marked, and an uninformative image goes to review."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from scipy.stats import mannwhitneyu

import aigc_bench
from aigc_bench.engine.validation_check import check_above_chance
from aigc_bench.runs.records.model import ReferenceScores
from support import PLUGINS, ROOT, make_dataset, make_image, save_image, write_text


def run_check(real_scores, fake_scores):
    labels = ["real"] * len(real_scores) + ["fake"] * len(fake_scores)
    images = pa.table(
        {"label": labels, "split": ["val"] * len(labels), "x": [*real_scores, *fake_scores]}
    )

    def score(subset):
        scores = {str(n): x for n, x in enumerate(subset["x"].to_pylist())}
        return ReferenceScores(machine="", precision="fp32", scores=scores)

    return check_above_chance(images, score)


def test_the_check_is_mann_and_whitneys_test():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(100):
        real_scores, fake_scores = rng.normal(size=20), rng.normal(0.5, size=31)
        test = mannwhitneyu(fake_scores, real_scores, False, "greater", method="asymptotic")
        check = run_check(real_scores, fake_scores)
        assert check.auc == pytest.approx(test.statistic / 620)
        assert check.beats_guessing == (test.pvalue < 0.025)
        outcomes.add(check.beats_guessing)
    assert outcomes == {True, False}
    assert run_check([1.0], []) is None


def test_a_good_fit_needs_few_images_and_a_guesser_seldom_passes():
    rng = np.random.default_rng(0)
    assert run_check(rng.normal(size=900), rng.normal(2, size=900)).reals == 32
    assert run_check(rng.normal(size=900), rng.normal(0.25, size=900)).beats_guessing
    passed = [run_check(*rng.normal(size=(2, 200))).beats_guessing for _ in range(400)]
    assert np.mean(passed) < 0.05


def test_a_guessing_fit_exits_1_is_marked_and_replaces_no_good_model(cli, run):
    make_dataset(Path("data"), real_count=60, images_per_generator=12)
    for number in range(60):
        save_image(
            make_image(number), Path("alike", ("real", "fake/sd15")[number % 2], f"{number}.png")
        )
    write_text(Path("s.yaml"), "splits: {by: group}\ndetectors: [learner]")
    command = ["train", "s.yaml", "--out", "model", "--plugin", PLUGINS, "--workers", "0"]
    assert cli(*command, "--data", "data")[0] == 0
    good = Path("model/model.json").read_text()
    status, out, _ = cli(*command, "--data", "alike")
    assert status == 1 and "is not significantly above 0.5" in " ".join(out.split())
    assert Path("model/model.json").read_text() == good

    rows = "[learner, {model: model-guessing-001, as: saved}, {model: model, as: good}]"
    result = run(f"splits: {{by: group}}\ndetectors: {rows}", data="alike")
    assert [bool(row.guessing_note) for row in result.record.rows] == [True, True, False]
    assert "not significantly above 0.5" in result.export("md")
    assert (
        "not significantly"
        in cli("detect", "data/real", "--model", "model-guessing-001", *command[4:])[2]
    )


def test_flat_and_tiny_images_go_to_review_with_a_released_model(cli):
    speck, framed = Image.new("RGB", (64, 64), "white"), make_image(0, (90, 90))
    speck.putpixel((32, 32), (0, 0, 0))
    framed.paste("navy", (20, 20, 70, 70))
    reasons = {
        save_image(Image.new("RGB", (300, 200), "white"), Path("white.png")): "it is flat",
        save_image(
            Image.new("RGB", (99, 99), "olive"), Path("olive.jpg"), quality=30
        ): "it is flat",
        save_image(speck, Path("speck.png")): "it is flat",
        save_image(framed, Path("framed.png")): "sees is flat",
        save_image(make_image(0, (1, 1)), Path("pixel.png")): "1 x 1 px",
        save_image(make_image(0, (400, 15)), Path("strip.png")): "400 x 15 px",
    }
    ordinary = [save_image(make_image(n, (16, 16), 2), Path(f"{n}.png")) for n in range(40)]
    model = ROOT / "tests/released/format-1/model"
    status, out, err = cli("detect", *reasons, *ordinary, "--model", model, "--json")
    lines = list(map(json.loads, out.splitlines()))
    assert status == 0 and "white.png is for review: it is flat" in err
    for line, reason in zip(lines, reasons.values(), strict=False):
        assert (line["verdict"], line["probability"]) == ("review", None)
        assert reason in line["reason"]
    assert [line["reason"] for line in lines[len(reasons) :]] == [None] * 40


def test_explain_agrees_with_detect_on_a_flat_image(data, tiny_backbone):
    tiny_backbone()
    write_text(Path("s.yaml"), "data: data\ndetectors: [{use: rigid, backbone: tiny}]")
    aigc_bench.train("s.yaml", out="model", workers=0)
    blank = save_image(Image.new("RGB", (64, 64)), Path("blank.png"))
    assert aigc_bench.explain(blank, model="model", out="why")[0].verdict == "review"
