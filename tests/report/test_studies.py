import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import aigc_bench
from aigc_bench.report.document import Table
from aigc_bench.suite.load import load_suite
from support import ROOT, SHARED, make_dataset, make_image, needs_shared, save_image, write_text

PUBLISHED = """dataset,detector,generator,auc,ap_real_balanced,source
ours,other|smooth,SD-15,0.91,0.92,a paper
ours,smooth,SDXL,0.81,,a paper
ours,smooth,FLUX,0.71,0.72,a paper
ours,smooth,mean,0.81,0.82,a paper
theirs,smooth,SDXL,0.11,0.12,a paper
theirs,smooth,Muse,0.11,0.12,a paper
"""
WITH_PUBLISHED = "published: paper.csv\ndetectors: [smooth]"


def find_table(run, *headers):
    (actual,) = (
        b
        for b in run.build_document()
        if isinstance(b, Table) and tuple(b.headers[: len(headers)]) == headers
    )
    return actual


def get_chart_rows(run, title):
    pattern = rf'<figcaption>{re.escape(title)}<.*?<script type="application/json">(.*?)</script>'
    return json.loads(re.search(pattern, run.export("html"), re.S)[1])["data"]["values"]


def compute_sklearn_metrics(run, detector, selected, positive="fake"):
    rows = [row for row in run.scores.to_pylist() if row["detector"] == detector and selected(row)]
    real, scores = (
        np.array([r["label"] == "real" for r in rows]),
        np.array([r["score"] for r in rows]),
    )
    weights = np.where(real, 1 / real.sum(), 1 / (~real).sum())
    asked = (real, -scores) if positive == "real" else (~real, scores)
    return roc_auc_score(~real, scores), average_precision_score(*asked, sample_weight=weights)


@pytest.mark.parametrize("positive", ["fake", "real"])
def test_generators_and_their_mean_equal_scikit_learn(data, run, positive):
    setting = "ap_positive: real\n" if positive == "real" else ""
    result = run(setting + "show: generators\ndetectors: [{use: smooth, digits: 0}]")
    assert ("with real as the positive class" in result.export("md")) == (positive == "real")
    *lines, mean = find_table(result, "generator").rows
    expected = [
        compute_sklearn_metrics(
            result,
            "smooth",
            lambda r, n=name: r["label"] == "real" or r["generator"] == n,
            positive,
        )
        for name, _ in lines
    ]
    assert len(lines) == 5
    for (_, text), pair in zip([*lines, mean], [*expected, np.mean(expected, 0)], strict=True):
        assert text == "{:.3f} / {:.3f}".format(*pair)


def test_published_metrics_stand_beside_their_own_dataset_only(data, run, tmp_path):
    paper = write_text(tmp_path / "paper.csv", PUBLISHED)
    result = run(WITH_PUBLISHED)
    paper.unlink()
    actual = find_table(aigc_bench.open_run(result.folder), "generator")
    assert actual.headers[1:] == ["smooth\n(measured)", "smooth\n(published)"]
    assert {row[0]: row[2] for row in actual.rows} == {
        "adm": "-",
        "biggan": "-",
        "flux": "0.710 / 0.720",
        "sd15": "0.910 / 0.920",
        "sdxl": "0.810 / -",
        "mean": "0.810 / 0.820",
    }
    write_text(paper, PUBLISHED)
    other = run(WITH_PUBLISHED, data=make_dataset(tmp_path / "b", generators=["sdxl", "vqdm"]))
    assert "No published metrics" in other.export("md")


@pytest.mark.parametrize(("old", "new"), [("0.91", "91"), ("0.91", "high"), ("FLUX", "sdxl")])
def test_a_wrong_published_line_is_named(data, check, tmp_path, old, new):
    write_text(tmp_path / "paper.csv", PUBLISHED.replace(old, new))
    with pytest.raises(aigc_bench.InputError, match=r"paper.csv, line \d"):
        check("published: paper.csv")


@needs_shared
def test_the_shipped_published_metrics_are_the_papers():
    ours, theirs = (
        list(csv.reader(path.read_text().splitlines()))[1:]
        for path in (ROOT / "suites/rigid/published.csv", SHARED / "reference/rigid-paper.csv")
    )
    assert [[r[0], *r[2:5]] for r in ours] == [[r[0], *r[2:5]] for r in theirs]


