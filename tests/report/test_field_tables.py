import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from aigc_bench.report.document import Table, get_segments
from aigc_bench.report.paper_export import mark_best
from latex_check import compile_latex, needs_latex
from simulated_runs import build_images, draw_scores, write_simulated_run

CLEAN = {"clean": []}
COUNTS = {"sdxl": 150, "flux1": 50}
IMAGES = build_images(200, COUNTS)
GENERATORS = np.array(IMAGES["generator"].to_pylist())


def read_csv(text):
    return list(csv.DictReader(text.splitlines()))


def draw_detectors(seed=0):
    """Each of the two detectors is the better one on a different generator."""
    return {
        "ours": draw_scores(np.repeat([3, 1], [150, 50]), 200, seed),
        "theirs": draw_scores(np.repeat([1.5, 2], [150, 50]), 200, seed + 100),
    }


def compute_expected(scores, generator):
    """Balanced accuracy at probability 0.5, which is a score of 0.5, and balanced AP."""
    mask = np.isin(GENERATORS, ["", generator])
    truth, scores = GENERATORS[mask] != "", scores[mask]
    weights = np.where(truth, 1 / truth.sum(), 1 / (~truth).sum())
    return np.array(
        [
            metrics.balanced_accuracy_score(truth, scores > 0.5),
            metrics.average_precision_score(truth, scores, sample_weight=weights),
        ]
    )


def compute_expected_columns(scores):
    columns = {generator: compute_expected(scores, generator) for generator in sorted(COUNTS)}
    return columns | {"mean": np.mean(list(columns.values()), axis=0)}


def get_values(row, suffix=""):
    return [float(row[key + suffix]) for key in ("balanced_accuracy", "ap_balanced")]


def write_series(index_file, runs):
    """`runs` maps each key to the arguments of `write_simulated_run`."""
    Path("series").mkdir()
    names = {key: f"run-{key}" for key in runs}
    Path("series", index_file).write_text(json.dumps({"format": "aigc-bench", "folders": names}))
    for key, arguments in runs.items():
        write_simulated_run(f"series/run-{key}", *arguments, has_probabilities=True, threshold=3)


@pytest.fixture
def seeds():
    write_series("seeds.json", {seed: (draw_detectors(seed), IMAGES, CLEAN) for seed in range(3)})


@pytest.fixture
def folds():
    runs = {}
    for generator in COUNTS:
        mask = np.isin(GENERATORS, ["", generator])
        scores = {name: values[mask] for name, values in draw_detectors().items()}
        runs[generator] = scores, IMAGES.filter(mask), CLEAN
    write_series("folds.json", runs)


@pytest.fixture
def costs():
    common = {"device": "H100", "image_size": (224, 224)}
    large = {"parameter_count": 303_966_977, "flops": 162 * 10**9, "seconds": 0.0123} | common
    small = {"parameter_count": 1_440_000, "flops": 4_600_000_000, "seconds": 0.02} | common
    fields = {"ours": {"cost": large}, "theirs": {"cost": small}, "service": {"devices": ["H100"]}}
    scores = draw_detectors() | {"service": draw_scores(0.5, 200)}
    return write_simulated_run("run", scores, IMAGES, CLEAN, detectors=fields, threshold=3)


def test_methods_equal_scikit_learn_with_the_best_in_bold():
    scores = draw_detectors()
    run = write_simulated_run("run", scores, IMAGES, CLEAN, has_probabilities=True, threshold=3)
    expected = {name: compute_expected_columns(values) for name, values in scores.items()}
    rows = read_csv(run.export("csv", table="methods"))
    assert len(rows) == 2 * 3
    for row in rows:
        assert get_values(row) == pytest.approx(expected[row["detector"]][row["generator"]])
    for format, template in (("md", "**{}**"), ("tex", r"\textbf{{{}}}")):
        lines = run.export(format, table="methods").splitlines()
        for name, columns in expected.items():
            cells = [
                "/".join(
                    (template if value == best else "{}").format(f"{100 * value:.1f}")
                    for value, best in zip(
                        values, np.maximum(*(e[key] for e in expected.values())), strict=True
                    )
                )
                for key, values in columns.items()
            ]
            expected_line = {"md": "| {} | {} | {} | {} |", "tex": r"{} & {} & {} & {} \\"}[format]
            assert expected_line.format(name, *cells) in lines


def test_methods_pool_unnamed_generators_and_invent_no_accuracy():
    images = build_images(200, COUNTS, generator=[""] * 400)
    run = write_simulated_run("run", draw_detectors(), images, CLEAN, threshold=None)
    row = read_csv(run.export("csv", table="methods"))[0]
    ap = metrics.average_precision_score(GENERATORS != "", draw_detectors()[row["detector"]])
    assert (row["generator"], row["balanced_accuracy"]) == ("all", "")
    assert float(row["ap_balanced"]) == pytest.approx(ap)


