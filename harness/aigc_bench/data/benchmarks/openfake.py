"""OpenFake: Parquet with `image`, `prompt`, `label` and `model`.

A real image's `model` is its source. The general rules read these columns.
"""

from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.remote import HubFiles

_HUB = "ComplexDataLab/OpenFake"
_REVISION = "00b2f0ae3f5f7684c4b00f794f4c500076a9355d"
# The main set has been in `data/` and in `core/`.
_TEST = HubFiles(_HUB, ("core/test-*.parquet", "data/test-*.parquet"), _REVISION)
_TRAIN_FILES = ("core/train-*.parquet", "core/val*.parquet", "data/train-*.parquet")
_TRAIN = HubFiles(_HUB, _TRAIN_FILES, _REVISION, splits=("train", "val"))


class OpenFake(Benchmark):
    """Political and news-like images by recent image generators, and by three video generators."""

    card = BenchmarkCard(
        size="about 90,000 test images; 3.4 TB with train",
        licence="CC BY-NC 4.0; an older card says CC BY-SA 4.0",
        citation="Livernoche et al., OpenFake, arXiv 2509.09495",
        access="open, on the Hugging Face hub",
        protocol="Papers give TPR for each generator, F1 and AUC.",
    )
    subsets = {
        "core": Subset("the main set", [_TEST, _TRAIN]),
        "reddit": Subset("images from Reddit", [HubFiles(_HUB, ("reddit/test-*",), _REVISION)]),
    }
