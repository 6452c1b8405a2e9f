from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import aigc_bench
from aigc_bench.report.heat_map import MARGIN, PANEL_SIDE
from support import PLUGINS, make_image, save_image, write_text


def test_the_tile_map_is_brightest_on_the_edited_region(train_model):
    train_model(text="prepare: [{use: window, size: 20}]\ntarget_fpr: 0.1")
    for index in range(10):
        save_image(make_image(500 + index, (80, 40), 30), Path(f"photos/{index}.png"))
    aigc_bench.calibrate(
        "model", data="photos", out="new", tiles=True, plugins=[PLUGINS], workers=0
    )
    edited = make_image(0, (80, 40), 60)
    edited.paste(make_image(1, (20, 20), 2), (60, 20))
    files = [
        save_image(edited, Path("edited.png")),
        save_image(Image.new("RGB", (80, 40)), Path("flat.png")),
        write_text(Path("bad.png"), "text"),
    ]
    options = {"model": "new", "tiles": True, "plugins": [PLUGINS]}
    actual, flat, bad = aigc_bench.explain(files, out="why", **options)
    (detection,) = aigc_bench.detect(files[0], **options)
    assert (actual.score, actual.verdict) == (detection.score, "flag")
    assert (flat.score, flat.verdict) == (None, "review") and bad.error and not bad.picture

    left, top = PANEL_SIDE + 2 * MARGIN, MARGIN
    panel = Image.open(actual.picture).crop((left, top, left + PANEL_SIDE, top + PANEL_SIDE // 2))
    brightness = np.asarray(panel.convert("L").reduce(PANEL_SIDE // 4))
    assert np.argwhere(brightness == brightness.max()).tolist() == [[1, 3]]


def test_the_tile_map_needs_a_model():
    with pytest.raises(aigc_bench.InputError, match="--tiles needs --model"):
        aigc_bench.explain("picture.png", out="why", tiles=True)
