"""A numbered, frozen definition of what every entry measures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aigc_bench.data.columns import hash_text_table
from aigc_bench.io.errors import InputError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.runs.comparability import Pipeline, Setup
from aigc_bench.runs.records.leaderboard import ProtocolRecord

RECORD_FILE, IMAGES_FILE, SUITE_FILE = "protocol.json", "images.parquet", "suite.yaml"
FROZEN_COLUMNS = ["sha256", "label", "generator", "lineage", "group", "paired", "is_ranked"]


@dataclass(frozen=True)
class Protocol:
    root: Path
    """The leaderboard's directory."""
    version: int
    record: ProtocolRecord
    images: pa.Table
    """`path` and `FROZEN_COLUMNS`, sorted by SHA-256."""

    @classmethod
    def read(cls, root: Path, version: int) -> Self:
        directory = root / "protocols" / str(version)
        remedy = "Restore it, and make a new version with `aigc-bench leaderboard init`."
        try:
            record = ProtocolRecord.read(directory / RECORD_FILE)
            images = pq.ParquetFile(directory / IMAGES_FILE).read(["path", *FROZEN_COLUMNS])
            is_unchanged = compute_protocol_digest(record, images) == record.digest
        except (InputError, OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"{directory} is damaged: {error} {remedy}") from None
        if not is_unchanged:
            raise InputError(f"{directory} was edited, and a protocol is frozen. {remedy}")
        return cls(root, version, record, images)

    def write(self, directory: Path) -> None:
        (directory / RECORD_FILE).write_text(self.record.to_json(), encoding="utf-8")
        pq.write_table(self.images, directory / IMAGES_FILE, compression="zstd")

    def get_directory(self, kind: str = "protocols") -> Path:
        """This version's directory of `protocols`, `entries` or `verifications`."""
        return self.root / kind / str(self.version)

    @property
    def condition_names(self) -> list[str]:
        return [condition.name for condition in self.record.conditions]

    @property
    def setup(self) -> Setup:
        name, is_ranked = f"protocol {self.version}", np.asarray(self.images["is_ranked"])
        pipeline = Pipeline(self.record.prepare, self.record.finish)
        return Setup(name, self.images, is_ranked, self.record.conditions, [pipeline])


def compute_protocol_digest(record: ProtocolRecord, images: pa.Table) -> str:
    frozen = record.model_dump(include={"seed", "prepare", "finish", "conditions"})
    text = pa.table({name: images[name].cast(pa.string()) for name in FROZEN_COLUMNS})
    return compute_digest(frozen, hash_text_table(text))


def list_versions(root: Path) -> list[int]:
    names = (path.parent.name for path in root.glob(f"protocols/*/{RECORD_FILE}"))
    return sorted(int(name) for name in names if name.isdecimal())


def read_protocols(root: Path) -> list[Protocol]:
    """Oldest first."""
    if not (versions := list_versions(root)):
        raise InputError(
            f"{root} is not a leaderboard: it has no protocols/1/{RECORD_FILE}. "
            "Create one with `aigc-bench leaderboard init`."
        )
    return [Protocol.read(root, version) for version in versions]
