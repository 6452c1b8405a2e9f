import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.metrics import brier_score_loss

import aigc_bench
from aigc_bench import InputError
from aigc_bench.sdk import hash_file
from support import PLUGINS, ROOT, make_image, make_plugin, save_image, write_text
from toy_plugins import Learner


def save_images(directory, count, roughness=20, first_seed=10_000):
    seeds = range(first_seed, first_seed + count)
    return [
        save_image(make_image(n, (40, 32), roughness), Path(directory, f"{n}.png")) for n in seeds
    ]


def calibrate_toy(model="model", **options):
    defaults = {"data": "photos", "out": "new", "target_fpr": 0.1, "workers": 0}
    return aigc_bench.calibrate(model, plugins=[PLUGINS], **defaults | options).record


def detect_column(paths, name, model="new"):
    detections = aigc_bench.detect(paths, model=model, plugins=[PLUGINS], workers=0)
    return np.array([getattr(detection, name) for detection in detections])


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_the_threshold_is_the_conformal_rank_and_the_source_is_unchanged(train_model):
    source = train_model("learner", "splits: {val: [sdxl_vae], test: [flux1_vae]}").record
    files_before, photos = read_files("model"), save_images("photos", 49)
    scores = detect_column(photos, "score", "model")
    record = calibrate_toy()
    assert read_files("model") == files_before
    shutil.rmtree("model")
    assert (record.threshold, record.threshold_reals) == (np.sort(scores)[-5], 49)
    assert record.calibration.previous_fpr == np.mean(scores > source.threshold)
    assert (detect_column(photos, "score") == scores).all()
    assert (detect_column(photos, "verdict") == "flag").sum() == 4


def test_too_few_images_are_refused_with_the_required_count():
    save_images("photos", 28)
    with pytest.raises(InputError, match="needs 299 independent real images, got 28"):
        calibrate_toy("smooth", target_fpr=0.01, confidence=0.95)
    with pytest.raises(InputError, match="needs 99 independent"):
        calibrate_toy("smooth", target_fpr=0.01)
    assert not Path("new").exists()
    photos = save_images("photos", 29)
    assert calibrate_toy("smooth", confidence=0.95).threshold == max(detect_column(photos, "score"))


def test_training_images_and_copies_are_left_out(train_model, data):
    train_model()
    photos = save_images("photos", 19)
    shutil.copy(data / "real/0.png", "photos/exact.png")
    save_image(ImageOps.mirror(Image.open(data / "real/1.png")), Path("photos/mirrored.png"))
    save_image(Image.open(photos[0]), Path("photos/copy.bmp"))
    record = calibrate_toy()
    counts = {excluded.kind: excluded.count for excluded in record.calibration.left_out}
    assert (record.threshold_reals, counts) == (19, {"seen in training": 2, "related": 1})
    # Images that only set the earlier threshold may be used again.
    assert calibrate_toy("new", out="newer", target_fpr=0.2).threshold_reals == 19


def test_the_files_that_training_images_were_cut_from_are_left_out(train_model):
    photos, lines = save_images("photos", 14), ["path,label,source_file"]
    for index, photo in enumerate(photos[:5]):
        save_image(Image.open(photo).crop((0, 0, 20, 20)), Path(f"{index}.png"))
        lines.append(f"{index}.png,real,{photo.absolute()}")
    train_model(data=write_text(Path("crops.csv"), "\n".join(lines)))
    assert calibrate_toy().threshold_reals == 9


def test_the_fpr_holds_under_each_condition(run):
    save_images("photos/real", 39)
    record = calibrate_toy("smooth", conditions=["blur-1"])
    assert [condition["as"] for condition in record.calibration.conditions] == ["clean", "blur-1"]
    text = "conditions: [clean, {use: blur, sigma: 1}]\ndetectors: [{model: new}]"
    result = run(text, data="photos")
    flagged = [row for row in result.scores.to_pylist() if row["score"] > record.threshold]
    assert [row["condition"] for row in flagged] == ["blur-1"] * 3
    assert result.record.rows[0].seen_test_images == 39


