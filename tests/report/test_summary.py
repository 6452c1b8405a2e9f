import html
import re
from dataclasses import replace

import numpy as np
import pytest

from aigc_bench.report.document import format_percent
from aigc_bench.runs.records.data import ExclusionRecord
from aigc_bench.runs.records.run import EarlyStop
from simulated_runs import build_images, draw_scores, simulate_run, write_simulated_run

CONDITIONS = {"clean": 1, "jpeg-50": 0.7, "blur-2": 0.3}
GOOD = {"separation": 4, "threshold": 2.6}


def with_record(run, **fields):
    return replace(run, record=run.record.model_copy(update=fields))


@pytest.mark.parametrize(
    ("detectors", "real_count", "expected"),
    [
        ({"weak": {"separation": 1}, "good": GOOD}, 200, "Use good."),
        (dict.fromkeys("ab", GOOD | {"noise_seed": 0}), 200, "These images cannot tell a from b."),
        ({"a": {"separation": -0.3}, "b": {"separation": 0}}, 200, "No detector is significantly"),
        ({"a": {"separation": 9}}, 6, "There are too few images to choose"),
        ({"a": {"separation": 0.6}}, 200, "a is better than chance on these images. a is weak"),
        ({"a": GOOD | {"seen_test_images": 5}}, 200, "on these images. a trained on some"),
        ({"a": GOOD | {"threshold": 9}}, 200, "images. At its threshold, a misses most"),
        ({"a": GOOD | {"threshold": -9}}, 200, "threshold of a: it flags 100% of real images"),
        ({"a": {"status": "failed", "reason": "no"}}, 200, "No detector has scores."),
    ],
)
def test_the_recommendation(detectors, real_count, expected):
    assert expected in simulate_run(detectors, real_count).answer[0]


@pytest.mark.parametrize(
    ("threshold", "cause"),
    [(20, "it detects 0% of generated images, and b detects"), (-9, "it flags 100% of real")],
)
def test_the_auc_leader_must_also_hold_at_its_threshold(threshold, cause):
    detectors = {"a": {"separation": 9, "threshold": threshold}, "b": GOOD | {"separation": 3}}
    run = simulate_run(detectors)
    assert [entry["rank"] for entry in run.standings] == [1, 2]
    assert run.answer[0].startswith(
        f"Use b. a ranks first by AUC, but at its fixed threshold {cause}"
    )
    assert run.answer[1].startswith("b detects")


def test_a_detector_that_flags_nothing_does_not_replace_one_over_its_target():
    run = simulate_run({"a": {"separation": 9}, "b": {"threshold": 20}})
    assert run.answer[0].startswith("a does best on these images. Do not deploy the threshold")


@pytest.mark.parametrize(
    ("false_positives", "group_size", "is_marked"), [(8, 1, False), (9, 1, True), (10, 10, False)]
)
def test_the_fpr_mark_follows_the_exact_binomial_test(false_positives, group_size, is_marked):
    # For 400 independent images at 1%, P(X >= 8) = 0.050 and P(X >= 9) = 0.021.
    images = build_images(group=[f"g{index // group_size}" for index in range(800)])
    scores = 5.0 * ((np.arange(800) >= 400) | (np.arange(800) < false_positives))
    run = write_simulated_run("run", {"a": scores}, images, {"clean": []})
    assert run.standings[0]["marks"] == ["FPR over target"] * is_marked


def test_precision_and_alerts_follow_the_prevalence():
    scores = 5.0 * np.r_[np.arange(400) < 4, np.arange(400) < 300]
    run = write_simulated_run("run", {"a": scores}, suite={"prevalence": 0.02})
    # 10,000 images hold 200 generated ones, giving 150 true and 98 false alerts.
    assert "expect 248 alerts per 10,000 clean images, 60% of them correct" in " ".join(run.answer)


@pytest.mark.parametrize(("count", "is_stated"), [(49, True), (99, False)])
def test_a_small_validation_set_states_its_guarantee(cli, count, is_stated):
    run = write_simulated_run("run", {"a": draw_scores()}, threshold_reals=count)
    output = " ".join(cli("report", run.folder)[1].split())
    assert ("guarantee better than 2%" in output) == is_stated
    assert ("expected FPR of 2% (1/50)" in " ".join(run.notes)) == is_stated


def test_excluded_images_and_missing_generators_are_counted():
    run = write_simulated_run("run", {"a": draw_scores()})
    exclusions = [
        ExclusionRecord(kind=kind, label=label, count=2, images=[])
        for kind, label in (("unreadable", "real"), ("unreadable", "fake"), ("duplicate", "real"))
    ]
    fields = {"left_out": exclusions, "missing_generators": ["crn", "imle"]}
    run = with_record(run, data=run.record.data.model_copy(update=fields))
    missing = "The test set lacks 2 generators of this dataset: crn, imle."
    assert f"The run excludes 6 images: 4 unreadable, 2 duplicate. {missing}" in run.answer
    table = run.export("md", table="generators")
    assert missing in table and "over the 2 generators tested" in table


