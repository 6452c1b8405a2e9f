"""CIFAKE: `{train,test}/{REAL,FAKE}/`, or a Parquet mirror in which 0 is generated."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from aigc_bench.data.decode import UnreadableImageError, open_header
from aigc_bench.data.lineages import look_up_generator
from aigc_bench.data.names import FAKE, REAL, normalise_name, parse_label
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset, set_generator
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder, Shard, apply_label_names
from aigc_bench.data.sources.remote import HubFiles

_GENERATOR = "stable-diffusion-1-4"
_MIRROR = "dragonintelligence/CIFAKE-image-dataset"
_TEST = HubFiles(_MIRROR, ("*test*.parquet",))
_TRAIN = HubFiles(_MIRROR, ("*train*.parquet",), splits=("train", "val"))


class Cifake(Benchmark):
    """CIFAR-10 against Stable Diffusion 1.4. At 32 px, it is below most detectors' input size."""

    card = BenchmarkCard(
        size="20,000 test and 100,000 train images of 32 x 32 px",
        licence="MIT",
        citation="Bird and Lotfi, CIFAKE, IEEE Access, 2024",
        access="open, from a third party's mirror on the Hugging Face hub",
        protocol="Papers train on its train split, and give the accuracy on test.",
    )
    subsets = {"paper": Subset("the whole set", [_TEST, _TRAIN], counts={"path": 20_000})}

    @classmethod
    def read_shard(cls, shard: Shard) -> pa.Table | None:
        is_cifake = any("cifake" in normalise_name(name) for name in shard.names)
        if not is_cifake or shard.columns != {"image", "label"}:
            return None
        table = shard.table
        # Other copies may number the classes the other way, so they need their own metadata.
        if _MIRROR.rpartition("/")[2] in shard.names:
            table = apply_label_names(table, FAKE, REAL)
        return set_generator(table, _GENERATOR)

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        for entry in directories:
            if parse_label(entry.names[-1]) != FAKE or any(map(look_up_generator, entry.names)):
                continue
            if entry.is_inside("cifake") or (len(directories) <= 4 and _has_cifake_layout(entry)):
                yield entry, Reading(entry.names[-1], _GENERATOR, entry.split)


def _has_cifake_layout(entry: Folder) -> bool:
    if entry.names[-2:] in (("train", "FAKE"), ("test", "FAKE")):
        with suppress(UnreadableImageError):
            first = entry.directory.ref(entry.directory.image_names[0])
            return open_header(first.read()).size == (32, 32)
    return False
