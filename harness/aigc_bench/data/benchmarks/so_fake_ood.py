"""So-Fake-OOD: Parquet with `image`, `mask`, `label`, `generator` and `filename`.

Its labels are class names, which the general rules read.
"""

from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.remote import HubFiles

_REVISION = "b4b34d16fda2020c2923a21d431d1ab3acbdbaff"
_FILES = ("data/test_image-*.parquet", "data/test-*.parquet")
_TEST = HubFiles("saberzl/So-Fake-OOD", _FILES, _REVISION)


class SoFakeOod(Benchmark):
    """Reddit, Tumblr and Bluesky photos against commercial generators, or tampered images."""

    card = BenchmarkCard(
        size="46 shards of 3 GB; test only; X and Instagram images are only links, not files",
        licence="CC BY-NC 4.0",
        citation="Huang et al., So-Fake, arXiv 2505.18660",
        access="open, on the Hugging Face hub",
        protocol="Papers give accuracy and F1 over three classes, not our two.",
    )
    subsets = {
        "paper": Subset("the image test split", [_TEST]),
        "tampered": Subset(
            "the real and tampered images of its test split", [_TEST], is_tampered=True
        ),
    }
