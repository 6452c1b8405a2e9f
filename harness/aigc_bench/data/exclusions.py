"""Records the images that are excluded from a dataset."""

import pyarrow as pa

from aigc_bench.data.columns import count_values, is_equal, set_column
from aigc_bench.runs.records.data import ExclusionRecord

UNREADABLE = "unreadable"
MAX_NAMED_IMAGES = 100


def record_exclusions(
    images: pa.Table, kind: str, reasons: str | pa.Array
) -> tuple[ExclusionRecord, ...]:
    """One record per label. It names every unreadable image, and the first of any other kind."""
    table = set_column(images.select(["path", "label"]), "reason", reasons)
    records = []
    for (label,), count in count_values(table, "label").items():
        named = table.filter(is_equal(table, "label", label)).drop_columns("label")
        listed = named[: None if kind == UNREADABLE else MAX_NAMED_IMAGES].to_pylist()
        records.append(ExclusionRecord(kind=kind, label=label, count=count, images=listed))
    return tuple(records)
