"""A detector before and after scoring, and how its failure is isolated from the others."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.io.errors import InputError, format_exception, format_truncated_list, is_disk_full
from aigc_bench.plugins.detector import Detector
from aigc_bench.runs.records.cost import InferenceCost
from aigc_bench.runs.records.detector import Status, ValidationCheck
from aigc_bench.runtime.supervisor import DeviceLostError, crashed_detectors, track_active_detector
from aigc_bench.suite.model import DetectorConfig


class Threshold(NamedTuple):
    """Scores above `value` are flagged. It was set for this `fpr`, on `real_count` images."""

    value: float
    fpr: float
    real_count: int
    origin: Literal["val reals", "detector"] | None

    def decide_verdict(self, score: float, detector_verdict: str | None) -> str:
        return detector_verdict or ("flag" if score > self.value else "clear")


@dataclass(frozen=True)
class ResolvedDetector:
    """A detector whose weights are located and whose fit is done. No model is loaded yet."""

    config: DetectorConfig
    key: str = ""
    """The cache key of its scores."""
    weights: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each weights file."""
    file_sizes: Mapping[str, int] = field(default_factory=dict)
    """In bytes, by path, each file that it is known to load."""
    saved_fit: Path | None = None
    fitted_instance: Detector | None = None
    """The fitted detector itself, if it has no `save`. No other process can score with it."""
    threshold: Threshold | None = None
    seen_images: pa.Table | None = None
    seen_lineages: Sequence[str] = ()
    """Those that the detector declares, as opposed to those of `seen_images`."""
    val_check: ValidationCheck | None = None

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def needs_threshold(self) -> bool:
        return self.threshold is None and not self.config.is_control

    @property
    def has_perceptual_hashes(self) -> bool:
        """Whether it has the perceptual hashes of the images that its training saw."""
        return self.seen_images is not None and "phash" in self.seen_images.column_names


@dataclass(frozen=True)
class DetectorResult:
    resolved: ResolvedDetector
    status: Status = "ok"
    reason: str = ""
    scores: Sequence[pa.Table] = ()
    """For each condition, a record for each image. Those that were not scored are null."""
    views_computed: int = 0
    views_reused: int = 0
    unscorable: Mapping[str, str] = field(default_factory=dict)
    """By SHA-256, the path of each image that it could not score, and why."""
    warnings: Sequence[str] = ()
    devices: Sequence[str] = ()
    batch_sizes: Sequence[int] = ()
    cost: InferenceCost | None = None
    attack_scores: Mapping[str, pa.Table] = field(default_factory=dict)
    """Like `scores`, by attack, with `mse`: the mean squared change of each image's pixels."""
    unevaluated_attacks: Mapping[str, str] = field(default_factory=dict)
    """By attack, why it has no scores."""

    @property
    def seconds_per_view(self) -> float | None:
        if self.status != "ok":
            return None
        return pc.mean(pa.concat_tables(self.scores)["seconds"]).as_py()


@dataclass(frozen=True)
class Results:
    detectors: Mapping[str, DetectorResult]
    unreadable: Mapping[str, str]
    """By SHA-256, why an image did not decode."""


def describe_unscorable(unscorable: Mapping[str, str]) -> str:
    images = format_truncated_list(unscorable.values())
    return f"it could not score {len(unscorable):,} images: {images}."


class DetectorFailedError(Exception):
    """The message is the reason that the leaderboard gives."""


class DetectorSkippedError(DetectorFailedError):
    """The detector cannot run on this machine or this data. That is not a failure."""


@contextmanager
def attribute_errors_to(name: str) -> Iterator[None]:
    """Turns a plugin's exception, or its crash of an earlier attempt, into a detector failure."""
    if name in crashed_detectors:
        raise DetectorFailedError(crashed_detectors[name])
    try:
        with track_active_detector(name):
            yield
    except (InputError, DetectorFailedError, DeviceLostError):
        raise
    except (Exception, SystemExit) as error:
        # A full disk is not the detector's fault, so a run without it must not be saved.
        if is_disk_full(error):
            raise
        raise DetectorFailedError(format_exception(error)) from error