def test_all_values_that_print_alike_are_bold():
    rows = [["a", "1,200", "-/9.5†"], ["b", "90", "7.0/9.5\n±1/2"], ["c", "-", "-/10"]]
    table = mark_best(Table(["", "", ""], rows), [1], lambda row, _: row < 2)
    bold = [
        [x for cell in row for x, is_bold in get_segments(cell) if is_bold] for row in table.rows
    ]
    assert bold == [["9.5†"], ["90", "9.5"], []] and table.rows == rows


def test_cost_is_shown_beside_auc(costs):
    rows = {row["detector"]: row for row in read_csv(costs.export("csv", table="cost"))}
    auc = metrics.roc_auc_score(GENERATORS != "", draw_detectors()["ours"])
    actual = [float(rows["ours"][key]) for key in ("parameters", "gflops", "ms_per_image", "auc")]
    assert actual == pytest.approx([303_966_977, 162, 12.3, auc])
    markdown = costs.export("md", table="cost")
    assert f"| ours | 304 | 162 | **12.3** | **{auc:.3f}** (" in markdown
    assert "| theirs | **1.44** | **4.60** | 20.0 |" in markdown
    # A mean over batches is not comparable with the latency of one image.
    assert "| service | - | - | 10.0‡ |" in markdown


def test_the_report_of_seeds_has_the_mean_and_deviation(seeds, cli):
    rows = read_csv(cli("report", "series", "--table", "methods", "--format", "csv")[1])
    assert len(rows) == 2 * 3
    for row in rows:
        scores = (draw_detectors(seed)[row["detector"]] for seed in range(3))
        values = [compute_expected_columns(x)[row["generator"]] for x in scores]
        assert get_values(row) == pytest.approx(np.mean(values, axis=0))
        assert get_values(row, "_sd") == pytest.approx(np.std(values, axis=0, ddof=1))
    aucs = [metrics.roc_auc_score(GENERATORS != "", draw_detectors(s)["ours"]) for s in range(3)]
    for table in ("ranking", "conditions"):
        expected = f"| ours | **{np.mean(aucs):.3f}** ± {np.std(aucs, ddof=1):.3f} |"
        assert expected in cli("report", "series", "--table", table)[1]
    assert cli("report", "series")[0] == 0
    assert all(Path("series", name).exists() for name in ("seeds.csv", "report.html"))


def test_the_report_of_folds_takes_each_generator_from_its_fold(folds, cli):
    for row in read_csv(cli("report", "series", "--table", "methods", "--format", "csv")[1]):
        expected = compute_expected_columns(draw_detectors()[row["detector"]])
        assert get_values(row) == pytest.approx(expected[row["generator"]])
    rows = read_csv(cli("report", "series", "--format", "csv")[1])
    masks = [np.isin(GENERATORS, ["", generator]) for generator in COUNTS]
    aucs = [metrics.roc_auc_score(GENERATORS[m] != "", draw_detectors()["ours"][m]) for m in masks]
    actual = [float(row["auc"]) for row in rows if row["detector"] == "ours"]
    assert actual == pytest.approx([*aucs, np.mean(aucs)])


def test_a_damaged_or_mixed_series_is_refused(seeds, cli):
    def assert_refused(message, *arguments):
        status, _, log = cli("report", *(arguments or ["series"]))
        assert status == 2 and message in " ".join(log.split())

    assert_refused("pass one run, such as series/run-0", "series", "--table", "cost")
    assert_refused("run --train-on-each", "series/run-0", "--table", "cross-generator")
    write_simulated_run("series/run-1", draw_detectors(), IMAGES, CLEAN, settings={"noise": 2})
    assert_refused("differ in suite or code")
    index = Path("series/seeds.json")
    index.write_text(index.read_text().replace("run-2", "run-9"))
    assert_refused("has no run run-9")
    for text in (index.read_text().replace("run-9", "../series"), "[]", "{"):
        index.write_text(text)
        assert_refused("seeds.json is damaged")


@needs_latex
@pytest.mark.parametrize("fixture", ["seeds", "folds", "costs"])
def test_the_latex_compiles(fixture, request, cli):
    request.getfixturevalue(fixture)
    directory, *tables = {
        "seeds": ("series", "ranking", "methods", "conditions"),
        "folds": ("series", "ranking", "methods"),
        "costs": ("run", "cost", "methods"),
    }[fixture]
    exports = [cli("report", directory, "--table", t, "--format", "tex")[1] for t in tables]
    assert all(re.search(r"\\textbf\{\d", text) for text in exports)
    compile_latex(exports)
