from functools import partial

import numpy as np
import pytest
from PIL import Image

import attack_plugins
from support import PLUGINS, make_image, save_image


@pytest.fixture
def levels(tmp_path):
    """Writes images of these mean levels, by path. A linear detector's score is about the level."""
    levels = {f"real/{index}.png": 100 + index for index in range(12)}
    levels |= {f"fake/sdxl/{index}.png": 112 + 2 * index for index in range(12)}
    for seed, (path, level) in enumerate(levels.items()):
        texture = np.asarray(make_image(seed, (18, 12), roughness=10)) // 4
        pixels = texture - np.rint(texture.mean()) + level
        save_image(Image.fromarray(pixels.astype(np.uint8)), tmp_path / "data" / path)
    attack_plugins.Linear.gradient_calls.clear()
    attack_plugins.Invert.calls.clear()
    return levels


@pytest.fixture
def run(run, levels):
    return partial(run, plugins=[PLUGINS, attack_plugins], precision="fp32")
