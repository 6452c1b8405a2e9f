"""SID_Set: Parquet with `img_id`, `image`, `mask` and `label`, or a directory for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from aigc_bench.data.lineages import look_up_generator
from aigc_bench.data.names import FAKE, REAL, TAMPERED, parse_label
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset, set_generator
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.directory_tree import parse_directory_split
from aigc_bench.data.sources.layout import Folder, Shard, apply_label_names
from aigc_bench.data.sources.remote import Address, HubFiles

_HUB = "saberzl/SID_Set"
_DRIVE = "https://drive.google.com/file/d/1_ivsEV5e14efuv93tJgXjWOondYnEC2G"
_REVISION = "dc03ead57929879319ce30a82bfcfb8d317b10bd"
_TRAIN = HubFiles(_HUB, ("*train-*.parquet",), _REVISION, splits=("train",))
_VAL = HubFiles(_HUB, ("*validation-*.parquet",), _REVISION)
_VAL_PARTS = [_VAL, replace(_TRAIN, splits=("train", "val"))]
_TEST_PARTS = [Address(_DRIVE, name="test.zip"), replace(_VAL, splits=("val",)), _TRAIN]
_GENERATOR = "full_synthetic"


class SidSet(Benchmark):
    """Photographs against FLUX images or, as another subset, against tampered photographs."""

    card = BenchmarkCard(
        size="210,000 train, 30,000 val and 60,000 test images; 140 GB on the hub",
        licence="CC BY 4.0",
        citation="Huang et al., SIDA, CVPR 2025",
        access="open, on the Hugging Face hub; the test split on Google Drive",
        protocol="Papers give accuracy and F1 over three classes, not our two.",
    )
    subsets = {
        "val": Subset("its validation split", _VAL_PARTS, counts={"path": 30_000}),
        "test": Subset("its test split", _TEST_PARTS, counts={"path": 60_000}),
        "tampered": Subset(
            "the real and tampered images of its validation split",
            _VAL_PARTS,
            counts={"path": 20_000},
            is_tampered=True,
        ),
        "tampered-test": Subset(
            "the real and tampered images of its test split",
            _TEST_PARTS,
            counts={"path": 40_000},
            is_tampered=True,
        ),
    }

    @classmethod
    def read_shard(cls, shard: Shard) -> pa.Table | None:
        if not {"img_id", "image", "mask", "label"} <= shard.columns:
            return None
        table = apply_label_names(shard.table, REAL, FAKE, TAMPERED)
        return set_generator(table, _GENERATOR)

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        directories = [entry for entry in directories if entry.names[-1] == _GENERATOR]
        parents = {tuple(n for n in d.names if not parse_directory_split(n)) for d in directories}
        # Its classes lie directly in its splits. Any further level would name generators.
        for entry in directories if len(parents) == 1 else ():
            if not any(parse_label(n) == REAL or look_up_generator(n) for n in entry.names[:-1]):
                yield entry, Reading(_GENERATOR, _GENERATOR, entry.split)
