from pathlib import Path

import pytest

import aigc_bench
from support import PLUGINS, write_text


@pytest.fixture
def train_model(data):
    """Saves a toy detector whose threshold is set on the 30 real images of `data`."""

    def train(entry="smooth", text="target_fpr: 0.1", **options):
        suite = write_text(Path("train.yaml"), f"{text}\ndetectors: [{entry}]")
        options = {"plugins": [PLUGINS], "workers": 0, "data": data} | options
        return aigc_bench.train(suite, out="model", **options)

    return train


@pytest.fixture
def predictor(train_model):
    with aigc_bench.load_model(train_model().folder, plugins=[PLUGINS]) as loaded:
        yield loaded
