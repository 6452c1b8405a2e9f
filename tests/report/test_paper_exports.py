import csv
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sklearn import metrics

from aigc_bench import open_run
from aigc_bench.api.run_result import write_run
from aigc_bench.report.paper_tables import TABLES
from latex_check import compile_latex, needs_latex
from simulated_runs import simulate_run
from support import write_text

FAKES = {"sdxl": 70, "flux_dev": 40, "a&b 100%": 9}
DETECTORS = {
    "sure": {"has_probabilities": True},
    "fitted": {"seen_lineages": ["flux_dev"]},
    "bare": {"threshold": None},
}


@pytest.fixture
def directory():
    return simulate_run(DETECTORS, 150, FAKES, {"clean": 1, "jpeg-50": 0.5}, paired=["sdxl"]).folder


def read_csv(text):
    return list(csv.DictReader(text.splitlines()))


def read_scores(directory, detector, condition):
    filters = [("detector", "=", detector), ("condition", "=", condition)]
    table = pq.read_table(directory / "scores.parquet", filters=filters)
    return {name: np.array(values) for name, values in table.to_pydict().items()}


@pytest.mark.parametrize("condition", ["clean", "jpeg-50"])
def test_every_metric_by_generator_equals_scikit_learn(directory, cli, condition):
    command = "report", directory, "--table", "generators", "--condition", condition, "--format"
    lines = {(x["detector"], x["generator"]): x for x in read_csv(cli(*command, "csv")[1])}
    markdown = cli(*command, "md")[1]
    assert len(lines) == 3 * 4
    for detector in DETECTORS:
        actual, expected = read_scores(directory, detector, condition), {}
        for name in FAKES:
            real_mask = actual["paired"] == name if name == "sdxl" else actual["label"] == "real"
            selected = real_mask | (actual["generator"] == name)
            truth, scores = actual["label"][selected] == "fake", actual["score"][selected]
            weights = np.where(truth, 1 / truth.sum(), 1 / (~truth).sum())
            expected[name] = {
                "ap_balanced": metrics.average_precision_score(
                    truth, scores, sample_weight=weights
                ),
                "auc": metrics.roc_auc_score(truth, scores),
            }
            if detector != "bare":
                predicted = (
                    actual["probability"][selected] > 0.5 if detector == "sure" else scores > 1
                )
                expected[name] |= {
                    "real_accuracy": metrics.recall_score(truth, predicted, pos_label=False),
                    "fake_accuracy": metrics.recall_score(truth, predicted),
                    "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
                }
            line = lines[detector, name]
            assert (int(line["n_real"]), int(line["n_fake"])) == (real_mask.sum(), FAKES[name])
            assert (line["trained_on"] == "True") == ((detector, name) == ("fitted", "flux_dev"))
        expected["mean"] = {k: np.mean([e[k] for e in expected.values()]) for k in expected["sdxl"]}
        for name, figures in expected.items():
            line = lines[detector, name]
            assert {key: float(line[key]) for key in figures} == pytest.approx(figures, abs=1e-12)
            ap, auc = (100 * float(line[key]) for key in ("ap_balanced", "auc"))
            assert f"| {ap:.1f} | {auc:.1f} |" in markdown
    assert lines["bare", "mean"]["balanced_accuracy"] == ""
    assert (
        "| fitted†‡" in markdown
        and r"| flux\_dev† |" in markdown
        and "| sure (FPR over target) |" in markdown
    )
    assert "generated as the positive class" in markdown


def test_thresholds_equal_scikit_learn(directory, cli):
    lines = read_csv(cli("report", directory, "--table", "thresholds", "--format", "csv")[1])
    assert [x["target"] for x in lines if x["detector"] == "sure"] == [
        "0.01",
        "0.05",
        "0.1",
        "deployed",
    ]
    for line in lines:
        actual = read_scores(directory, line["detector"], "clean")
        counted = actual["generator"] != "flux_dev"
        truth, scores = actual["label"][counted] == "fake", actual["score"][counted]
        fpr, tpr, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
        if line["target"] == "deployed":
            assert float(line["tpr"]) == pytest.approx(metrics.recall_score(truth, scores > 1))
        else:
            assert float(line["tpr"]) == pytest.approx(tpr[fpr <= float(line["target"])].max())
        assert float(line["fpr"]) == np.mean(scores[~truth] > float(line["threshold"]))
    assert (
        "too few real images for a target of 0.1%"
        in cli("report", directory, "--table", "thresholds")[1]
    )