def test_the_papers_directories_bring_the_papers_metrics(tmp_path, tiny_backbone):
    names = ["ADM", "DDPM", "iDDPM", "Projected-GAN", "StyleGAN"]
    result = aigc_bench.run(
        "rigid/tables",
        data=make_dataset(tmp_path / "lsun", images_per_generator=2, generators=names),
        detectors=["rigid", "wang", "dire"],
        settings={"rigid.backbone": str(tiny_backbone())},
    )
    assert find_table(result, "generator").rows[-1][2:] == [
        "0.877 / 0.875",
        "0.858 / 0.859",
        "0.596 / 0.600",
    ]
    assert not result.failed and "wang skipped: it has no trained weights" in result.export("md")
    assert "dire skipped: it needs its pipeline" in result.export("md")


def test_an_optional_detector_is_never_trained_and_never_fails_for_weights(data, run):
    Path("empty").mkdir()
    rows = "smooth, {use: learner, optional: true}, {use: rigid, backbone: empty, optional: true}"
    result = run(f"splits: {{by: lineage}}\ndetectors: [{rows}]")
    assert [row.status for row in result.record.rows] == ["ok", "skipped", "skipped"]


def test_a_baseline_runs_once_it_has_its_checkpoint(data, resnet_checkpoint):
    settings = {f"wang.{key}": str(value) for key, value in resnet_checkpoint[1].items()}
    result = aigc_bench.run(
        "rigid/tables", data=data, detectors=["wang"], settings=settings, limit=8
    )
    assert len(result.scores) == 8


def test_any_plugins_sweep_gets_its_metrics(data, run):
    result = run("detectors: [{use: wary, error: [0, 5, 20], digits: [1, 2]}]")
    points = get_chart_rows(result, "wary by error (clean): AP (fake positive)")
    assert {point["detector"] for point in points} == {"digits 1", "digits 2"} and len(points) == 6
    for point in points:
        _, expected = compute_sklearn_metrics(result, point["name"], lambda row: True)
        assert point["AP"] == pytest.approx(expected, abs=1e-4)


def test_a_noise_sweep_shows_each_classs_mean_cosine(data, run, tiny_backbone):
    tiny_backbone()
    result = run("show: sweeps\ndetectors: [{use: rigid, backbone: tiny, noise: [0, 2]}]")
    for point in get_chart_rows(result, "rigid by noise (clean): mean cosine"):
        key = point["name"], point["detector"]
        scores = [
            r["score"] for r in result.scores.to_pylist() if (r["detector"], r["label"]) == key
        ]
        assert point["mean"] == pytest.approx(1 - np.mean(scores), abs=1e-4)
    assert find_table(result, "detector", "noise").rows[0][-2:] == ["1", "1"]


def test_set_reaches_all_detectors_of_a_sweep_and_can_change_its_values():
    settings = {"rigid.backbone": "resnet50", "rigid.noise": [0.1, 0.2], "rigid-0.2.draws": 3}
    rows = load_suite("rigid/noise-level", settings=settings).detectors
    assert [(row.name, row.detector.backbone, row.detector.draws) for row in rows] == [
        ("rigid-0.1", "resnet50", 1),
        ("rigid-0.2", "resnet50", 3),
    ]


@pytest.mark.parametrize("by_column", [False, True])
def test_domains_are_crossed_in_both_directions(run, tmp_path, by_column):
    lines = ["path,label,domain"]
    for number in range(40):
        domain, label = ("hall", "park")[number % 2], ("real", "fake")[number // 2 % 2]
        path = f"all/{'x' if by_column else domain}/{label}/{domain}{number}.png"
        save_image(
            make_image(number, roughness=30 - 5 * (label == "fake")), tmp_path / "data" / path
        )
        lines.append(f"{path},{label},{domain}")
    if by_column:
        write_text(tmp_path / "data/manifest.csv", "\n".join(lines))
    result = run("show: domains\ndetectors: [smooth]")
    actual = {row["slice"]: (row["auc"], row["ap_balanced"]) for row in result.leaderboard}
    for real_domain, fake_domain in (("hall", "park"), ("park", "hall")):
        filters = f"real/{real_domain}|fake/{fake_domain}"
        expected = compute_sklearn_metrics(
            result, "smooth", lambda row, w=filters: re.search(w, row["path"])
        )
        assert actual[f"domains:{real_domain}/{fake_domain}"] == pytest.approx(expected)
    assert len(find_table(aigc_bench.open_run(result.folder), "real from").rows) == 4
