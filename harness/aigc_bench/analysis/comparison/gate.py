"""The rules that decide whether a release passes."""

import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal

from aigc_bench.analysis.comparison.changes import METRICS, THRESHOLD_METRICS, Change, RunPair
from aigc_bench.data.columns import is_equal
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.stats.estimate import Estimate, Metric
from aigc_bench.stats.paired import ALPHA, apply_holm_correction, compute_lower_tail

WAIVERS = ("row:NAME", "condition:NAME", "conditions", "images", "prepare", "threshold", "history")
MAX_MISSING_FRACTION = 0.1
FLOOR_METRICS = (
    *("auc", "ap", "tpr_at_0_1_fpr", "tpr_at_1_fpr", "tpr_at_5_fpr", "deployed_fpr"),
    *("deployed_tpr", "balanced_accuracy", "ece", "brier", "review_rate", "decided_error_rate"),
    *("eer", "attack_success"),
)
_OPERATORS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_FLOOR = re.compile(r"(?:(.+):)?\s*(\w+)\s*([<>]=?)\s*(\d*\.?\d+(?:e-\d+)?)\s*(%?)\s*", re.I)


@dataclass(frozen=True)
class Violation:
    """A reason to fail the new run, other than a regression or a floor."""

    kind: Literal[
        "status", "leak", "missing", "control", "threshold", "condition", "images", "prepare",
        "no_overlap", "no_metric", "attack",
    ]  # fmt: skip
    values: Sequence[str | int] = ()
    waivers: Sequence[str] = ()
    """Any of these lets it pass. The first is the narrowest."""


@dataclass(frozen=True)
class FloorFinding:
    floor: str
    detector: str
    outcome: Literal["unscored", "undefined", "broken", "uncertain"]
    """An uncertain floor holds, but its confidence interval crosses the bound."""
    values: Mapping[str, float] = field(default_factory=dict)
    """The values that break it, by condition, the worst first."""


@dataclass(frozen=True)
class Floor:
    """A bound on a metric of the new run."""

    text: str
    detector: str | None
    metric: str
    symbol: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Floor":
        if not (match := _FLOOR.fullmatch(text)):
            raise InputError(f"--require {text}: expected a bound such as 'deployed_fpr<=0.02'.")
        detector, metric, symbol, number, percent = match.groups()
        if re.sub("^(clean|mean|worst)_", "", metric.lower()) not in FLOOR_METRICS:
            raise InputError(
                f"--require {text}: {format_unknown_choice('metric', metric, FLOOR_METRICS)} "
                "Each may start with clean_, mean_ or worst_."
            )
        if (bound := float(number) / (100 if percent else 1)) > 1:
            raise InputError(f"--require {text}: expected a fraction such as 0.02, or 2%.")
        return cls(text.strip(), detector and detector.strip(), metric.lower(), symbol, bound)

    def check_run(self, runs: RunPair) -> Iterator[FloorFinding]:
        run, records = runs.new, runs.new.record.rows
        if self.detector and self.detector not in (names := [d.name for d in records]):
            problem = format_unknown_choice("detector", self.detector, names)
            raise InputError(f"--require {self.text}: {problem}")
        scored_before = [runs.get_new_name(r) for r in runs.old.record.rows if r.status == "ok"]
        # An optional detector that neither run scored is not part of the release.
        released = [
            d.name
            for d in records
            if not d.is_control and (d.status != "skipped" or d.name in scored_before)
        ]
        entries = {entry.detector: entry for entry in run.ranking}
        for name in [self.detector] if self.detector else released or ["every detector"]:
            if name not in entries:
                yield FloorFinding(self.text, name, "unscored")
                continue
            cells: Mapping[str, Mapping[str, Estimate | Metric]] = run.board.ranked[name]
            if self.metric == "attack_success":
                cells = run.attacks.select_success_rates(name)
            cells = cells if self.metric in FLOOR_METRICS else {"": entries[name].metrics}
            metrics = {key: cell[self.metric] for key, cell in cells.items() if self.metric in cell}
            worst_first = sorted(metrics.items(), key=lambda item: -abs(item[1].value - self.bound))
            if not metrics:
                yield FloorFinding(self.text, name, "undefined")
            elif values := {key: m.value for key, m in worst_first if not self._is_met(m.value)}:
                yield FloorFinding(self.text, name, "broken", values)
            elif not all(self._is_met(end) for m in metrics.values() for end in m.interval):
                yield FloorFinding(self.text, name, "uncertain")

    def _is_met(self, value: float) -> bool:
        return _OPERATORS[self.symbol](round(value, 12), round(self.bound, 12))


