"""The stored cost of scoring one image."""

from aigc_bench.runs.records.base import Record


class InferenceCost(Record):
    """Measured with batch size 1, and with no forward pass shared between detectors."""

    parameter_count: int
    flops: int | None
    """As torch's `FlopCounterMode` counts them. None if it cannot trace the detector."""
    seconds: float
    """With the detector's preprocessing, and without decoding."""
    device: str
    image_size: tuple[int, int]
    """The width and height after the `prepare` and `finish` steps."""
