"""The schema of `run.json`."""

from typing import Any, Literal

from pydantic import Field, model_validator

from aigc_bench.io.redaction import REDACTED, find_secrets
from aigc_bench.runs.records.attack import AttackRecord
from aigc_bench.runs.records.base import Record, Settings, StoredRecord
from aigc_bench.runs.records.data import DataRecord
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.runs.records.provenance import PluginRecord, Provenance


class ConditionRecord(Record):
    name: str = Field(alias="as")
    chain: list[Settings]


class SuiteRecord(Record):
    """A suite with every default and sweep spelled out."""

    name: str
    description: str
    seed: int
    split_seed: int | None = None
    limit: int | None
    margin: float | None = None
    target_fpr: float
    prevalence: float
    slices: list[str]
    balance: list[str]
    show: list[str] = []
    ap_positive: Literal["fake", "real"] = "fake"
    published: str | None = None
    data: list[Settings]
    lineages: dict[str, str] | str
    splits: dict[str, Any]
    conditions: list[ConditionRecord]
    attacks: list[AttackRecord] = []
    """Conditions that change one class only. `conditions` excludes them."""
    threshold_conditions: list[str]
    detectors: list[Settings]

    def get_settings(self, detector: str) -> dict[str, Any]:
        return next(entry for entry in self.detectors if entry["as"] == detector)


class PublishedMetric(Record):
    dataset: str
    detector: str
    generator: str
    source: str
    auc: float | None
    ap_real_balanced: float | None


class Seconds(Record):
    data: float
    fitting: float
    scoring: float


class EarlyStop(Record):
    """How much of the test split `--margin` used."""

    margin: float
    images: int
    of_images: int
    is_reached: bool
    """Whether at least one detector is ranked, and all ranked ones reached the margin."""
    detectors: list[str] | None = None
    """Those whose every ranked AUC reached it."""


class RunRecord(StoredRecord):
    early_stop: EarlyStop | None = None
    executor: str = "local"
    seconds: Seconds
    suite: SuiteRecord
    rows: list[DetectorRecord]
    published: list[PublishedMetric] = []
    data: DataRecord
    provenance: Provenance | None = None
    """None for a merged run, and for a run of an older release."""

    @model_validator(mode="before")
    @classmethod
    def _redact_quoted_secrets(cls, stored: Any) -> Any:
        """An older release stored a plugin's errors verbatim, and they may quote its key."""
        for secret in sorted(find_secrets(stored.get("suite")), key=len, reverse=True):
            for row in stored["rows"]:
                if isinstance(row, dict):
                    row["reason"] = row["reason"].replace(secret, REDACTED)
                    row["unscorable"] = [
                        text.replace(secret, REDACTED) for text in row["unscorable"]
                    ]
        return stored

    def find_plugin(self, use: str) -> PluginRecord | None:
        """The plugin that registers the detector `use`, if the run recorded it."""
        plugins = self.provenance.plugins if self.provenance else []
        return next((plugin for plugin in plugins if use in plugin.detectors), None)

    def row(self, name: str) -> DetectorRecord:
        return next(row for row in self.rows if row.name == name)
