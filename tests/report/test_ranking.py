import csv
import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from simulated_runs import simulate_run

CONDITIONS = {"clean": 1, "jpeg-50": 0.5}
PARTIAL = {"status": "partial", "reason": "some failed", "missing_every": 4, "threshold": 3}
CARD = {"paper": "A paper", "licence": "CC BY-NC 4.0", "allows_commercial_use": False}
CARD |= {"trained_on": None, "verified": "unverified"}


def compute_auc(run, detector, generators, condition="clean"):
    rows = [
        row
        for row in run.scores.to_pylist()
        if (row["detector"], row["condition"]) == (detector, condition)
        and (row["label"] == "real" or row["generator"] in generators)
    ]
    return roc_auc_score([row["label"] == "fake" for row in rows], [row["score"] for row in rows])


@pytest.mark.parametrize(
    ("seen", "counted", "ranked_on", "expected_text"),
    [
        (["hard"], {"easy", "fair"}, "ranking:counted", "That excludes 50 generated"),
        (["easy"], {"hard", "fair"}, "ranking:counted", "That excludes 100 generated"),
        (["easy", "hard"], {"easy", "fair", "hard"}, "all", "None is excluded"),
    ],
)
def test_detectors_with_equal_scores_tie_whatever_they_saw(seen, counted, ranked_on, expected_text):
    same = {"separation": {"easy": 3, "fair": 2, "hard": 0.1}, "noise_seed": 0}
    sizes = {"easy": 100, "fair": 50, "hard": 50}
    run = simulate_run(
        {"free": same, "fitted": same | {"seen_lineages": seen}}, generator_counts=sizes
    )
    share = sum(sizes[name] for name in seen) / 200
    assert [(s["rank"], s["ranked_on"], s["seen_share"]) for s in run.standings] == [
        (1, ranked_on, 0),
        (1, ranked_on, share),
    ]
    for entry in run.standings:
        assert entry["clean_auc"] == pytest.approx(compute_auc(run, "free", counted))
    for format in ("md", "tex", "html", "json"):
        assert expected_text in run.export(format) and f"seen {100 * share:.0f}" in run.export(
            format
        )
    lines = list(csv.DictReader(run.export("csv").splitlines()))
    assert [line["slice"] for line in lines if line["ranked"] == "True"] == [ranked_on] * 2
    apart = [float(line["auc"]) for line in lines if line["slice"] == "ranking:apart"]
    assert apart == pytest.approx(
        [] if ranked_on == "all" else [compute_auc(run, "free", seen)] * 2
    )


def test_what_different_detectors_saw_adds_up():
    rows = {"a": {"seen_lineages": ["x"]}, "b": {"seen_lineages": ["y"]}}
    rows["gone"] = {"seen_lineages": ["z"], "status": "partial", "missing_every": 9}
    run = simulate_run(rows, generator_counts={"x": 20, "y": 20, "z": 60})
    for entry in run.standings:
        assert entry["clean_auc"] == pytest.approx(compute_auc(run, entry["detector"], {"z"}))


def test_means_and_ranges_cover_more_than_200_generators():
    sizes = {f"g{number}": 3 if number < 200 else 2 for number in range(230)}
    separation = {name: 4 if count == 3 else -2 for name, count in sizes.items()}
    run = simulate_run(
        {"a": {"separation": separation}}, 30, sizes, paired=["g229"], show=["generators"]
    )
    scores = run.scores.to_pylist()
    aucs = []
    for name in sizes:
        real = [
            r["score"] for r in scores if r["label"] == "real" and (r["paired"] or name != "g229")
        ]
        generated = [r["score"] for r in scores if r["generator"] == name]
        aucs.append(roc_auc_score([0] * len(real) + [1] * len(generated), real + generated))
    (entry,) = run.standings
    assert entry["generator_mean_auc"] == pytest.approx(np.mean(aucs))
    assert entry["lowest_lineage_auc"] == pytest.approx(min(aucs))
    assert f"| mean | {np.mean(aucs):.3f} /" in run.export("md") and "230 lineages" in run.export(
        "md"
    )


def test_the_worst_case_may_be_the_clean_one():
    (entry,) = simulate_run({"a": {}}, conditions={"clean": 0.2, "blur-1": 1}).standings
    for metric in ("auc", "deployed_tpr"):
        assert entry[f"worst_{metric}"] == entry[f"clean_{metric}"] < entry[f"mean_{metric}"]


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [
        ({}, "set for 1% FPR on 500 real validation images"),
        ({"threshold_from": "detector"}, "the detector's own choice"),
        ({"threshold_from": None}, "this run did not record which"),
        ({"threshold": None, "has_probabilities": True}, "is probability 0.5"),
        ({"threshold": None}, "on the test images themselves"),
    ],
)
def test_a_threshold_is_given_its_true_origin(row, expected_text):
    text = simulate_run({"a": row}).export("md")
    assert expected_text in text and ("500 real validation" in text) == (not row)


