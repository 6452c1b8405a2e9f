import csv
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from aigc_bench import InputError, open_run
from support import make_dataset, write_text


def test_the_leaderboard_equals_scikit_learn_on_the_saved_scores(tmp_path, run):
    make_dataset(tmp_path / "data", real_count=300)
    conditions = ["clean", "blur-1", "noise-0.1"]
    directory = run(
        "extends: robustness\ndetectors: [{use: smooth, digits: 0}]", conditions=conditions
    ).folder
    scores = pq.read_table(directory / "scores.parquet").to_pylist()
    rows = list(csv.DictReader((directory / "leaderboard.csv").read_text().splitlines()))
    assert len(rows) >= 3 * 5
    for row in rows:
        column, _, value = row["slice"].partition(":")
        selected = [
            score
            for score in scores
            if all(score[key] == row[key] for key in ("detector", "condition", "split"))
            and (column in ("all", "size") or score["label"] == "real" or score[column] == value)
        ]
        labels, values = [s["label"] == "fake" for s in selected], [s["score"] for s in selected]
        fpr, tpr, _ = roc_curve(labels, values, drop_intermediate=False)
        assert float(row["auc"]) == pytest.approx(roc_auc_score(labels, values), abs=1e-12)
        assert float(row["tpr_at_1_fpr"]) == pytest.approx(tpr[fpr <= 0.01].max(), abs=1e-12)
        assert (int(row["n_fake"]), int(row["n_real"])) == (sum(labels), labels.count(False))


def test_a_run_opens_as_it_was_written(data, run):
    result = run()
    assert open_run(result.folder).export("md") == (result.folder / "leaderboard.md").read_text()


def test_by_default_no_run_replaces_another(data, run):
    assert [run().folder.as_posix() for _ in range(2)] == ["runs/suite-001", "runs/suite-002"]


def test_replacing_a_run_keeps_the_users_files(data, run):
    run(out="out")
    write_text(Path("out/notes/user.txt"), "keep")
    run("detectors: [checksum]", out="out")
    assert open_run("out").leaderboard[0]["detector"] == "checksum"
    assert Path("out/notes/user.txt").read_text() == "keep"


def test_a_directory_that_is_not_ours_is_refused(data, run):
    write_text(Path("out/run.json"), "{}")
    with pytest.raises(InputError, match="not a run directory"):
        run(out="out")
    assert Path("out/run.json").read_text() == "{}"
