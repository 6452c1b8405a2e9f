"""UniversalFakeDetect: ForenSynths, and `diffusion_datasets/NAME/` with one class in each."""

import re
from collections.abc import Iterator, Sequence

from aigc_bench.data.benchmarks import forensynths
from aigc_bench.data.lineages import UNCONFIRMED
from aigc_bench.data.names import PAIRED_SEPARATOR
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import Address

_PAIRED_WITH_LAION = re.compile(r"dalle|(ldm|glide)_\d\w+")
_GENERATORS = ["dalle", "glide_100_10", "glide_100_27", "glide_50_27", "guided"]
_GENERATORS += ["ldm_100", "ldm_200", "ldm_200_cfg"]
_URL = "https://drive.google.com/file/d/1FXlGIRh_Ud3cScMgSVDbEWmPDmjcrm1t"
_DRIVE = Address(_URL, name="diffusion/diffusion_datasets.zip")


class UniversalFakeDetect(Benchmark):
    """ForenSynths with eight sets from diffusion and autoregressive models."""

    card = BenchmarkCard(
        size="8 sets of 1,000 generated images and 2,000 real ones, beside ForenSynths' 20 GB",
        licence="none found",
        citation="Ojha et al., Towards Universal Fake Image Detectors, CVPR 2023",
        access="open, on Google Drive; ForenSynths from the Hugging Face hub",
        protocol="Papers train on ProGAN, and give the mean accuracy and AP over 19 sets.",
    )
    subsets = {
        "paper": Subset(
            "11 sets of ForenSynths and the 8 newer ones",
            [_DRIVE, *forensynths.PARTS],
            forensynths.NOT_IN_MAIN_TABLE,
            [*forensynths.ForenSynths.subsets["11"].generators, *_GENERATORS],
        ),
        "diffusion": Subset("the 8 newer sets", [_DRIVE], generators=_GENERATORS),
    }

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        fakes = {f: f.names[-2] for f in directories if f.names[1:] and f.names[-1] == "1_fake"}
        partners = {
            "imagenet": sorted({"guided"} & set(fakes.values())),
            "laion": sorted(set(filter(_PAIRED_WITH_LAION.fullmatch, fakes.values()))),
        }
        for directory in directories:
            source, label = ("", *directory.names)[-2:]
            if label == "0_real" and (paired := PAIRED_SEPARATOR.join(partners.get(source, ()))):
                yield directory, Reading(label, source, directory.split, paired=paired)
        for directory, name in fakes.items():
            # Its `dalle` is taken for DALL-E mini, which decodes with a VQGAN.
            if name == "dalle" and (
                len(partners["laion"]) > 1 or "diffusion_datasets" in directory.names
            ):
                yield (
                    directory,
                    Reading("1_fake", name, directory.split, lineage="vqgan" + UNCONFIRMED),
                )
