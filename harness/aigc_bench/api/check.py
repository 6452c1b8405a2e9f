"""`check`: everything that can be known about a run before a model loads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from aigc_bench.api.run import RunOptions, split_run_options
from aigc_bench.api.timing import Timing, time_suite
from aigc_bench.data.audit import describe_data
from aigc_bench.data.dataset import load_dataset, require_rankable
from aigc_bench.data.names import FAKE
from aigc_bench.data.published_metrics import read_published_metrics
from aigc_bench.engine.calls import CallEstimate, count_calls
from aigc_bench.engine.plan import build_test_mask, build_threshold_mask, get_skip_reason
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.io.errors import InputError
from aigc_bench.plugins.detector import Unavailable
from aigc_bench.report.data_record import build_data_notes, build_split_table
from aigc_bench.report.document import Document, Heading
from aigc_bench.runs.records.data import DataRecord
from aigc_bench.suite.load import load_suite

MAX_IMAGES_FOR_DEFAULT_SEARCH = 5000
_NOT_SEARCHED = (
    "Near duplicates were not searched for. Pass --near-duplicates; `run` always searches."
)


@dataclass(frozen=True)
class Check:
    suite: dict[str, Any]
    """The suite with every default and sweep spelled out."""
    data: DataRecord
    views: int
    """How many scores each detector needs, apart from any training."""
    skipped: dict[str, str]
    calls: dict[str, CallEstimate]
    """For each detector that a service scores."""
    timing: Timing | None = None

    def build_document(self) -> Document:
        names = [
            config["as"] for config in self.suite["detectors"] if config["as"] not in self.skipped
        ]
        conditions = [condition["as"] for condition in self.suite["conditions"]]
        return [
            Heading(f"Suite: {self.suite['name']}"),
            f"Detectors ({len(names)}): {', '.join(names)}",
            f"Conditions ({len(conditions)}): {', '.join(conditions)}",
            *self._describe_attacks(),
            f"Work: about {self.views:,} samples per detector, {self.views * len(names):,} in all.",
            *(f"{name} will be skipped: {reason}" for name, reason in self.skipped.items()),
            *(calls.describe(name) for name, calls in self.calls.items()),
            Heading("Data"),
            build_split_table(self.data),
            *build_data_notes(self.data),
            *self._list_remarks(),
            *(self.timing.build_document() if self.timing else []),
        ]

    def _describe_attacks(self) -> list[str]:
        names = [attack["as"] for attack in self.suite.get("attacks", ())]
        text = f"Attacks ({len(names)}), which the work and time below exclude: {', '.join(names)}"
        return [text] if names else []

    def _list_remarks(self) -> list[str]:
        remarks = []
        labels = {group.label for group in self.data.counts if group.split == "test"}
        if len(labels) == 1:
            remarks.append(
                "The test set has one class, and AUC needs both classes. A detector with a saved "
                f"threshold or probabilities will give {'a TPR' if FAKE in labels else 'an FPR'}."
            )
        is_split = len({group.split for group in self.data.counts}) > 1
        if is_split and self.data.near_duplicates is None:
            remarks.append(_NOT_SEARCHED)
        return remarks


def check(
    suite: str | Path,
    *,
    near_duplicates: bool | None = None,
    time: bool = False,
    **options: Unpack[RunOptions],
) -> Check:
    """Validates a suite, splits and audits its data, and counts the work.

    Finding near duplicates decodes every image, so by default only small datasets are searched.
    With `time`, it loads the models and scores a few samples, to estimate a run's time and memory.
    """
    overrides, resources = split_run_options(options)
    cache, workers = create_cache_directory(resources.get("cache")), resources.get("workers")
    loaded = load_suite(suite, **overrides)
    for config in loaded.detectors:
        if isinstance(config.detector, Unavailable) and not config.optional:
            raise InputError(f"{config.name} would fail: {config.detector.reason}")
    read_published_metrics(loaded)
    dataset = load_dataset(loaded, cache, resources)
    require_rankable(dataset)
    if near_duplicates is None:
        is_split = len(dataset.images["split"].unique()) > 1
        near_duplicates = is_split and len(dataset.images) <= MAX_IMAGES_FOR_DEFAULT_SEARCH
    if near_duplicates:
        dataset = dataset.find_near_duplicates(workers)
    return Check(
        suite=loaded.describe(),
        data=describe_data(loaded, dataset),
        views=int(
            (
                build_test_mask(loaded, dataset.images)
                | build_threshold_mask(loaded, dataset.images)
            ).sum()
        ),
        skipped={
            config.name: reason
            for config in loaded.detectors
            if (reason := get_skip_reason(config, dataset))
        },
        calls=count_calls(loaded, dataset.images, cache),
        timing=time_suite(loaded, dataset, resources) if time else None,
    )
