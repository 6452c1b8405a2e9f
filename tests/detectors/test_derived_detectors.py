import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import aigc_bench
from support import count_computed, get_scores, write_text

SUITE = """
splits: {val: [sdxl_vae, sd_vae], test: [flux1_vae, pixel_unet]}
prepare: [{use: window, size: 30}]
conditions: [clean, {use: noise, sigma: 0.05}]
detectors:
  - smooth
  - {use: wary, error: 9}
"""


@pytest.mark.parametrize("method", ["mean", "logistic"])
def test_an_ensemble_follows_its_formula(data, run, method):
    run(SUITE)
    result = run(
        SUITE + f"  - {{use: ensemble, rows: [smooth, wary], method: {method}}}",
        detectors=["ensemble"],
    )
    assert count_computed(result)["smooth"] == (0 if method == "mean" else 12)
    rows = result.scores.to_pylist()

    def get_column(detector, split, name="score"):
        return np.array([r[name] for r in rows if (r["detector"], r["split"]) == (detector, split)])

    val, test = (
        np.column_stack([get_column(d, split) for d in ("smooth", "wary")])
        for split in ("val", "test")
    )
    is_fake = get_column("smooth", "val", "label") == "fake"
    val, test = ((x - val[~is_fake].mean(0)) / val[~is_fake].std(0) for x in (val, test))
    if method == "mean":
        expected = test.mean(1)
    else:
        expected = (
            LogisticRegression(class_weight="balanced").fit(val, is_fake).decision_function(test)
        )
    assert get_column("ensemble", "test") == pytest.approx(expected)


def test_an_ensemble_follows_its_members(data, run):
    text = SUITE + "  - {use: ensemble, rows: [smooth, wary]}"
    first, changed = (get_scores(run(text, settings={"wary.error": error})) for error in (0, 1))
    assert {key[0] for key in first if first[key] != changed[key]} == {"wary", "ensemble"}
    assert (
        "needs the scores of broken"
        in run(
            SUITE + "  - {use: broken, how: nan}\n  - {use: ensemble, rows: [smooth, broken]}"
        ).failed["ensemble"]
    )
    with pytest.raises(aigc_bench.InputError, match="reads only"):
        run(SUITE + "  - {use: ensemble, rows: [smooth, ensemble]}")


def test_exported_samples_scored_elsewhere_give_the_same_scores(data, run, cli):
    text = SUITE + "  - {use: scores, file: theirs.csv, trained_on: [FLUX.1 dev]}"
    assert cli("export", write_text(Path("s.yaml"), text), "--data", data, "--out", "x")[0] == 0
    names = [row["name"] for row in csv.DictReader(Path("x/names.csv").read_text().splitlines())]
    assert names == sorted(file.name for file in Path("x/views").iterdir())
    assert len({Path("x/views", name).stat().st_mtime for name in names}) == 1

    def format_line(name):
        score = -np.abs(
            np.diff(np.asarray(Image.open(Path("x/views", name)), float), axis=1)
        ).mean()
        return f"views\\{name};{score}".replace(f"{score}", f"{score}".replace(".", ","))

    write_text(Path("theirs.csv"), "\n".join(["Name;Score", *map(format_line, names)]))
    result = run(text)
    scores = get_scores(result)
    ours, theirs = (
        [x for key, x in scores.items() if key[0] == row] for row in ("smooth", "scores")
    )
    assert len(theirs) == len(names) and theirs == pytest.approx(ours, abs=1e-4)
    assert "scores (seen " in result.export("md")

    write_text(Path("theirs.csv"), "\n".join(["Name;Score", *map(format_line, names[1:])]))
    assert run(text).record.rows[2].status == "partial"
    assert "scores none of this suite's samples" in run(text, seed=1).failed["scores"]
