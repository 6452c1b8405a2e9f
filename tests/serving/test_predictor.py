import gc
import io
import json
import re
import runpy
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import aigc_bench
from aigc_bench import Assessment, Detector, InputError, ModelCard
from support import PLUGINS, ROOT, make_image, make_plugin, save_image, write_text

RELEASED_MODEL = ROOT / "tests/released/format-1/model"


class Brightness(Detector):
    """A published detector whose logit is the mean level minus `centre`."""

    centre: float = 128
    has_probability: bool = True

    def model_card(self):
        return ModelCard(
            paper="", licence="", allows_commercial_use=None, trained_on=[], verified="unverified"
        )

    def score(self, batch):
        if any(image.shape[2] == 77 for image in batch.images):
            raise ValueError("width 77")
        return [image.float().mean().item() - self.centre for image in batch.images]

    def assess(self, batch):
        return [
            Assessment(x, 1 / (1 + np.exp(-x)) if self.has_probability else None)
            for x in self.score(batch)
        ]


class Stateful(Brightness):
    """Gives wrong scores if two batches overlap."""

    def score(self, batch):
        self.scores = super().score(batch)
        time.sleep(0.001)
        return self.scores


BRIGHTNESS = make_plugin(brightness=Brightness, stateful=Stateful)


def list_files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_predict_equals_detect_for_every_input_type(predictor, mode):
    image = make_image(7).convert(mode)
    if mode == "RGBA":
        image.putalpha(make_image(8).convert("L"))
    path = save_image(image, Path("a.png"))
    (expected,) = aigc_bench.detect(path, model="model", plugins=[PLUGINS])
    data, array = path.read_bytes(), np.asarray(image)
    with Image.open(path) as opened:
        in_memory = [data, bytearray(data), opened, image, array, np.asfortranarray(array)]
        detections = predictor.predict([path, "a.png", *in_memory])
    assert expected.verdict and expected.calibrated
    assert detections == [expected] * 2 + [replace(expected, path=None)] * len(in_memory)


def test_exif_orientation_applies_to_a_loaded_pil_image(predictor):
    exif = Image.Exif()
    exif[274] = 6
    with Image.open(save_image(make_image(0), Path("a.jpg"), exif=exif)) as image:
        image.load()
        loaded, file, unrotated = predictor.predict([image, "a.jpg", np.asarray(image)])
    assert loaded.score == file.score != unrotated.score


def test_random_draws_follow_the_file_or_else_the_ppm_encoding(train_model):
    train_model("checksum")
    png, ppm = (save_image(make_image(0), Path(name)) for name in ("a.png", "a.ppm"))
    expected = [d.score for d in aigc_bench.detect([png, ppm], model="model", plugins=[PLUGINS])]
    with Image.open(png) as opened:
        inputs = [png.read_bytes(), opened, make_image(0), np.asarray(make_image(0))]
        detections = aigc_bench.load_model("model", plugins=[PLUGINS]).predict(inputs)
    assert [d.score for d in detections] == [expected[0]] * 2 + [expected[1]] * 2


def test_one_image_or_a_stacked_array_needs_no_list(predictor):
    path, array = save_image(make_image(0), Path("a.png")), np.asarray(make_image(0))
    for value in (path, "a.png", path.read_bytes(), make_image(0), array):
        assert [bool(d.verdict) for d in predictor.predict(value)] == [True]
    assert len(predictor.predict(np.stack([array] * 5))) == 5
    assert predictor.predict([]) == []


def test_a_bad_input_costs_no_other(predictor):
    data = save_image(make_image(0), Path("a.png")).read_bytes()
    (closed := make_image(0)).close()
    with Image.open("a.png") as unloaded:
        pass
    bad_inputs = [
        (b"", "empty"),
        (b"text", "not an image"),
        (data[:200], "truncated"),
        ("absent.png", "No such file"),
        ("nul\0.png", "null"),
        (None, "got NoneType"),
        (np.zeros((32, 32, 3)), "got float64"),
        (np.zeros((3, 32, 32), np.uint8), "of shape (3, 32, 32)"),
        (np.zeros((0, 32, 3), np.uint8), "no pixels"),
        (closed, "closed"),
        (unloaded, "damaged"),
    ]
    *bad, good = predictor.predict([*(value for value, _ in bad_inputs), data])
    for detection, (_, message) in zip(bad, bad_inputs, strict=True):
        assert message in detection.error and (detection.score, detection.verdict) == (None, None)
    assert [good] == predictor.predict(data)


