"""Score files: column names, number formats, and the matching of names to samples."""

from pathlib import Path

import numpy as np
import pytest

from aigc_bench.sdk import PluginError
from aigc_bench_detectors.adapters.score_file import match_entries, read_score_file
from support import write_text

FILE = Path("scores.csv")
PATHS = ["real/15.png", "fake/15.png", "fake/Café.v2.jpg"]


def parse_cells(*cells, column="score"):
    write_text(FILE, f"name;{column}\n" + "".join(f"v{i};{x}\n" for i, x in enumerate(cells)))
    return [entry.score for entry in read_score_file(FILE)]


def match_scores(text):
    entries = read_score_file(write_text(FILE, text))
    return [e and e.score for e in match_entries(FILE, entries, ["va", "vb", "vc"], PATHS)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "987.5"], [1234, 987.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "-2.500"], [1.234, -2.5]),
        (["1 234,5", "1'234.5", "\N{MINUS SIGN}2"], [1234.5, 1234.5, -2]),
        (["1,5E-03", ".5", "87%", "+3."], [0.0015, 0.5, 0.87, 3]),
        (["NA", "n/a", "", "#N/A", "#DIV/0!", "nan", "-inf", "7"], [7]),
    ],
)
def test_number_formats(cells, expected):
    assert parse_cells(*cells) == pytest.approx(expected)


@pytest.mark.parametrize("cells", [["1,234", "987"], ["1.234", "987"], ["1,234", "0,5", "0.5"]])
def test_a_number_with_two_readings_names_both(cells):
    with pytest.raises(PluginError, match=r"scores\.csv, line 2: .* can be") as caught:
        parse_cells(*cells)
    assert "1234 " in f"{caught.value} ".replace(". Save", " ") and "1.234" in str(caught.value)


@pytest.mark.parametrize("cell", ["high", "1,23,4", ".", "1e999", "1_0", "%"])
def test_other_text_is_rejected(cell):
    with pytest.raises(PluginError, match="is not a number"):
        parse_cells(cell)


def test_a_probability_has_one_reading_and_a_range():
    assert parse_cells("1,000", "0", column="prob") == [1, 0]
    with pytest.raises(PluginError, match="is not a probability"):
        parse_cells("87", column="Probability")


def test_formatted_numbers_are_read_exactly_or_rejected():
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(200):
        decimals = rng.choice([0, 1, 2, 3, 4])
        values = (rng.normal(size=4) * 10.0 ** rng.integers(-1, 7)).round(decimals)
        marks = str.maketrans(",.", [",.", ".,", " ,", "'."][rng.integers(4)])
        cells = [f"{value:,.{decimals}f}".translate(marks) for value in values]
        try:
            ratios = {
                round(a / b, 6) for a, b in zip(parse_cells(*cells), values, strict=True) if b
            }
        except PluginError:
            rejected_count += 1
            continue
        # If every cell is like 1.234, both readings give the same order.
        assert ratios <= {1} or ratios == {0.001}, cells
    assert rejected_count < 40


@pytest.mark.parametrize("header", ["name,score", "Image_ID,prob", "File Name,probability"])
@pytest.mark.parametrize(
    "names",
    [
        PATHS,
        ["views/VA.png", "vb", "vc.jpg"],
        [r"C:\data\real\15.png", "./fake/15", "CAFE\u0301.v2.JPG"],
    ],
)
def test_names_and_paths_match_their_samples(header, names):
    lines = [f"{name},0.{index + 1}" for index, name in enumerate(names)]
    assert match_scores("\n".join([header, "other/16.png,0.9", *lines])) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,score\n15.png,1", "can be fake/15.png or real/15.png"),
        ("path,score\na/real/15.png,1\nb/real/15.png,2", "another score on line 2"),
        ("path,image_id,score\na,b,1", "both 'path' and 'image_id'"),
    ],
)
def test_ambiguous_names_are_rejected(text, message):
    with pytest.raises(PluginError, match=message):
        match_scores(text)


@pytest.mark.parametrize("higher_is", ["fake", "real"])
def test_imported_probabilities_reach_the_run_and_na_fails_one_image(data, run, higher_is):
    paths = sorted(path.relative_to(data).as_posix() for path in data.rglob("*.png"))
    expected = {path: 0.75 if path.startswith("fake") else 0.125 for path in paths}
    lines = [f"{path},{p if higher_is == 'fake' else 1 - p}" for path, p in expected.items()]
    suite = f"detectors: [{{use: scores, file: {FILE}, higher_is: {higher_is}}}]"
    write_text(FILE, "\n".join(["path,prob", *lines]))
    metrics = run(suite).leaderboard[0]
    assert (metrics["auc"], metrics["balanced_accuracy"]) == (1, 1)
    assert metrics["brier"] == pytest.approx((0.25**2 + 0.125**2) / 2)

    write_text(FILE, "\n".join(["path,prob", f"{paths[0]},NA", *lines[1:]]))
    del expected[paths[0]]
    rows = [row for row in run(suite).scores.to_pylist() if row["score"] is not None]
    assert {row["path"]: row["probability"] for row in rows} == expected


def test_a_probability_that_contradicts_its_score_is_rejected(data, run):
    write_text(FILE, "path,score,prob\nreal/0.png,1,0.9\nreal/1.png,2,0.1")
    assert "falls as" in run(f"detectors: [{{use: scores, file: {FILE}}}]").failed["scores"]


def test_image_paths_do_not_stand_for_degraded_samples(data, run):
    write_text(FILE, "path,score\nreal/0.png,1")
    result = run(
        f"prepare: [{{use: window, size: 16}}]\ndetectors: [{{use: scores, file: {FILE}}}]"
    )
    assert "prepare: []" in result.failed["scores"]
