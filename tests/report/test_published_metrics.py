import numpy as np
import pytest
from sklearn import metrics

from aigc_bench.analysis.published import compare_with_published
from simulated_runs import build_images, draw_scores, write_simulated_run

SCORES = draw_scores(np.repeat([3, 0.5], [300, 100]))
IMAGES = build_images(400, {"sdxl": 300, "flux1": 100})
GENERATORS = np.array(IMAGES["generator"].to_pylist())
FUNCTIONS = {
    "accuracy": lambda truth, scores: metrics.accuracy_score(truth, scores > 0.5),
    "balanced accuracy": lambda truth, x: metrics.balanced_accuracy_score(truth, x > 0.5),
    "AP": metrics.average_precision_score,
    "AUC": metrics.roc_auc_score,
}


def write_run(published, source=None, **suite):
    card = {"paper": "", "licence": "MIT", "allows_commercial_use": True, "trained_on": ["sdxl"]}
    card |= {"verified": "seeded weights"}
    card["published"] = [{"benchmark": "bench:genimage/paper"} | fields for fields in published]
    suite["data"] = [source or {"use": "bench:genimage", "subset": None}]
    fields = {"card": card, "seen_lineages": ["flux1"], "has_probabilities": True}
    return write_simulated_run("run", {"theirs": SCORES}, IMAGES, suite=suite, **fields)


@pytest.mark.parametrize(("column", "groups"), [("generator", ["sdxl", "flux1"]), (None, [None])])
def test_measured_values_equal_scikit_learn_on_all_generators(column, groups):
    run = write_run([{"metric": name, "value": 0.9, "mean_over": column} for name in FUNCTIONS])
    masks = [np.isin(GENERATORS, ["", name] if name else GENERATORS) for name in groups]
    expected = [
        np.mean([function(GENERATORS[mask] != "", SCORES[mask]) for mask in masks])
        for function in FUNCTIONS.values()
    ]
    assert [c.measured for c in compare_with_published(run)] == pytest.approx(expected)


@pytest.mark.parametrize(("gap", "is_marked"), [(0.02, False), (0.021, True), (-0.021, True)])
def test_a_gap_of_over_two_points_is_marked(gap, is_marked):
    auc = metrics.roc_auc_score(GENERATORS != "", SCORES)
    run = write_run([{"metric": "AUC", "value": auc - gap, "mean_over": None}], limit=800)
    cells = f"{100 * (auc - gap):.1f} | {100 * auc:.1f} | {100 * gap:+.1f}{' !' * is_marked} |"
    assert cells in run.export("md") and "scored a sample of the test images" in run.export("md")
    assert ("from the published value" in str(run.build_brief_document())) == is_marked


def test_another_benchmark_or_subset_shows_nothing_and_a_missing_column_is_named():
    published = [{"metric": "AP", "value": 0.9, "mean_over": "platform"}]
    for source in ({"use": "folder"}, {"use": "bench:genimage", "subset": "other"}):
        assert "Published beside measured" not in write_run(published, source).export("md")
    text = write_run(published).export("md")
    assert "| 90.0 | - | - |" in text and r"slices: \[platform\]" in text