def test_many_detector_failures_do_not_disable_the_predictor():
    predictor = aigc_bench.load_model("brightness", plugins=BRIGHTNESS)
    *bad, good = predictor.predict([make_image(0, (77, 32))] * 50 + [make_image(0)])
    assert all("width 77" in d.error and d.verdict is None for d in bad) and good.verdict


def test_threads_get_the_serial_results():
    predictor = aigc_bench.load_model("stateful", plugins=BRIGHTNESS)
    images = [make_image(seed) for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert [d for (d,) in pool.map(predictor.predict, images)] == predictor.predict(images)


def test_loading_and_predicting_print_and_write_nothing(capfd):
    path = save_image(make_image(0), Path("a.png"))
    files_before = list_files()
    with aigc_bench.load_model(RELEASED_MODEL) as predictor:
        assert predictor.predict([path, b"text"])[0].verdict
    assert capfd.readouterr() == ("", "") and list_files() == files_before
    with pytest.raises(InputError, match="closed"):
        predictor.predict(path)


def test_calls_retain_no_memory(predictor):
    files = [save_image(make_image(n), Path("a.png")).read_bytes() for n in range(200)]
    predictor.predict(files[:20])
    tracemalloc.start()
    for data in files:
        predictor.predict([data, data[:99]])
    gc.collect()
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 100 * len(files)


def test_a_published_detector_uses_its_authors_threshold():
    image = make_image(0)
    path, level = save_image(image, Path("a.png")), np.mean(image)
    for offset, verdict in ((-1, "flag"), (1, "clear")):
        options = {"settings": {"centre": float(level + offset)}, "plugins": BRIGHTNESS}
        (detection,) = aigc_bench.detect(path, detector="brightness", **options)
        assert (detection.verdict, detection.threshold, detection.calibrated) == (verdict, 0, False)
        assert detection.score == pytest.approx(-offset, abs=1e-3)
        assert aigc_bench.load_model("brightness", **options).predict(path) == [detection]


def test_detect_says_that_a_published_detector_is_not_calibrated(cli):
    weights = Path(ROOT.parent, "shared/weights/ferretnet-s/ferretnet-s-median-3.pth")
    if not weights.exists():
        pytest.skip("../shared is absent")
    image = ROOT / "suites/sampler/fake/boogu/000.webp"
    options = "--set", "variant=s", "--set", f"checkpoint={weights}", "--precision", "fp32"
    status, out, err = cli("detect", image, "--detector", "ferretnet", *options, "--json")
    assert status == 0 and "ferretnet is not calibrated" in err
    assert json.loads(out)["score"] == pytest.approx(-7.51261, abs=1e-3)


def test_names_that_give_no_threshold_are_refused(cli):
    with pytest.raises(InputError, match="Did you mean 'ferretnet'"):
        aigc_bench.load_model("feretnet")
    with pytest.raises(InputError, match="calibrate rigid"):
        aigc_bench.load_model("rigid")
    with pytest.raises(InputError, match="no published threshold"):
        aigc_bench.load_model("brightness", settings={"has_probability": False}, plugins=BRIGHTNESS)
    write_text(Path("npr/model.json"), "{}")
    with pytest.raises(InputError, match="both a model directory and a detector"):
        aigc_bench.load_model("npr")
    assert "either --model DIR or --detector" in cli("detect", ".")[2]


def test_the_fastapi_example():
    from fastapi.testclient import TestClient

    example = re.search(r"```python\n(# app.py\n.*?)```", read_manual(), re.S)[1]
    Path("model").symlink_to(RELEASED_MODEL)
    app = runpy.run_path(write_text(Path("app.py"), example))["app"]
    path = save_image(make_image(0), Path("a.png"))
    (expected,) = aigc_bench.detect(path, model="model")
    with TestClient(app) as client:
        good, bad = (
            client.post("/detect", files={"image": io.BytesIO(data)})
            for data in (path.read_bytes(), b"text")
        )
    assert (good.json()["score"], good.json()["verdict"]) == (expected.score, expected.verdict)
    assert bad.status_code == 422 and "not an image" in bad.text


def read_manual():
    return (ROOT / "docs/serving.md").read_text()