@needs_latex
def test_the_latex_of_twenty_detectors_compiles_and_fits_the_page():
    detectors = DETECTORS | {
        f"[row]_{number}~{'long-name-' * (number % 4)}": {} for number in range(17)
    }
    fakes = FAKES | {f"generator {number}": 2 for number in range(50)}
    run = simulate_run(detectors, 150, fakes, {"clean": 1, "jpeg-50": 0.5})
    compile_latex(run.export("tex", table=name) for name in TABLES)


def test_figures_are_one_column_wide_and_name_their_condition(directory, cli):
    command = "report", directory, "--figures", "figures", "--condition", "jpeg-50"
    assert cli(*command)[0] == 0
    for format in ("png", "svg", "svg"):
        assert cli(*command, "--format", format, "--detector", "sure")[0] == 0
    pdfs = list(Path("figures").glob("*.pdf"))
    assert len(pdfs) == open_run(directory).export("html").count('class="chart"')
    assert all(re.search(rb"/MediaBox ?\[0 0 238 ", pdf.read_bytes()) for pdf in pdfs)
    assert Image.open("figures/roc-jpeg-50.png").width == pytest.approx(3.3 * 300, abs=3)
    texts = re.findall(r">([^<>]+)</t", Path("figures/roc-jpeg-50.svg").read_text())
    assert {"ROC", "condition: jpeg-50", "sure (FPR over target)"} <= set(
        texts
    ) and "bare" not in texts

    write_text(pdfs[0], "mine")
    assert cli(*command)[0] == 2 and pdfs[0].read_text() == "mine"


@pytest.mark.parametrize("ending", ["md", "csv", "json", "tex", "html"])
def test_out_replaces_an_earlier_export_and_nothing_else(directory, cli, ending):
    out = Path(f"out.{ending}")
    assert (
        cli("report", directory, "--out", out)[0] == cli("report", directory, "--out", out)[0] == 0
    )
    for text in (
        "path,label\na.png,real\n",
        (directory / "run.json").read_text(),
        "mine\n" + out.read_text(),
    ):
        status, _, err = cli("report", directory, "--out", write_text(out, text))
        assert status == 2 and "Choose another --out" in err and out.read_text() == text
    assert (
        cli("report", directory, "--format", ending, "--out", directory / "scores.parquet")[0] == 2
    )


@pytest.mark.parametrize(
    "wrong",
    [
        ["--table", "generator"],
        ["--table", "ranking", "--format", "html"],
        ["--figures", "f", "--format", "tex"],
        ["--figures", "f", "--detector", "nobody"],
        ["--figures", "f", "--condition", "jpeg"],
    ],
)
def test_a_wrong_choice_lists_the_valid_ones(directory, cli, wrong):
    status, _, err = cli("report", directory, *wrong)
    assert status == 2 and "Valid choices" in err


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits the address space")
def test_a_crash_in_drawing_loses_only_the_charts(directory, monkeypatch):
    monkeypatch.setenv("AIGC_BENCH_CACHE", "empty-cache")

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [sys.executable, "-m", "aigc_bench", "report", directory]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    page = (directory / "report.html").read_text()
    assert done.returncode == 0 and "charts could not be drawn" in done.stderr
    assert "charts could not be drawn" in page and "AUC by condition" in page


def test_the_scores_outlive_an_error_in_a_report(directory, monkeypatch):
    later = simulate_run({"later": {}}, out="later")
    monkeypatch.setattr("aigc_bench.api.run_result.render_run_page", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_run(directory, later.record, later.scores)
    assert open_run(directory).standings[0]["detector"] == "later"
    assert not (directory / "report.html").exists()
