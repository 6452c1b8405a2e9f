"""RRDataset: `{original,transfer,redigital}/{real,ai}/`, three versions of the same images."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa

from aigc_bench.data.columns import is_in
from aigc_bench.data.names import parse_label
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.directory_tree import parse_directory_split
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import Address

_SCENARIOS = ("original", "transfer", "redigital")
_ZENODO = "https://zenodo.org/records/14963880/files/"
_PARTS = [
    Address(_ZENODO + "RRDataset_test.tar.gz", md5="13c3ff3d61986170cc0c8cf76a35cd4b"),
    Address(
        _ZENODO + "RRDataset_original_train_val.tar.gz",
        md5="2f4498c3690d8f4c7a30d2e41dd34500",
        splits=("train", "val"),
    ),
]


class RrDataset(Benchmark):
    """The same images as made, as sent through apps, and as photographed again."""

    card = BenchmarkCard(
        size="3 x 17,000 test images in 20.1 GB; train and val 2.2 GB",
        licence="CC BY 4.0",
        citation="Li et al., Bridging the Gap Between Ideal and Real-world Evaluation, ICCV 2025",
        access="open, on Zenodo",
        protocol="Papers give the accuracy in each scenario: add `slices: [scenario]`.",
    )
    subsets = {"paper": Subset("all three scenarios", _PARTS, counts={"path": 51_000})}
    subsets |= {
        name: Subset(f"the scenario {name}", _PARTS, counts={"path": 17_000}) for name in _SCENARIOS
    }

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        directories = [f for f in directories if f.names[1:] and parse_label(f.names[-1])]
        has_all_three = set(_SCENARIOS) <= {directory.names[-2] for directory in directories}
        for directory in directories:
            scenario, label = directory.names[-2:]
            if scenario in _SCENARIOS and (has_all_three or directory.is_inside("rrdataset")):
                group_of = partial(_get_group, parse_label(label))
                columns = {"scenario": scenario}
                yield directory, Reading(label, "", "test", columns=columns, group_of=group_of)
            elif directory.is_inside("rrdataset") and parse_directory_split(scenario):
                yield directory, Reading(label, "", parse_directory_split(scenario))

    def select_subset(self, table: pa.Table) -> pa.Table:
        if self.subset not in _SCENARIOS or "scenario" not in table.column_names:
            return table
        return table.filter(is_in(table["scenario"].fill_null(""), (str(self.subset), "")))


def _get_group(label: str | None, file: str) -> str:
    """`transfer_real_000001.png` is a version of `real_000001.jpg`."""
    return f"{label}/{re.sub(r'^(transfer|redigital)_', '', PurePosixPath(file).stem)}"