@dataclass(frozen=True)
class GateConfig:
    tolerance: float = 0
    extra_metrics: Collection[str] = ()
    waivers: Collection[str] = ()
    floors: Sequence[Floor] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < 1:
            raise InputError(f"--tolerance must be >= 0 and < 1, got {self.tolerance}.")
        for metric in self.extra_metrics:
            if metric not in METRICS:
                raise InputError(f"--gate: {format_unknown_choice('metric', metric, METRICS)}")
        for waiver in self.waivers:
            kind, _, name = waiver.partition(":")
            if (f"{kind}:NAME" if name else waiver) not in WAIVERS:
                raise InputError(f"--waive: {format_unknown_choice('waiver', waiver, WAIVERS)}")

    @property
    def metrics(self) -> list[str]:
        defaults = ("auc",) if "threshold" in self.waivers else ("auc", *THRESHOLD_METRICS)
        return [metric for metric in METRICS if metric in (*defaults, *self.extra_metrics)]


def mark_regressions(
    families: Sequence[Sequence[Change]],
    metrics: Collection[str],
    tolerance: float,
    test_count: int,
) -> list[list[Change]]:
    """Tests the changes from each baseline, at a family-wise level of `ALPHA` over `test_count`."""
    gated = [change for family in families for change in family if change.metric in metrics]
    p_values = [change.compute_p_value(tolerance) for change in gated]
    adjusted = iter(apply_holm_correction(p_values + [1.0] * (test_count - len(gated))))

    def mark_change(change: Change) -> Change:
        regressed = next(adjusted) <= ALPHA
        worst_case_p = change.assume_worst_case().compute_p_value(tolerance) * test_count
        return replace(change, regressed=regressed, can_trip=regressed or worst_case_p <= ALPHA)

    return [[mark_change(c) if c.metric in metrics else c for c in family] for family in families]


def add_p_values(changes: Sequence[Change]) -> list[Change]:
    """Two-sided, with Holm's correction within each metric."""
    adjusted = {}
    for metric in METRICS:
        differences = [change.difference for change in changes if change.metric == metric]
        p_values = [2 * compute_lower_tail(-abs(d.value), d.error) for d in differences]
        adjusted[metric] = iter(apply_holm_correction(p_values))
    return [replace(change, p=next(adjusted[change.metric])) for change in changes]


def find_violations(runs: RunPair) -> Iterator[Violation]:
    """What the new run should have measured and did not, with crashes first."""
    old, new = runs.old.record, runs.new.record
    failed_before = {runs.get_new_name(d) for d in old.rows if d.status == "failed"}
    for record in new.rows:
        if record.status in ("failed", "partial") and record.name not in failed_before:
            yield Violation(
                "status", (record.name, record.status, record.reason), [f"row:{record.name}"]
            )
    for record in new.rows:
        if record.seen_test_images and record.status in ("ok", "partial") and not record.is_control:
            yield Violation("leak", (record.name, record.seen_test_images))
    for before in old.rows:
        if before.is_control or before.status not in ("ok", "partial"):
            continue
        name = runs.get_new_name(before)
        after, waivers = next((d for d in new.rows if d.name == name), None), [f"row:{name}"]
        if after is None:
            yield Violation("missing", [name], waivers)
        elif after.status == "skipped":
            yield Violation("status", (name, after.status, after.reason), waivers)
        elif after.status == "ok" and after.is_control:
            yield Violation("control", [name], waivers)
        elif after.status == "ok" and after.threshold is None and before.threshold is not None:
            yield Violation("threshold", [name], ["threshold", *waivers])
    for name in (c.name for c in old.suite.conditions if c.name not in runs.conditions.values()):
        yield Violation("condition", [name], [f"condition:{name}", "conditions"])
    for name in (attack.name for attack in old.suite.attacks if attack.name not in runs.attacks):
        yield Violation("condition", [name], [f"condition:{name}", "conditions"])
    for (before, after), (name, attack) in product(runs.detectors, runs.attacks.items()):
        reason = runs.new.attacks.unevaluated.get((after.name, attack.name))
        if reason and (before.name, name) in runs.old.attacks.results:
            waivers = [f"condition:{name}", "conditions", f"row:{after.name}"]
            yield Violation("attack", (after.name, attack.name, reason), waivers)
    # A run with no scores has no test images either, and its detectors' statuses say why.
    for label in (REAL, FAKE) if runs.detectors else ():
        total, shared = (
            int(is_equal(matrix.images, "label", label).sum())
            for matrix in (runs.old.matrix, runs.matrices[0])
        )
        if total - shared > MAX_MISSING_FRACTION * total + 1e-9:
            yield Violation("images", (total - shared, total, label), ["images"])
    if runs.comparability.select_mismatches("prepare"):
        yield Violation("prepare", waivers=["prepare"])
