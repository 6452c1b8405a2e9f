"""Reads a paper's metrics, which a suite may show beside the measured ones."""

from contextlib import suppress

from aigc_bench.data.csv_file import read_table
from aigc_bench.data.names import normalise_name
from aigc_bench.io.errors import InputError
from aigc_bench.runs.records.run import PublishedMetric
from aigc_bench.suite.model import Suite

REQUIRED = ("dataset", "detector", "generator", "source")
METRICS = ("auc", "ap_real_balanced")


def read_published_metrics(suite: Suite) -> list[PublishedMetric]:
    """One record per detector name. A `detector` cell may list several, joined by |."""
    if (path := suite.options.published) is None:
        return []
    records: dict[tuple[str, ...], PublishedMetric] = {}
    for line_number, row in read_table(path, (*REQUIRED, *METRICS)):
        location = f"{path}, line {line_number}"
        if not all(row[key] for key in REQUIRED):
            raise InputError(f"{location}: fill in the dataset, detector, generator and source.")
        fields = {**row, **{name: _parse_fraction(row[name], location) for name in METRICS}}
        for name in map(str.strip, row["detector"].split("|")):
            key = normalise_name(row["dataset"]), name.lower(), normalise_name(row["generator"])
            if key in records:
                raise InputError(f"{location}: an earlier line has the same three names.")
            records[key] = PublishedMetric.model_validate(fields | {"detector": name})
    return list(records.values())


def _parse_fraction(text: str, location: str) -> float | None:
    with suppress(ValueError):
        if not text or 0 <= (value := float(text.replace(",", "."))) <= 1:
            return value if text else None
    raise InputError(f"{location}: '{text}' is not a fraction. Write a number such as 0.87.")
