"""`compare` on real runs. The gate's rules are in test_gate.py."""

import json
from dataclasses import replace

import pytest

import aigc_bench
from support import make_dataset

CONDITIONS = "conditions: [clean, {use: jpeg, as: web, quality: %d}]\nsplits: {val: 0.2}\n"


@pytest.fixture
def make_release(tmp_path, run):
    make_dataset(tmp_path / "data", 120, 20)

    def run_release(out, detectors="[wary]", quality=90, **options):
        return run(CONDITIONS % quality + f"detectors: {detectors}", out=out, **options)

    return run_release


def test_the_same_run_passes_and_says_what_it_could_detect(make_release, cli):
    make_release("a"), make_release("b")
    status, out, _ = cli("compare", "a", "b", "--fail-on-regression")
    assert status == 0 and "No recorded input differs" in out and "smallest AUC drop" in out
    assert 0.01 < aigc_bench.compare("a", "b").record["catchable_drop"]["least"] < 0.1


def test_a_worse_detector_trips_the_gate_and_the_cause_is_named(make_release, cli):
    old, new = make_release("a"), make_release("b", settings={"wary.error": 30})
    assert cli("compare", "a", "b")[0] == 0
    status, out, _ = cli("compare", "a", "b", "--fail-on-regression", "--json")
    record = json.loads(out)
    assert status == 1 and "Settings of wary: error 0.0 -> 30.0." in record["reasons"]
    first = record["changes"][0]
    assert (first["old"], first["new"]) == (old.leaderboard[0]["auc"], new.leaderboard[0]["auc"])
    assert first["regressed"] and first["low"] < first["change"] < first["high"] < 0
    metrics = {change["metric"] for change in record["changes"]}
    assert metrics == {"auc", "recall", "fpr", "tpr", "lineage"}
    assert record["gated"] == ["auc", "recall", "fpr"]
    assert len(record["moved_most"]) == 5
    assert cli("compare", "a", "b", "--fail-on-regression", "--tolerance", "0.9")[0] == 0
    assert cli("compare", "b", "a", "--fail-on-regression")[0] == 0
    assert max(map(len, cli("compare", "a", "b")[1].splitlines())) <= 80


def test_missing_failed_and_renamed_detectors(make_release):
    old = make_release("a", "[wary, smooth]")
    new = make_release("b", "[{use: wary, as: new}, {use: broken, as: smooth, how: raise}]")
    record = aigc_bench.compare(old, new).record
    crash, missing = record["failures"][:2]
    assert crash.startswith("smooth failed: ") and "RuntimeError: out of luck" in crash
    assert missing == "wary is missing."
    assert record["removed"] == ["wary"]
    assert record["added"] == ["new"] and "Nothing could be compared" in record["failures"][2]
    assert len(aigc_bench.compare(old, new, pairs={"wary": "new"}).record["failures"]) == 1


def test_only_shared_images_and_equal_conditions_are_compared(make_release):
    old, new = make_release("a"), make_release("b", quality=10, limit=150)
    assert "The new run lacks" in aigc_bench.compare(old, new).record["failures"][1]
    record = aigc_bench.compare(old, new, waive=["images", "condition:web"]).record
    assert record["passed"] and record["images"] == len(new.matrix.images) < len(old.matrix.images)
    assert {c["cell"]: c["change"] for c in record["changes"] if c["metric"] == "auc"} == {
        "clean": 0
    }
    reasons = " ".join(record["reasons"])
    assert "test images of a that another run lacks" in reasons and "limit None -> 150" in reasons
    assert "defines differently (1): web" in reasons


def test_threshold_lowered_on_the_same_validation_images_is_exact(make_release):
    old = make_release("a")
    lowered = old.record.rows[0].model_copy(update={"threshold": old.record.rows[0].threshold - 5})
    new = replace(old, record=old.record.model_copy(update={"rows": [lowered]}))
    (baseline,) = aigc_bench.compare(old, new).result.baselines
    rates = [change.rates for change in baseline.changes if change.rates]
    assert rates and all(rate.null_changes is None for rate in rates)


def test_too_few_images_never_pass(make_release):
    assert not aigc_bench.compare(make_release("a", limit=12), make_release("b", limit=12)).passed


def test_a_run_with_no_scores(make_release):
    empty = make_release("b", "[{use: broken, how: nan}]")
    assert not aigc_bench.compare(make_release("a"), empty).passed
    assert not aigc_bench.compare("b", "a").passed


def test_three_runs_give_a_trend(make_release, cli):
    runs = [
        make_release(out, settings={"wary.error": error})
        for out, error in zip("abc", (30, 5, 0), strict=True)
    ]
    trend = aigc_bench.compare(*runs).record["trend"]
    assert [point["auc"] for point in trend] == [run.standings[0]["mean_auc"] for run in runs]
    assert "## Trend" in cli("compare", "a", "b", "c", "--format", "md")[1]
