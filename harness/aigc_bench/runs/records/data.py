"""The stored description of a dataset."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from aigc_bench.io.errors import InputError
from aigc_bench.runs.records.base import Record


class ImageCount(Record):
    split: str
    label: str
    lineage: str
    generator: str
    images: int


class SmallImages(Record):
    window: int
    label: str
    images: int


class NamedImage(Record):
    path: str
    reason: str


class ExclusionRecord(Record):
    kind: str
    label: str
    count: int
    images: list[NamedImage]


class NearDuplicates(Record):
    count: int
    images: list[NamedImage]


@dataclass(frozen=True)
class AssignmentRecord:
    """How the images were split. A suite's `splits: {from: RUN}` repeats it."""

    by: Literal["lineage", "group", "data"]
    seed: int
    shares: dict[str, float]
    lineages: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    """The data's own splits that serve as another split."""
    carves_val: bool = False
    """Whether a part of train serves as val."""
    is_pinned: bool = False
    note: str = ""


class LeakRecord(Record):
    outcome: Literal["clean", "leaking", "unverified"]
    shared: list[str]
    """Each lineage that is in several splits, with its generators in each."""
    unknown: list[str]
    """Lineages whose decoder is unknown or unconfirmed, and so may be in several splits."""

    def require_no_leak(self, source: str) -> None:
        if self.outcome == "leaking":
            raise InputError(
                f"{source}: the split is declared `by: lineage`, but it is leaking:\n  "
                + "\n  ".join(self.shared)
                + "\nMove those generators, add `own: false` to assign new splits, or remove `by` "
                "to keep the data's split with its seen lineages marked."
            )


class Shortcut(Record):
    """How well one metadata feature predicts the label."""

    fact: str
    auc: float | None = None
    low: float | None = None
    high: float | None = None
    fakes_are: str = ""
    is_shortcut: bool = False
    remedy: str


class DataRecord(Record):
    fingerprint: str
    demonstration: bool
    counts: list[ImageCount]
    smaller_than_window: list[SmallImages]
    left_out: list[ExclusionRecord]
    missing_generators: list[str] = []
    """Generators of the benchmark, or of the complete test split, with no test image here."""
    near_duplicates: NearDuplicates | None
    """None if they were not searched for."""
    assignment: AssignmentRecord
    leaks: LeakRecord
    shortcuts: list[Shortcut]
    notes: list[str]

    def list_training_generators(self, lineages: Collection[str]) -> list[str]:
        """The generators of these lineages in train and val."""
        counts = (n for n in self.counts if n.split != "test" and n.lineage in lineages)
        return sorted({count.generator for count in counts} - {""})
