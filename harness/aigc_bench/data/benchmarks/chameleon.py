"""Chameleon: `Chameleon/test/{0_real,1_fake}/`, with no generator labels."""

from collections.abc import Iterator, Sequence

from aigc_bench.data.names import normalise_name
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import ByHand

_REQUEST = ByHand("Ask its authors for it, as https://github.com/shilinyan99/AIDE describes")


class Chameleon(Benchmark):
    """Images from art communities that people took for photographs, against stock photographs."""

    card = BenchmarkCard(
        size="14,863 real and 11,170 generated images; test only",
        licence="academic use only",
        citation="Yan et al., A Sanity Check for AI-generated Image Detection, ICLR 2025",
        access="by request to its authors",
        protocol="Papers give one accuracy over all images, and that of each class.",
    )
    subsets = {"paper": Subset("the whole test set", [_REQUEST], counts={"path": 26_033})}

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        for directory in directories:
            is_test_class = directory.names[-2:] in (("test", "0_real"), ("test", "1_fake"))
            if is_test_class and "chameleon" in map(normalise_name, directory.names):
                yield directory, Reading(directory.names[-1], "Chameleon", "test")
