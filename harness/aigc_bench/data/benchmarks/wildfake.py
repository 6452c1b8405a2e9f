"""WildFake: `Images/` at varying depth, described by `label_csv_files/SUBSET.csv`."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import concat_tables, factorize, map_unique, set_column
from aigc_bench.data.csv_file import read_csv
from aigc_bench.data.lineages import is_known_generator
from aigc_bench.data.names import FAKE, REAL, normalise_name
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.layout import apply_label_names
from aigc_bench.data.sources.remote import ByHand
from aigc_bench.data.sources.tree import Tree, normalise_paths
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.plugins.source import Listing

MAX_MISSING_LEVELS = 2
_COLUMNS = ("image_path", "isfake", "architecture", "weight", "isadvanced")
# These directories hold two models each: the older is `Typical`, the newer `Advanced`.
_TWO_MODELS = {
    "dalle": ("dalle2", "dalle3"),
    "midjourney": ("mjv4", "mjv5"),
    "originalsd": ("originsd", "sdxl"),
}
# Alone, these words name no base model.
_BUILT_ON_STABLE_DIFFUSION = {
    **dict.fromkeys(("controlnet", "lora", "lycris"), "SDwithAdaptor"),
    **dict.fromkeys(("dreambooth", "finetune"), "personalizedSD"),
}
_MODELSCOPE = ByHand(
    "Download label_csv_files/ and the zips that you want under Images/, in their directories, "
    "from https://modelscope.cn/datasets/hy2628982280/WildFake"
)


class WildFake(Benchmark):
    """GANs, diffusion and other models, partly collected from art communities."""

    card = BenchmarkCard(
        size="about 3.7 million images, in subsets that can be fetched one by one",
        licence="not checked",
        citation="Hong et al., WildFake, AAAI 2025",
        access="by hand, from ModelScope",
        protocol="Papers give accuracy, AP and AUC for each generator.",
    )
    subsets = {"present": Subset("the subsets that were downloaded", [_MODELSCOPE])}

    @classmethod
    def read_label_files(cls, tree: Tree) -> Listing | None:
        files = [(d, n) for d, n in tree.find_files(".csv") if d.parts[-1:] == ("label_csv_files",)]
        if not files:
            return None
        images = tree.list_images_below((*files[0][0].parts[:-1], "Images"))
        images = set_column(images, "name", _strip_packaging(images["name"]))
        tables, absent = [], []
        for directory, name in files:
            rows = read_csv(directory.text(name), directory.shown + name, _COLUMNS)
            paths = _strip_packaging(normalise_paths(rows["image_path"]))
            paths = _match_unpacked_paths(paths, images["name"])
            if not pc.any(pc.is_in(paths, images["name"])).as_py():
                absent.append(name)
                continue
            kinds = pc.binary_join_element_wise(name[:-4], *rows.select(_COLUMNS[1:]).columns, "\n")
            rows = set_column(
                rows,
                "generator",
                map_unique(kinds, lambda kind: _infer_generator(*kind.split("\n"))),
            )
            rows = apply_label_names(set_column(rows, "label", rows["isfake"]), REAL, FAKE)
            tables.append(
                tree.join_files(rows.drop_columns(["image_path", "isfake"]), paths, images)
            )
        note = f"No images were found for these label files: {format_truncated_list(absent)}."
        return Listing(concat_tables(tables), [note] if absent else [])


def _strip_packaging(paths: pa.Array) -> pa.Array:
    """Drops the directories that only packing adds: `part_1/`, and `coco/` above `coco/`."""

    def strip_directory(directory: str) -> str:
        names = [name for name in directory.split("/") if not re.fullmatch(r"part_?\d+", name)]
        return "/".join(name for name, _ in itertools.groupby(names))

    directories = map_unique(pc.replace_substring_regex(paths, "/?[^/]*$", ""), strip_directory)
    return pc.binary_join_element_wise(
        directories, pc.replace_substring_regex(paths, "^.*/", ""), "/"
    )


def _match_unpacked_paths(listed: pa.Array, present: pa.Array) -> pa.Array:
    """The members of a `part_N.zip` lack the last directories that the label files name.

    A file is looked for higher up only if no other listed file would then have the same path.
    """
    shorter = listed
    for _ in range(MAX_MISSING_LEVELS):
        is_missing = pc.invert(pc.is_in(listed, present))
        if not pc.any(is_missing).as_py():
            break
        shorter = pc.replace_substring_regex(shorter, "[^/]+/([^/]+)$", r"\1")
        codes, _ = factorize(shorter)
        is_unique = pa.array(np.bincount(codes)[codes] == 1)
        is_present = pc.and_(pc.and_(is_missing, is_unique), pc.is_in(shorter, present))
        listed = pc.if_else(is_present, shorter, listed)
    return listed


def _infer_generator(
    subset: str, is_fake: str, architecture: str, weight: str, is_newer: str
) -> str:
    if is_fake == "0":
        return subset.removeprefix("real_")
    for name in map(normalise_name, (architecture, weight)):
        if name in _TWO_MODELS:
            return _TWO_MODELS[name][is_newer == "1"]
    if family := _BUILT_ON_STABLE_DIFFUSION.get(normalise_name(subset)):
        return f"{family}_{subset}"
    return next(filter(is_known_generator, (subset, weight, architecture)), architecture or subset)
