import csv

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import aigc_bench
from aigc_bench.analysis.repeated_runs import aggregate_seeds
from simulated_runs import build_images, draw_scores, write_simulated_run
from support import PLUGINS, write_text

SUITE = "splits: {val: 0.3}\nlimit: 40\ndetectors: [{use: wary, error: 9}, smooth]"


def list_scored_images(run):
    return {(row["split"], row["sha256"]) for row in run.scores.to_pylist()}


def test_seeds_change_the_noise_on_one_split_and_one_sample(data, run, cli, tmp_path):
    single = run(SUITE)
    status, out, _ = cli(
        *("run", "suite.yaml", "--data", data, "--plugin", PLUGINS, "--workers", 0),
        *("--seeds", "0,1,2", "--out", "seeds"),
    )
    runs = [aigc_bench.open_run(f"seeds/seed-{seed}") for seed in range(3)]
    assert status == 0 and runs[0].standings == single.standings
    assert all(list_scored_images(seed_run) == list_scored_images(single) for seed_run in runs)
    aucs = [
        s["clean_auc"] for seed_run in runs for s in seed_run.standings if s["detector"] == "wary"
    ]
    lines = csv.DictReader((tmp_path / "seeds" / "seeds.csv").read_text().splitlines())
    spread = {line["detector"]: line for line in lines if line["figure"] == "clean_auc"}
    assert float(spread["wary"]["mean"]) == pytest.approx(np.mean(aucs))
    assert float(spread["wary"]["sd"]) == pytest.approx(np.std(aucs, ddof=1)) and np.ptp(aucs)
    assert float(spread["smooth"]["sd"]) == 0 and f"± {np.std(aucs, ddof=1):.3f}" in out


def test_new_splits_and_a_failed_detector(data, tmp_path):
    suite = write_text(
        tmp_path / "s.yaml", SUITE.replace("smooth]", "smooth, {use: broken, how: raise}]")
    )
    options = {"data": data, "plugins": [PLUGINS], "workers": 0}
    result = aigc_bench.run_seeds(suite, [3, 4], new_splits=True, **options)
    assert list_scored_images(result.runs[3]) != list_scored_images(result.runs[4])
    assert result.runs[4].standings == aigc_bench.run(suite, seed=4, **options).standings
    assert list(result.failed) == ["broken with seed 3", "broken with seed 4"]
    assert {line["detector"] for line in result.spread} == {"wary", "smooth"}


@pytest.mark.parametrize(
    ("scores", "seen_lineages", "has_new_splits", "ranked_from"),
    [
        ("the loss is NaN", ["sdxl"], False, 400),
        ("the loss is NaN", ["sdxl"], True, 400),
        (draw_scores(), [], False, 500),
        (draw_scores(), ["flux1"], True, 400),
    ],
)
def test_every_seed_is_ranked_on_one_slice(scores, seen_lineages, has_new_splits, ranked_from):
    fixed = draw_scores(np.repeat([4, 1], [100, 300]))
    runs = [
        write_simulated_run(
            f"seed-{seed}",
            {"fixed": fixed, "trained": trained},
            build_images(400, {"sdxl": 100, "flux1": 300}),
            detectors={"trained": {"seen_lineages": seen}},
        )
        for seed, (trained, seen) in enumerate([(draw_scores(), ["sdxl"]), (scores, seen_lineages)])
    ]
    spreads = {(s.detector, s.figure): s for s in aggregate_seeds(runs, has_new_splits)}
    ranked = np.r_[:400, ranked_from:800]
    expected = roc_auc_score(ranked >= 400, fixed[ranked])
    spread = spreads["fixed", "clean_auc"]
    assert spread.mean == pytest.approx(expected) and spread.sd == 0


@pytest.mark.parametrize(
    "arguments",
    [
        *(["--seeds", text] for text in ("1", "1,1", "a,b", "-1,2", "")),
        ["--new-splits"],
        ["--seeds", "0,1", "--margin", "0.05"],
        ["--seeds", "0,1", "--leave-one-out"],
        ["--seeds", "0,1", "--new-splits", "--seed", "3"],
    ],
)
def test_invalid_seeds_are_refused(cli, arguments):
    status, _, log = cli("run", "robustness", *arguments)
    assert status == 2 and "--seeds" in log
