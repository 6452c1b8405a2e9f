"""ForenSynths (CNNDetection): `test/GENERATOR/[CATEGORY/]{0_real,1_fake}/`.

Train and val are ProGAN only, so their directories name just the category.
"""

from collections.abc import Iterator, Sequence

from aigc_bench.data.lineages import look_up_generator
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.directory_tree import parse_directory_split
from aigc_bench.data.sources.layout import Folder, find_split_in_path
from aigc_bench.data.sources.remote import ByHand, HubFiles
from aigc_bench.data.walk import get_common_prefix

CLASSES = ("0_real", "1_fake")
CATEGORIES = {
    *("airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
}
_GENERATORS = {
    *("biggan", "crn", "cyclegan", "deepfake", "gaugan", "imle", "progan", "san", "seeingdark"),
    *("stargan", "stylegan", "stylegan2", "whichfaceisreal"),
}
_PROCESSED_PHOTOS = {"deepfake", "san", "seeingdark"}
_PROGAN_SPLITS = {"progan_train": "train", "progan_val": "val", "progan_testset": "test"}
_PROGAN_SPLITS |= {"train": "train", "val": "val"}
_HUB = "sywang/CNNDetection"
_REVISION = "f287cf3c3e92ca2e5451ce200bab8b6f5e0175b2"
PARTS = [
    HubFiles(_HUB, ("CNN_synth_testset.zip",), _REVISION),
    HubFiles(_HUB, ("progan_val.zip",), _REVISION, splits=("val",)),
    ByHand(
        "Training needs progan_train.7z.001 to .007 from "
        f"https://huggingface.co/datasets/{_HUB}, unpacked with 7-Zip down to a directory of "
        "categories",
        folder="train",
        splits=("train",),
    ),
]
NOT_IN_MAIN_TABLE = ("stylegan2", "whichfaceisreal")
_NOT_IN_EIGHT = ("crn", "imle", "san", "seeingdark", "whichfaceisreal")


def build_subset(description: str, excluded: Sequence[str] = ()) -> Subset:
    return Subset(description, PARTS, excluded, sorted(_GENERATORS.difference(excluded)))


class ForenSynths(Benchmark):
    """GANs and other convolutional generators, each with the photographs that it learnt from."""

    card = BenchmarkCard(
        size="about 90,000 test images by 13 generators; about 20 GB",
        licence="CC BY-NC-SA 4.0 (the authors' repository)",
        citation="Wang et al., CNN-generated images are surprisingly easy to spot, CVPR 2020",
        access="open, on the Hugging Face hub; the training set by hand",
        protocol="Papers train on ProGAN, and give the mean accuracy and AP over generators.",
    )
    subsets = {
        "13": build_subset("all 13 generators"),
        "11": build_subset("the 11 generators of the paper's main table", NOT_IN_MAIN_TABLE),
        "8": build_subset("the 8 generators of many later papers", _NOT_IN_EIGHT),
    }

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        directories = [f for f in directories if f.names[-1] in CLASSES and len(f.names) > 1]
        # One of ProGAN's categories is called `train`, and only its siblings tell it from a split.
        with_categories = {
            f.names[:-2] for f in directories if f.names[-2] in CATEGORIES - {"train"}
        }
        with_others = {f.names[:-2] for f in directories if f.names[-2] not in CATEGORIES}
        top = get_common_prefix([directory.names for directory in directories])
        for directory in directories:
            ancestors, name, label = directory.names[:-2], directory.names[-2], directory.names[-1]
            is_category = name in CATEGORIES and ancestors in with_categories
            parent = "".join(ancestors[-1:])
            # Below another generator's directory, `train/cat` is that generator's.
            is_near_top = len(ancestors) <= len(top) + 1 or directory.is_inside("progan")
            is_alone = ancestors not in with_others and not _has_other_generator(ancestors)
            if is_category and parent in _PROGAN_SPLITS and is_near_top and is_alone:
                yield directory, Reading(label, "progan", _PROGAN_SPLITS[parent])
            elif name in _GENERATORS and not look_up_generator(parent):
                yield directory, Reading(label, name, find_split_in_path(ancestors))
            elif parent in _GENERATORS and (is_category or _is_subject(name)):
                yield directory, Reading(label, parent, find_split_in_path(ancestors))

    @classmethod
    def remarks(cls, generators: set[str]) -> list[str]:
        if processed := ", ".join(sorted(generators & _PROCESSED_PHOTOS)):
            return [f"These are processed photographs, not full generations: {processed}."]
        return []


def _has_other_generator(names: Sequence[str]) -> bool:
    return any(look_up_generator(name) for name in names if not name.startswith("progan"))


def _is_subject(name: str) -> bool:
    """Such as CycleGAN's `apple` and StyleGAN's `bedroom`."""
    return name.isalpha() and not (parse_directory_split(name) or look_up_generator(name))