def test_generated_images_give_the_tpr_the_probability_and_the_review_table(run):
    real = save_images("photos/real", 59, 30)
    generated = save_images("photos/fake/flux", 30, 18, 20_000)
    record = calibrate_toy("smooth", review_budget=0.2)
    real_verdicts, verdicts = (detect_column(paths, "verdict") for paths in (real, generated))
    assert record.expected.caught == (verdicts == "flag").sum()
    assert (real_verdicts == "review").sum() == 11
    (rates,) = (rates for rates in record.review_rates if rates.budget == 0.2)
    assert (rates.reviewed_real, rates.missed) == (11 / 59, np.mean(verdicts == "clear"))
    probabilities = detect_column(real + generated, "probability")
    assert brier_score_loss([0] * 59 + [1] * 30, probabilities) < 0.21
    rows = run("detectors: [{model: new}]", data="photos").scores.to_pylist()
    assert sorted(row["verdict"] for row in rows) == sorted([*real_verdicts, *verdicts])
    assert sorted(row["probability"] for row in rows) == sorted(probabilities)


def test_a_new_threshold_overrides_the_detectors_own_verdicts(train_model):
    train_model("wary")
    photos = save_images("photos", 29, 18)
    old_verdicts = detect_column(photos, "verdict", "model")
    record = calibrate_toy()
    verdicts = detect_column(photos, "verdict")
    assert (old_verdicts == "flag").sum() > (verdicts == "flag").sum() == 2
    assert ((verdicts == "clear") == (old_verdicts == "clear")).all()
    assert record.calibration.review_rate == np.mean(verdicts == "review")
    calibrate_toy(review_budget=0)
    assert "review" not in detect_column(photos, "verdict")


def test_train_takes_a_review_budget(cli, data):
    write_text(Path("s.yaml"), "target_fpr: 0.1\ndetectors: [wary]")
    options = "--data", data, "--out", "new", "--plugin", PLUGINS, "--workers", 0
    status, out, _ = cli("train", "s.yaml", "--review-budget", 0.2, *options)
    assert status == 0 and "generated missed" in " ".join(out.split())
    assert (detect_column(data / "real", "verdict") == "review").sum() == 5


def test_train_sets_the_band_on_validation_images_below_a_detectors_own_threshold(train_model):
    class OwnThreshold(Learner):
        def flag_threshold(self):
            return 0

    text = "splits: {train: 0.2, val: 0.6, test: 0.2}"
    options = {"plugins": make_plugin(own=OwnThreshold)}
    model = train_model("own", text, review_budget=0.5, **options)
    seen = {row["sha256"]: row["split"] for row in model.read_seen_images().to_pylist()}
    validation = [p for p in Path("data/real").iterdir() if seen.get(hash_file(p)) == "val"]
    verdicts = [d.verdict for d in aigc_bench.detect(validation, model="model", **options)]
    assert verdicts.count("review") == (len(validation) + 1) // 2 - 1 > 0


def test_the_command_calibrates_a_released_model(cli):
    save_images("photos", 29)
    model = ROOT / "tests/released/format-1/model"
    options = "--data", "photos", "--target-fpr", 0.1, "--confidence", 0.95, "--workers", 0
    status, out, _ = cli("calibrate", model, *options, "--out", "new")
    assert status == 0 and "95% confidence, which needs 29 real images" in " ".join(out.split())
    assert "flag" not in detect_column("photos", "verdict")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "model"}, "overlaps the source model"),
        ({"out": "model/new"}, "overlaps the source model"),
        ({"target_fpr": 1}, "--target-fpr must be a fraction"),
        ({"confidence": 95}, "--confidence must be a fraction"),
        ({"review_budget": 10}, "--review-budget must be a fraction"),
        ({"conditions": ["jpeg-71"]}, "Did you mean 'jpeg-70'"),
        ({"model": "learner"}, "must be trained first"),
        ({"data": "mixed"}, "no directory name says"),
    ],
)
def test_bad_options_are_refused(options, message):
    shutil.copytree(ROOT / "tests/released/format-1/model", "model")
    for directory in ("photos", "mixed/fake", "mixed/holiday"):
        save_images(directory, 1)
    with pytest.raises(InputError, match=message):
        calibrate_toy(**options)
