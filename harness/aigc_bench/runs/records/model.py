"""The schema of `model.json`."""

from typing import Any, Literal

from aigc_bench.runs.records.base import Record, StoredRecord
from aigc_bench.runs.records.data import DataRecord, ExclusionRecord
from aigc_bench.runs.records.detector import FitRecord
from aigc_bench.runs.records.tiles import TileCalibration


class ReferenceScores(Record):
    """Unbatched scores of a few samples, which show later whether a detector has changed."""

    machine: str
    """A digest of all that decides the rounding. With an equal one, scores repeat exactly."""
    precision: Literal["fp32", "bf16"]
    scores: dict[str, float]


class ExpectedRates(Record):
    """What a model's threshold did on clean images that its fit did not learn from."""

    split: str
    fakes: int
    caught: int
    reals: int
    false_alarms: int


class ReviewRates(Record):
    """What one review budget did on real images (worst condition) and clean generated ones."""

    budget: float
    reviewed_real: float
    reviewed_generated: float
    missed: float
    """The fraction of generated images that were cleared."""


class DecisionRule(Record):
    """Replaces the detector's own verdicts: every score above the threshold is flagged."""

    review_budget: float | None = None
    review_above: float | None = None
    """The review band's lower end. With None, only what the detector clears is clear."""
    logistic: tuple[float, float] | None = None
    """The slope and intercept from score to log odds. With None, the probability is unchanged."""


class CalibrationRecord(Record):
    """What a threshold from `calibrate` rests on, beside `threshold_reals` and `target_fpr`."""

    source: str
    """The model directory or the detector that was calibrated."""
    data: str
    fingerprint: str
    """A digest of the images that were used."""
    conditions: list[dict[str, Any]]
    confidence: float | None
    left_out: list[ExclusionRecord]
    review_rate: float
    """The fraction of the clean real images that go to review."""
    previous_threshold: float | None
    previous_fpr: float | None
    """That of `previous_threshold` on the clean real images."""


class ModelRecord(StoredRecord, FitRecord):
    threshold: float
    target_fpr: float
    seed: int
    data: DataRecord
    notes: list[str]
    row: dict[str, Any]
    """Its `use` and settings. An older file's secrets are kept, since loading needs them."""
    files: dict[str, str]
    """The SHA-256 of each file in the directory."""
    synthetic_scores: ReferenceScores | None = None
    score_spread: float = 0
    """The standard deviation of the scores seen in training, to judge rounding by."""
    expected: ExpectedRates | None = None
    decision: DecisionRule | None = None
    review_rates: list[ReviewRates] = []
    calibration: CalibrationRecord | None = None
    tiles: TileCalibration | None = None
