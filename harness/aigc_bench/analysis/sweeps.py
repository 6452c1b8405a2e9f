"""Finds the series of detectors that differ in one setting."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.curves import get_ranked_cell

_NON_SETTINGS = ("use", "as", "optional", "model")


class SweepPoint(NamedTuple):
    detector: str
    settings: Mapping[str, Any]
    class_means: tuple[float, ...]
    """The mean of the quantity behind the score, for real and for generated images."""


class Sweep(NamedTuple):
    plugin: str
    setting: str
    series: list[list[SweepPoint]]
    """Within a series, all other settings are equal."""


def find_sweeps(run: AnalyzedRun) -> Iterator[Sweep]:
    groups: dict[tuple[str, str], dict[str, list[SweepPoint]]] = defaultdict(dict)
    for config in run.record.suite.detectors:
        if (name := config["as"]) not in run.ranked_names:
            continue
        cell = get_ranked_cell(run, name, run.condition_names[0])
        quantity = run.record.row(name).score_means
        means = (float(cell.outputs.scores[m].mean()) for m in (cell.real_mask, cell.fake_mask))
        settings = {key: value for key, value in config.items() if key not in _NON_SETTINGS}
        point = SweepPoint(
            name, settings, tuple(quantity.offset + quantity.factor * m for m in means)
        )
        for key in settings:
            other_settings = json.dumps(settings | {key: None})
            groups[config["use"], key].setdefault(other_settings, []).append(point)
    for (plugin, key), group in groups.items():
        series = [s for s in group.values() if len({json.dumps(p.settings[key]) for p in s}) > 1]
        if series:
            yield Sweep(plugin, key, series)
