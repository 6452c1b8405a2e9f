import csv
import io
import json

import numpy as np
import pytest
from scipy.stats import fisher_exact

import aigc_bench
from aigc_bench import mistakes
from aigc_bench.analysis.error_analysis import ErrorAnalysis
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.data.columns import set_column
from aigc_bench.stats.decisions import Outputs
from simulated_runs import RELEASED_RUN, build_images, draw_scores, write_simulated_run

IS_FAKE, IS_PNG = np.arange(800) >= 400, np.arange(800) % 4 == 0
FORMATS = np.where(IS_PNG, "PNG", "JPEG")
WEAK_ON_PNG = draw_scores(np.where(IS_PNG[400:], 1.5, 3.5))


def test_the_csv_has_every_error_and_nothing_else(cli):
    paths = ["=cmd.png", 'a,"b".png', *build_images()["path"].to_pylist()[2:]]
    values = np.append([9, 9], draw_scores()[2:])
    scores = {"a": {"clean": values, "blur": values - 1}, "b": draw_scores(seed=1)}
    write_simulated_run("run", scores, set_column(build_images(), "path", paths))
    status, out, _ = cli(
        "errors", "run", "--detector", "a", "--condition", "blur", "--format", "csv"
    )
    listed = list(csv.DictReader(io.StringIO(out)))
    errors = np.flatnonzero((values - 1 > 2.3) != IS_FAKE)
    assert status == 0 and len(listed) == len(errors)
    assert {row["path"]: float(row["score"]) for row in listed} == {
        paths[n].replace("=", "'="): values[n] - 1 for n in errors
    }
    assert {(row["mistake"], row["label"]) for row in listed} == {
        ("missed fake", "fake"),
        ("wrongly flagged photo", "real"),
    }
    assert len(set(mistakes("run").table["detector"].to_pylist())) == 2


def test_a_planted_weak_slice_is_found_with_fishers_p(cli):
    run = write_simulated_run("run", {"a": WEAK_ON_PNG}, build_images(format=FORMATS))
    (weak,) = mistakes(run, conditions=["clean"]).weak_slices
    missed = (WEAK_ON_PNG <= 2.3) & IS_FAKE
    inside, outside = (missed & IS_PNG).sum(), (missed & ~IS_PNG).sum()
    assert (weak.label, weak.column, weak.value) == ("fake", "format", "PNG")
    assert (weak.images, weak.mistakes, weak.other_mistakes) == (100, inside, outside)
    exact = fisher_exact([[inside, 100 - inside], [outside, 300 - outside]], "greater").pvalue
    # Two generators and two formats among the generated images, and PNG among the real ones,
    # which have too few errors for JPEG ever to be significant.
    assert weak.p / exact == pytest.approx(5)
    out = cli("errors", "run")[1]
    assert "format: PNG" in out and f"{inside} of 100" in out
    assert json.loads(cli("errors", "run", "--format", "json")[1])["weak_slices"]


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("path", [f"{n}.{end}" for n, end in enumerate(FORMATS)], ("file ending", "png")),
        ("short_side", np.where(IS_PNG, 128, 600), ("short side", "under 256 px")),
        ("column:style", np.where(IS_PNG, "art", "photo"), ("style", "art")),
    ],
)
def test_other_columns_are_searched_too(column, values, expected):
    run = write_simulated_run("run", {"a": WEAK_ON_PNG}, set_column(build_images(), column, values))
    assert {(weak.column, weak.value) for weak in mistakes(run).weak_slices} == {expected}


def test_a_source_of_false_positives_is_found():
    sources = np.where(IS_FAKE, "sdxl", np.where(IS_PNG, "scans", "photos"))
    values = draw_scores() + 2 * (sources == "scans")
    run = write_simulated_run(
        "run", {"a": values}, set_column(build_images(), "generator", sources)
    )
    weak = mistakes(run).weak_slices[0]
    assert (weak.label, weak.column, weak.value) == ("real", "source", "scans")


@pytest.mark.parametrize("group_size", [1, 5])
def test_chance_rarely_makes_a_weak_slice(group_size):
    rng, groups = np.random.default_rng(0), np.arange(800) // group_size
    columns = {f"column:{n}": rng.integers(n, size=800).astype(str)[groups] for n in (2, 5, 20)}
    images, outcomes = build_images(group=groups.astype(str), **columns), []
    for _ in range(200):
        cells = {("a", c): Outputs(rng.normal(size=800)[groups] + IS_FAKE, 0.8) for c in "xyz"}
        outcomes.append(bool(ErrorAnalysis(ScoreMatrix(images, cells, 0), list(cells)).weak_slices))
    assert np.mean(outcomes) <= 0.06


def test_the_gallery_shows_only_errors(data, run, cli, tmp_path):
    stored = run("splits: {val: 0.3}\ndetectors: [{use: wary, error: 9}]", out="run")
    errors = set(mistakes(stored).table["path"].to_pylist())
    assert cli("errors", "run", "--top", "0", "--out", "errors.html")[0] == 0
    page = (tmp_path / "errors.html").read_text()
    assert page.count("<img ") == len(errors) > 0
    assert {path for path in stored.matrix.images["path"].to_pylist() if path in page} == errors


def test_detectors_without_decisions_and_unknown_names(cli):
    write_simulated_run("bare", {"a": draw_scores()}, threshold=None)
    write_simulated_run("run", {"a": draw_scores(99) - 9, "b": "no memory"})
    for arguments, message in (
        (["bare"], "a has no threshold"),
        (["run", "--detector", "b"], "b failed: no memory"),
        (["run", "--condition", "blurr"], "Did you mean 'blur'"),
        (["run", "--format", "tex"], "unknown format"),
    ):
        status, _, log = cli("errors", *arguments)
        assert status == 2 and message in log
    assert "b failed: no memory" in cli("errors", "run")[1]
    assert cli("errors", "run", "--format", "csv")[1].count("\n") == 1


def test_a_released_run_has_errors_that_match_its_leaderboard():
    run = aigc_bench.open_run(RELEASED_RUN)
    analysis = mistakes(run)
    expected = sum(
        row["n_real"] * row["deployed_fpr"] + row["n_fake"] * (1 - row["deployed_tpr"])
        for row in run.leaderboard
        if row["slice"] == "all" and (row["detector"], row["condition"]) in analysis.cells
    )
    assert len(analysis.table) == round(expected) > 0 and analysis.export("md")
