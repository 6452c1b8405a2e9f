"""Synthbuster: `synthbuster/GENERATOR/`, generated images only. RAISE-1k comes separately."""

from collections.abc import Iterator, Sequence

from aigc_bench.data.names import FAKE, REAL, normalise_name, parse_label
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import Address

_GENERATORS = ["dalle2", "dalle3", "firefly", "glide", "midjourney-v5"]
_GENERATORS += [f"stable-diffusion-{version}" for version in ("1-3", "1-4", "2", "xl")]
_ZENODO = "https://zenodo.org/records/10066460/files/"
_GRIP = "https://www.grip.unina.it/download/prog/DMimageDetection/"
_PARTS = [
    Address(_ZENODO + "synthbuster.zip", md5="0695bd328e16ea21c5c9cc2ae1d994ff"),
    Address(_GRIP + "real_RAISE_1k.zip", md5="a6aad7728226218f22a28b9c9aacaa2c"),
]


class Synthbuster(Benchmark):
    """Nine text-to-image models, prompted with descriptions of the RAISE-1k photographs."""

    card = BenchmarkCard(
        size="9 x 1,000 generated images (12.4 GB) and 1,000 real images",
        licence="CC BY-NC-SA 4.0; RAISE for non-commercial research",
        citation="Bammey, Synthbuster, IEEE Open Journal of Signal Processing, 2023",
        access="open, on Zenodo; the real images from GRIP at the University of Naples",
        protocol="Papers give AUC or balanced accuracy per generator, on shared real images.",
    )
    subsets = {"paper": Subset("nine generators, with GRIP's RAISE-1k", _PARTS, (), _GENERATORS)}

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        for directory in directories:
            name = directory.names[-1]
            if directory.is_inside("synthbuster") and not any(map(parse_label, directory.names)):
                if name in _GENERATORS:
                    yield directory, Reading(FAKE, name, directory.split)
                elif normalise_name(name) in ("realraise1k", "raise1k"):
                    yield directory, Reading(REAL, name, directory.split)
