"""AIGIBench: a zip for each `test/GENERATOR/{0_real,1_fake}/`.

Train and val hold ProGAN by its categories, and `sdv1.4`.
"""

from collections.abc import Iterator, Sequence

from aigc_bench.data.benchmarks.forensynths import CATEGORIES, CLASSES
from aigc_bench.data.lineages import is_known_generator
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.directory_tree import parse_directory_split
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import HubFiles

_HUB = "HorizonTEL/AIGIBench"
_REVISION = "e44ec40efe5117a5ccdaa6ff0e89ed934d03d310"
_FACE_SWAPS = ("BlendFace", "E4S", "FaceSwap", "InSwap", "SimSwap")
_NO_SWAPS = (
    *("ProGAN", "R3GAN", "StyleGAN3", "StyleGAN-XL", "StyleSwim", "WFIR", "DALLE-3", "FLUX1-dev"),
    *("GLIDE", "Imagen3", "Midjourney", "SD3", "SDXL", "BLIP", "Infinite_ID", "InstantID"),
    *("IP_Adapter", "PhotoMaker", "CommunityAI", "SocialRF"),
)
_FOR_FITTING = [HubFiles(_HUB, (split,), _REVISION, splits=(split,)) for split in ("train", "val")]
_TEST = HubFiles(_HUB, ("test",), _REVISION)
_TEST_20 = HubFiles(_HUB, ("test",), _REVISION, tuple(f"test/{name}.*" for name in _FACE_SWAPS))


class AigiBench(Benchmark):
    """25 balanced test sets: GANs, diffusion, face swaps, personalised models and social media."""

    card = BenchmarkCard(
        size="25 test sets in 176 GB; 220 GB with train and val",
        licence="CC BY-NC-SA 4.0",
        citation="Li et al., Is Artificial Intelligence Generated Image Detection a Solved "
        "Problem?, NeurIPS 2025",
        access="open, on the Hugging Face hub",
        protocol="Papers train on ProGAN and Stable Diffusion 1.4, and give mean accuracy and AP.",
    )
    subsets = {
        "25": Subset("all 25 test sets", [_TEST, *_FOR_FITTING], (), _NO_SWAPS + _FACE_SWAPS),
        "20": Subset("20 sets; no face swaps", [_TEST_20, *_FOR_FITTING], _FACE_SWAPS, _NO_SWAPS),
    }

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        for entry in directories:
            parts = entry.directory.parts
            depth = next((depth for depth, name in enumerate(parts) if name in CLASSES), 0)
            name = parts[depth - 1] if depth else ""
            if name and entry.is_inside("aigibench") and not parse_directory_split(name):
                if entry.split in ("train", "val") and name in CATEGORIES:
                    yield entry, Reading(parts[depth], "ProGAN", entry.split)
                elif is_known_generator(name):
                    yield entry, Reading(parts[depth], name, entry.split)