def test_a_control_that_wins_is_a_warning_and_never_recommended():
    control = {"separation": 9, "is_control": True, "threshold": None}
    run = simulate_run({"a": GOOD, "metadata": control})
    assert run.answer[1].startswith("The data has a shortcut.")
    assert "Use a" not in run.answer[0] and "metadata" not in run.answer[0]


def test_twenty_random_detectors_give_no_winner():
    detectors = {f"random-{index}": {"separation": 0} for index in range(20)}
    runs = [simulate_run(detectors, 40, {"x": 40}, seed=seed) for seed in range(8)]
    uncorrected_count = sum(run.standings[0]["clean_auc_low"] > 0.5 for run in runs)
    winner_count = sum(not run.answer[0].startswith("No detector is signif") for run in runs)
    # By chance, 40% of such runs have an interval above 0.5, and 2.5% may name a winner.
    assert winner_count <= 1 < uncorrected_count


def test_the_summary_has_the_right_rates_and_is_the_same_everywhere(cli):
    run = simulate_run({"a": {"separation": {"sdxl": 3, "flux": 1}}}, conditions=CONDITIONS)
    scores = run.scores.to_pylist()

    def compute_rate(**filters):
        return np.mean([row["score"] > 1 for row in scores if filters.items() <= row.items()])

    tpr, fpr = (compute_rate(condition="clean", label=label) for label in ("fake", "real"))
    text = " ".join(run.answer)
    assert f"{tpr:.0%} of generated images (TPR) and wrongly flags {fpr:.0%} of real" in text
    assert f"At worst, TPR is {compute_rate(condition='blur-2', label='fake'):.0%} (blur-2)" in text
    flux_count = 100 * compute_rate(condition="clean", generator="flux")
    assert f"blur-2, and on images from flux, of which it detects {flux_count:.0f} of 100" in text
    page = html.unescape(re.sub("<[^>]+>", "", run.export("html").partition("<main>")[2]))
    for output in (cli("report", run.folder)[1], run.export("md").replace("**", "")[3:], page):
        assert " ".join(output.split()).startswith(f"Leaderboard: simulated {text}")


@pytest.mark.parametrize(
    ("detectors", "expected"),
    [
        (["a"], "The AUC of a is known to within 0.05. That of b is not."),
        ([], "No AUC is known to within 0.05."),
    ],
)
def test_the_margin_is_claimed_only_for_detectors_that_reached_it(detectors, expected):
    run = simulate_run({"a": {}, "b": {}})
    stop = EarlyStop(margin=0.05, images=400, of_images=9000, is_reached=False, detectors=detectors)
    text, rows = with_record(run, early_stop=stop).answer[-1], run.leaderboard
    tpr = max(x["tpr_at_1_fpr_high"] - x["tpr_at_1_fpr_low"] for x in rows if x["ranked"])
    auc = max(x["auc_high"] - x["auc_low"] for x in rows)
    assert expected in text and "400 of 9,000" in text
    assert f"{tpr:.2f} for TPR at 1% FPR" in text and f"{auc:.2f} for one generator" in text


@pytest.mark.parametrize("count", [6, 30])
def test_the_terminal_has_at_most_40_lines(cli, count):
    detectors = {f"detector-{n}": GOOD | {"separation": 3 + n / 10} for n in range(count)}
    detectors["broken"] = {"status": "failed", "reason": "a long traceback\n" * 50}
    detectors |= {f"absent-{n}": {"status": "skipped", "reason": "no weights"} for n in range(12)}
    directory = simulate_run(detectors, 50, {"x": 25, "y": 25}, CONDITIONS).folder
    _, out, err = cli("report", directory)
    listed = len(re.findall(r"^\d+=? +detector-", out, re.M))
    assert len((out + err).splitlines()) <= 40 and "broken failed" in out
    assert listed == 6 if count == 6 else f"{count - listed} more detectors" in out
    details = cli("report", directory, "--details")[1]
    assert "AUC by condition" in details and all(name in details for name in detectors)


@pytest.mark.parametrize(
    ("fraction", "text"),
    [(0, "0%"), (1, "100%"), (0.654, "65%"), (0.004, "0.4%"), (0.9996, "99.96%"), (1e-5, "0.001%")],
)
def test_only_none_and_all_read_as_0_and_100_percent(fraction, text):
    assert format_percent(fraction) == text
