"""WildRF: `{train,val}/{0_real,1_fake}/` and `test/PLATFORM/{0_real,1_fake}/`."""

from collections.abc import Iterator, Sequence

from aigc_bench.data.benchmarks.forensynths import CLASSES
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import Address

_PLATFORMS = ("facebook", "reddit", "twitter")
_DRIVE = Address(
    "https://drive.google.com/file/d/1A0xoL44Yg68ixd-FuIJn2VC4vdZ6M2gn", name="WildRF.zip"
)


class WildRf(Benchmark):
    """Real and generated images as they were posted on Reddit, Twitter and Facebook."""

    card = BenchmarkCard(
        size="2,503 test images, and train and val",
        licence="research only (the authors' repository)",
        citation="Cavia et al., Real-Time Deepfake Detection in the Real-World, arXiv 2406.09398",
        access="open, on Google Drive",
        protocol="Papers average accuracy and AP over platforms: add `slices: [platform]`.",
    )
    subsets = {"paper": Subset("all three platforms", [_DRIVE], counts={"platform": 3})}

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        for directory in directories:
            *_, split, platform, label = "", "", *directory.names
            # A platform is not a generator, and the generators are not known.
            if split == "test" and platform in _PLATFORMS and label in CLASSES:
                yield directory, Reading(label, "", "test", columns={"platform": platform})
