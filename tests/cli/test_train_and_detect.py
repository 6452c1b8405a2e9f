import json
from pathlib import Path

import pytest
from PIL import Image

import aigc_bench
from support import PLUGINS, make_image, save_image, write_text

SPLITS = "splits: {val: [sdxl_vae], test: [flux1_vae]}\n"


@pytest.fixture
def train(cli, data):
    def train_detector(text, name):
        suite = write_text(Path("t.yaml"), text)
        return cli(
            "train", suite, "--detector", name, "--data", data, "--out", "m", "--plugin", PLUGINS
        )

    return train_detector


def test_a_training_free_detector_sets_its_threshold_on_real_images(train, cli, data):
    for directory in (data / "fake").iterdir():
        directory.rename(data.parent / directory.name)
    assert train("target_fpr: 0.1", "smooth")[0] == 0
    write_text(data / "real/empty.png", "")
    status, out, err = cli("detect", data, "--model", "m", "--json", "--plugin", PLUGINS)
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 2 and "empty.png has no verdict: the file is empty" in err
    assert (
        sorted(str(line["verdict"]) for line in lines) == ["None"] + ["clear"] * 28 + ["flag"] * 2
    )
    assert {(line["probability"], line["eqi"]) for line in lines} == {(None, None)}


def test_run_and_detect_share_a_threshold(train, run, data):
    train(SPLITS, "smooth")
    (detection,) = aigc_bench.detect(data / "real/0.png", model="m", plugins=[PLUGINS])
    assert detection.threshold == run(SPLITS + "detectors: [smooth]").leaderboard[0]["threshold"]


def test_a_saved_model_is_marked_on_data_that_it_saw(train, run):
    train(SPLITS, "learner")
    held_out = run(SPLITS + "detectors: [{model: m}]")
    assert "not held out" not in held_out.export("md") and not held_out.failed
    everything = run("detectors: [{use: learner, model: m}]")
    assert "learner is not held out" in " ".join(everything.notes)
    sizes = {row["slice"]: row["n_fake"] for row in everything.leaderboard}
    assert (sizes["training:unseen"], sizes["training:seen"]) == (6, 24)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("level.json", lambda text: "1.0", "changed since training: level.json"),
        (
            "model.json",
            lambda text: text.replace('"format_version": 1', '"format_version": 9'),
            "Upgrade",
        ),
        ("model.json", lambda text: text[:50], "damaged"),
    ],
)
def test_a_changed_model_directory_is_refused(train, cli, data, file, change, message):
    train(SPLITS, "learner")
    write_text(Path("m", file), change(Path("m", file).read_text()))
    status, out, err = cli("detect", data, "--model", "m", "--plugin", PLUGINS)
    assert (status, out) == (2, "") and message in err


def test_training_without_a_train_split_says_so(train):
    status, _, err = train("seed: 0", "learner")
    assert status == 2 and "real and generated images in the train split" in err


def test_detect_refuses_when_the_code_gives_other_scores(train, cli, data, run):
    train(SPLITS, "learner")
    edited = write_text(Path("p.py"), PLUGINS.read_text() + "# Only a comment.\n")
    assert cli("detect", data, "--model", "m", "--plugin", edited)[0] == 0
    write_text(edited, PLUGINS.read_text().replace("image.float()", "image.div(255)"))
    status, out, err = cli("detect", data, "--model", "m", "--plugin", edited)
    assert (status, out) == (1, "") and "threshold no longer applies" in err
    assert "no longer applies" in run("detectors: [{model: m}]", plugins=[edited]).failed["m"]


def test_detect_recognises_files_by_their_content(train, cli, data):
    train(SPLITS, "smooth")
    write_text(Path("up/clip.mp4"), "film")
    Path("up/upload-4f2a").write_bytes((data / "fake/flux/0.png").read_bytes())
    status, out, err = cli("detect", "up", "--model", "m", "--plugin", PLUGINS, "--json")
    assert status == 0 and [json.loads(line)["path"] for line in out.splitlines()] == [
        "up/upload-4f2a"
    ]
    assert "not images: up/clip.mp4" in err and "1 image: " in err


def test_a_saved_model_is_not_held_out_on_copies_of_its_training_images(train, run, data):
    train(SPLITS, "learner")
    for number, path in enumerate(sorted(data.glob("fake/adm/*.png"))):
        save_image(Image.open(path), Path(f"other/fake/flux/{number}.jpg"), quality=95)
        save_image(make_image(500 + number), Path(f"other/real/{number}.jpg"))
    assert run("detectors: [{model: m}]", data="other").record.rows[0].seen_test_images == 6


def test_train_reports_the_tpr_that_run_measures(train, run):
    out = train(SPLITS, "smooth")[1]
    line = run(SPLITS + "detectors: [smooth]").leaderboard[0]
    assert f"Expected TPR: {line['deployed_tpr']:.0%}" in " ".join(out.split())
    rates = json.loads(Path("m/model.json").read_text())["expected"]
    assert rates["false_alarms"] / rates["reals"] == line["deployed_fpr"]