def test_a_perfect_precision_from_few_real_images_has_a_wide_interval():
    run = simulate_run({"a": {"separation": 20, "threshold": 10}}, 87, {"x": 100})
    line = run.leaderboard[0]
    fpr = binomtest(0, 87).proportion_ci(method="wilson").high
    tpr = binomtest(100, 100).proportion_ci(method="wilson").low
    assert (line["precision"], line["precision_high"]) == (1, 1)
    assert line["precision_low"] == pytest.approx(tpr / (tpr + 99 * fpr))
    assert f"1.000 ({line['precision_low']:.3f}-1.000)" in run.export("md")
    assert "(0.000-1.000)" not in run.export("html") and "too few images" in run.export("md")


def test_a_card_follows_its_detector_everywhere():
    published = {"card": CARD | {"caveat": "Mind the gap."}, "seen_lineages": ["flux"]}
    published |= {"skips_window": True, "small_test_images": {"real": 3, "fake": 8}}
    published |= {"input": {"description": "the centre 224 px", "smallest_side": 224}}
    own = {"window": 200, "warnings": ["Its scores depend on the batch."]}
    run = simulate_run({"theirs": published | {"threshold": 3}, "ours": own}, conditions=CONDITIONS)
    exports = [
        run.export("md", table=name)
        for name in ("ranking", "generators", "conditions", "thresholds")
    ]
    text = run.export("md")
    for export in (text, *exports):
        assert "(seen 50%, training unknown, non-commercial, unverified)" in export
        assert "unseen" not in export.lower()
    assert not any("unseen" in line["slice"] for line in run.leaderboard)
    for expected_text in (
        "| A paper | CC BY-NC 4.0 (not for commercial use) | not known |",
        "cropped to a 200 px window. theirs got the published input",
        "smaller than 224 px were enlarged: 3 real and 8 fake",
        "theirs: Mind the gap.",
        "ours: Its scores depend on the batch.",
    ):
        assert expected_text in text


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"whole": {}},
        {"half": {"status": "partial", "missing_every": 2}},
        {"facts": {"is_control": True}},
    ],
)
def test_a_partial_detector_shows_what_it_scored_and_has_no_rank(cli, others):
    run = simulate_run(others | {"gaps": PARTIAL})
    exported = json.loads(run.export("json"))
    (line,) = (line for line in exported["unranked"] if line["detector"] == "gaps")
    assert (line["n_real"], line["n_fake"]) == (150, 150)
    assert line["auc"] == pytest.approx(compute_auc(run, "gaps", {"sdxl", "flux"}))
    assert "gaps" not in {row["detector"] for row in run.standings + run.leaderboard}
    assert f"| gaps (partial) | clean | 150 of 200 | 150 of 200 | {line['auc']:.3f}" in run.export(
        "md"
    )
    printed = cli("report", run.folder)[1]
    assert "150 of 200" in printed and "No detector has scores" not in printed + run.export("md")


def test_a_partial_detector_may_lack_every_score():
    run = simulate_run({"none": {"status": "partial", "missing_every": 1}, "whole": {}})
    assert "| none (partial) | clean | 0 of 200 | 0 of 200 | - | - | - |" in run.export("md")
    assert simulate_run({"none": {"status": "partial", "missing_every": 1}}).answer == [
        "No detector has scores."
    ]


@pytest.mark.parametrize(("real", "generated", "column"), [(80, {}, "fpr"), (0, {"x": 80}, "tpr")])
def test_one_class_gives_its_rate_and_no_auc(cli, real, generated, column):
    rows = {"saved": {}, "natural": {"threshold": None, "has_probabilities": True}}
    run = simulate_run(rows | {"bare": {"threshold": None}}, real, generated, CONDITIONS)
    lines = {
        r["detector"]: r
        for r in run.leaderboard
        if (r["slice"], r["condition"]) == ("all", "clean")
    }
    scores = [row for row in run.scores.to_pylist() if row["condition"] == "clean"]
    for name, key, cut in (("saved", "score", 1), ("natural", "probability", 0.5)):
        flagged = sum(row[key] > cut for row in scores if row["detector"] == name)
        bounds = binomtest(flagged, 80).proportion_ci(method="wilson")
        actual = [lines[name][f"deployed_{column}{ending}"] for ending in ("", "_low", "_high")]
        assert actual == pytest.approx([flagged / 80, *bounds])
    assert lines["bare"][f"deployed_{column}"] is None
    assert all(r["auc"] is None and "both real and fake" in r["reason"] for r in run.leaderboard)
    assert "cannot rank detectors" in cli("report", run.folder)[1] and run.standings == []
    assert cli("report", run.folder, "--table", "generators")[0] == 2
