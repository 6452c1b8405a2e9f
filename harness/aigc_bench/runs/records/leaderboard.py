"""The schemas of a public leaderboard's protocols, entries and verification records."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError

from aigc_bench.io.errors import InputError
from aigc_bench.io.files import read_text
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.redaction import redact_document
from aigc_bench.plugins.model_card import ModelCard
from aigc_bench.runs.records.base import Record, Settings
from aigc_bench.runs.records.provenance import PluginRecord
from aigc_bench.runs.records.run import ConditionRecord, PublishedMetric

Status = Literal["verified", "self-reported", "failed"]


def _require_printable(text: str) -> str:
    if not text.isprintable() or text != text.strip():
        raise ValueError("write one line, with no control characters or surrounding spaces")
    return text


Label = Annotated[str, Field(min_length=1, max_length=80), AfterValidator(_require_printable)]


class LeaderboardFile(Record):
    """The root object of a JSON file. An unknown key, such as `verified`, is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: Literal["aigc-bench"] = "aigc-bench"
    format_version: Literal[1] = 1
    created: str = Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise InputError(f"{path.name} is invalid ({describe_problem(error)}).") from None

    def to_json(self) -> str:
        return redact_document(self.model_dump_json(indent=1)) + "\n"


def describe_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    location = " ".join(".".join(map(str, problem["loc"]))[:100].split())
    return f"{location or 'JSON'}: {problem['msg']}"


class ProtocolRecord(LeaderboardFile):
    name: str
    seed: int
    prepare: list[Settings]
    finish: list[Settings]
    conditions: list[ConditionRecord]
    digest: str = ""
    """Of the four fields above and of the images. Entries name their protocol by it."""


class Disclosure(Record):
    """The fields of a `DetectorRecord` that qualify a detector's metrics."""

    card: ModelCard | None
    seen_lineages: list[str]
    seen_test_images: int = Field(ge=0)
    own_generators: list[str]
    skips_window: bool


class EntryRecord(LeaderboardFile):
    """All of it is the submitter's claim."""

    name: Label
    release: Label
    submitter: Label
    protocol: str
    use: Label
    settings: dict[str, Any]
    """Each file or directory is named by its digest, as `sha256:DIGEST`."""
    weights: dict[str, str]
    plugin: PluginRecord | None
    versions: dict[str, str]
    precision: Label
    training_data: str = Field(max_length=2000)
    disclosure: Disclosure
    published: list[PublishedMetric] = Field(max_length=500)
    metrics: dict[str, dict[str, float]]
    """By condition, on the ranking slice. They are checked, and never shown."""
    scores_sha256: str

    @property
    def id(self) -> str:
        """The name of its directory."""
        parts = self.name, self.release, self.submitter
        slug = "-".join(re.findall("[a-z0-9]+", " ".join(parts).lower()))[:60].rstrip("-")
        return f"{slug or 'entry'}-{compute_digest(*parts)[:8]}"


class VerificationRecord(LeaderboardFile):
    """What a maintainer's `verify` found. It is stored outside the entry's directory."""

    entry: str
    """The digest of `entry.json`, which covers the scores and the protocol."""
    status: Status
    reason: str
    has_mismatched: bool = False
    """Its scores differed from those of another version of its detector."""
    disclosure: Disclosure | None = None
    """As the installed detector gives it. It replaces the entry's own."""
