import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import aigc_bench
from support import PLUGINS, make_image, save_image

WINDOW = "prepare: [{use: window, size: 20}]\ntarget_fpr: 0.1"
OPTIONS = {"plugins": [PLUGINS], "workers": 0}


def save_photos(count, size):
    return [
        save_image(make_image(500 + n, size, 30), Path(f"photos/{n}.png")) for n in range(count)
    ]


def test_tiles_find_a_region_that_the_central_window_misses(train_model, cli):
    train_model(text=WINDOW)
    photos = save_photos(39, (80, 40))
    edited = make_image(0, (80, 40), 60)
    edited.paste(make_image(1, (20, 20), 2), (60, 20))
    edited.paste("white", (0, 0, 20, 20))
    save_image(edited, Path("edited.png"))
    (central,) = aigc_bench.detect("edited.png", model="model", **OPTIONS)
    assert (central.verdict, central.box, central.examined_fraction) == ("clear", None, 1 / 8)
    command = "detect", "edited.png", "--tiles", "--plugin", PLUGINS, "--model"
    assert "calibrate" in cli(*command, "model")[2]

    aigc_bench.calibrate("model", data="photos", out="new", tiles=True, **OPTIONS)
    line = json.loads(cli(*command, "new", "--json")[1])
    assert (line["verdict"], line["box"]) == ("flag", [60, 20, 80, 40])
    assert line["examined_fraction"] == 7 / 8 and "60,20,80,40" in cli(*command, "new")[1]
    predictor = aigc_bench.load_model("new", tiles=True, plugins=[PLUGINS])
    assert [d.verdict for d in predictor.predict(photos)].count("flag") == 3
    flat, tiny = predictor.predict([Image.new("RGB", (80, 40)), make_image(0, (1, 5000))])
    assert (flat.verdict, flat.examined_fraction) == ("review", 0) and tiny.verdict != "clear"


def test_a_detector_of_whole_images_cannot_be_tiled():
    with pytest.raises(aigc_bench.InputError, match="no tile size"):
        aigc_bench.calibrate("smooth", data="photos", out="new", tiles=True, **OPTIONS)


def test_a_windowed_model_is_calibrated_on_the_mean_that_predict_gives(train_model):
    train_model("{use: smooth, windows: 3}", WINDOW)
    photos = save_photos(19, (80, 60))
    record = aigc_bench.calibrate("model", data="photos", out="new", **OPTIONS).record
    arrays = [np.asarray(Image.open(photo)) for photo in photos]
    detections = aigc_bench.load_model("new", plugins=[PLUGINS]).predict(arrays)
    assert sorted(d.score for d in detections)[-2] == pytest.approx(record.threshold)
    assert 400 / 4800 < detections[0].examined_fraction <= 1200 / 4800
