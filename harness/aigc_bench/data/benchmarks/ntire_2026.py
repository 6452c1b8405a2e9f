"""NTIRE 2026: directories of images, each with a label file in which 1 is generated."""

import re
from dataclasses import replace

import pyarrow as pa

from aigc_bench.data.columns import concat_tables, is_in, set_column
from aigc_bench.data.csv_file import read_csv
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.layout import apply_label_names
from aigc_bench.data.sources.remote import HubFiles
from aigc_bench.data.sources.tree import Tree, list_images
from aigc_bench.plugins.source import Listing

_HUB = "deepfakesMSU/NTIRE-RobustAIGenDetection-"
_VAL_REVISION = "c762434ed33d1b31f0adaafaaacaab1f8459a969"
_TEST_REVISION = "7446d42c0ce38305cedc12e1a8ae7925ce2133dd"
_TRAIN_REVISION = "700b6d08a3268b1e7a191306dec7321dd953b12f"
_TRAIN = HubFiles(_HUB + "train", ("shard_*",), _TRAIN_REVISION, splits=("train",))
_VAL = HubFiles(_HUB + "val", ("val_images.zip", "val_labels.csv"), _VAL_REVISION)
_VAL_HARD = HubFiles(_HUB + "val", ("val_images_hard.zip", "val_hard_labels.csv"), _VAL_REVISION)
_TEST = HubFiles(_HUB + "test-public", ("test_images*", "test_labels.csv"), _TEST_REVISION)
# Each label file's directory of images, and its split.
_LABEL_FILES = {
    "labels.csv": ("images", "train"),
    "val_labels.csv": ("val_images", "val"),
    "val_hard_labels.csv": ("val_images_hard", "val"),
    "test_labels.csv": ("test_images", "test"),
}


class Ntire2026(Benchmark):
    """A challenge on robust detection. Half of each evaluation set is already degraded."""

    card = BenchmarkCard(
        size="2,500 public test, 10,000 val, 2,500 hard val and 277,000 train images",
        licence="none stated",
        citation="Gushchin et al., NTIRE 2026 Challenge on Robust AI-Generated Image Detection",
        access="open, on the Hugging Face hub",
        protocol="It ranks by one AUC over the degraded images, and names no generators.",
    )
    subsets = {
        "test": Subset(
            "the public test set",
            [_TEST, replace(_VAL, splits=("val",)), _TRAIN],
            counts={"path": 2500},
        ),
        "val": Subset("the validation set", [_VAL, _TRAIN], counts={"path": 10_000}),
        "val-hard": Subset("the hard validation set", [_VAL_HARD, _TRAIN], counts={"path": 2500}),
    }

    @classmethod
    def read_label_files(cls, tree: Tree) -> Listing | None:
        tables = []
        for directory, name in tree.find_files(*_LABEL_FILES):
            if name not in _LABEL_FILES or "image_name" not in (text := directory.text(name))[:999]:
                continue
            subset, split = _LABEL_FILES[name]
            rows = read_csv(text, directory.shown + name, ("image_name", "label"))
            # An archive may unpack one directory deeper, so any depth below the label file counts.
            depth = len(directory.parts)
            below = [d for d in tree.directories if d.parts[:depth] == directory.parts]
            images = list_images([d for d in below if subset in d.parts[depth:]] or below)
            # Others use these file names too, and their 0 and 1 may be reversed.
            is_shard = re.fullmatch(r"shard_\d+", (tree.root.name, *directory.parts)[-1])
            if is_shard or "is_distorted" in rows.column_names:
                rows = set_column(apply_label_names(rows, REAL, FAKE), "subset", subset)
                rows = set_column(rows, "split", split)
            names = rows["image_name"]
            tables.append(tree.join_files(rows.drop_columns("image_name"), names, images))
        if not tables:
            return None
        table = concat_tables(tables)
        if "is_distorted" not in table.column_names:
            return Listing(table)
        note = "Some images are already degraded. Add `slices: [is_distorted]` to separate them."
        return Listing(table, [note])

    def select_subset(self, table: pa.Table) -> pa.Table:
        """For a copy that holds every part."""
        if "subset" not in table.column_names:
            return table
        if self.subset in ("val", "val-hard"):
            excluded = ["test_images", "val_images_hard" if self.subset == "val" else "val_images"]
        else:
            excluded = ["val_images_hard"] if is_in(table["subset"], ["val_images"]).any() else []
        return table.filter(~is_in(table["subset"], excluded))
