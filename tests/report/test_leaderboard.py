import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import aigc_bench
from simulated_runs import simulate_run
from support import make_dataset, write_text

SPLITS = "splits: {val: [sdxl_vae], test: [flux1_vae, sd_vae]}\n"


def test_a_fixed_threshold_exposes_false_positives_that_a_refit_hides(tmp_path, run):
    make_dataset(tmp_path / "data", real_count=200, images_per_generator=20)
    text = (
        SPLITS
        + "target_fpr: 0.05\nconditions: [clean, {use: blur, sigma: 0.6}]\ndetectors: [smooth]"
    )
    result = run(text)
    scores = result.scores.to_pylist()
    val = [row for row in scores if row["split"] == "val"]
    assert {(row["label"], row["condition"]) for row in val} == {("real", "clean")}
    clean, blurred = (row for row in result.leaderboard if row["slice"] == "all")
    assert 0.02 < np.mean([row["score"] > clean["threshold"] for row in val]) <= 0.05
    reals = [r["score"] for r in scores if (r["condition"], r["label"]) == ("blur-0.6", "real")]
    assert blurred["deployed_fpr"] == np.mean(np.array(reals) > clean["threshold"]) > 0.5
    assert blurred["auc"] == pytest.approx(clean["auc"], abs=0.05)
    assert run(text, conditions=["blur-0.6"]).leaderboard[0]["threshold"] == clean["threshold"]
    refitted = run(text + "\nthreshold_conditions: [blur-0.6]", conditions=["blur-0.6"])
    assert refitted.leaderboard[0]["deployed_fpr"] < 0.2


def test_ranks_tie_and_anomalies_are_pointed_out(data, run):
    rows = "[smooth, {use: smooth, as: twin, digits: 1}, {use: broken, as: flat, how: vandal}]"
    result = run(f"detectors: {rows}")
    assert [(s["rank"], s["tied"]) for s in result.standings] == [(1, True), (1, True), (3, False)]
    assert "flat gives every image the same score" in " ".join(result.notes)
    assert result.leaderboard[0]["tpr_resolution"] == "unresolved"
    inverted = run(labels={"real": "fake", "fake": "real"})
    assert inverted.leaderboard[0]["auc"] < 0.3 and "well below chance" in " ".join(inverted.notes)


def test_slices_by_column_source_and_pairing(data, run):
    lines = ["path,label,generator,Style"]
    lines += [
        f"real/{n}.png,real,{('coco', 'raise', 'adm')[n % 3]},{'art' * (n < 4)}" for n in range(30)
    ]
    lines += [
        f"fake/{g}/{n}.png,fake,{g},{'art' if n else 'logo'}"
        for g in ("adm", "flux")
        for n in range(6)
    ]
    write_text(data / "manifest.csv", "\n".join(lines))
    board = run("slices: [style]\ndetectors: [smooth]").leaderboard
    sizes = {row["slice"]: (row["n_real"], row["n_fake"]) for row in board}
    expected = {"generator:adm": (10, 6), "generator:flux": (30, 6), "source:coco": (10, 12)}
    assert sizes.items() >= (expected | {"style:art": (4, 10), "style:logo": (30, 2)}).items()
    with pytest.raises(aigc_bench.InputError, match="Did you mean 'style'"):
        run("slices: [styl]\ndetectors: [smooth]")


def test_report_rebuilds_without_images_or_cache(data, run, cli):
    directory = run(SPLITS + "detectors: [wary]").folder
    before = {file.name: file.read_bytes() for file in directory.iterdir()}
    for name in ("leaderboard.csv", "leaderboard.md", "report.html"):
        (directory / name).unlink()
    shutil.rmtree(data), shutil.rmtree("cache")
    assert cli("report", directory)[0] == 0
    assert {file.name: file.read_bytes() for file in directory.iterdir()} == before
    assert (
        json.loads(cli("report", directory, "--format", "json")[1])["standings"][0]["detector"]
        == "wary"
    )


def test_thumbnails_appear_only_on_request(data, run, cli):
    result = run(SPLITS + "detectors: [smooth]")
    page = result.folder / "report.html"
    assert '<img src="data:image/jpeg' not in page.read_text()
    data.rename("moved")
    assert cli("report", page.parent, "--thumbnails")[0] == 2
    assert cli("report", page.parent, "--thumbnails", "--data", "moved")[0] == 0
    threshold = result.record.rows[0].threshold
    wrong = {
        row["path"]: row["label"]
        for row in result.scores.to_pylist()
        if row["split"] == "test" and (row["score"] > threshold) != (row["label"] == "fake")
    }
    shown = re.findall(r"scored \S+: (\S+)</figcaption>", page.read_text())
    assert set(shown) <= set(wrong)
    assert 0 < len(shown) == sum(min(4, count) for count in Counter(wrong.values()).values()) < 8


@pytest.mark.parametrize(
    ("name", "markdown", "latex"),
    [
        (
            "<img src=x onerror=alert(1)>",
            r"\<img src=x onerror=alert(1)\>",
            r"\textless{}img src=x",
        ),
        ("=1+1", "| =1+1 |", "& =1+1 &"),
        ("[red]a|b", r"\[red\]a\|b", r"{[}red{]}a\textbar{}b"),
        ("a_b&c", r"a\_b\&c", r"a\_b\&c"),
    ],
)
def test_names_stay_text(data, run, cli, name, markdown, latex):
    (data / "fake/adm").rename(data / "fake" / name)
    result = run(f"detectors: [{{use: smooth, as: '{name}'}}]")
    assert markdown in result.export("md") and latex in result.export("tex")
    rows = list(csv.DictReader(result.export("csv").splitlines()))
    assert rows[0]["detector"] == ("'=1+1" if name == "=1+1" else name)
    assert f"generator:{name}" in {row["slice"] for row in rows}
    assert name in cli("report", result.folder)[1]


def test_control_characters_reach_no_output(cli):
    name = "a\x1b[2J\x07\r\u202eb"
    run = simulate_run({name: {}}, 30, {name: 15, "x": 15}, {"clean": 1, name: 0.5}, name=name)
    texts = [run.export(format) for format in ("md", "csv", "json", "tex", "html")]
    texts += [run.export(format, table="generators") for format in ("md", "csv", "tex")]
    texts += [cli("report", run.folder, *option)[1] for option in ([], ["--details"])]
    texts += [path.read_text() for path in run.save_figures("figures", "svg", condition=name)]
    for text in texts:
        text = re.sub(r'<script type="module">.*?</script>', "", text, flags=re.S)
        assert not re.search(r"[\x1b\x07\r\u202e]|\\u001b", text)
    assert all("x1b" in text for text in texts[:10])


def test_a_newer_format_gets_a_clear_message(data, run, cli):
    record = run().folder / "run.json"
    write_text(Path(record), json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    status, _, err = cli("report", record.parent)
    assert status == 2 and "format version 99" in err and "Upgrade" in err
