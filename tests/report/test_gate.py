import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from aigc_bench import InputError, compare
from aigc_bench.data.columns import set_column
from aigc_bench.sdk import compute_threshold
from aigc_bench.stats.deployed_change import RateChange, ThresholdNoise
from aigc_bench.stats.resampling import Resampler
from simulated_runs import CHAINS, build_images, draw_scores, write_simulated_run

SCORES = draw_scores()
JPEG = {"prepare": [{"use": "jpeg", "quality": 5}]}


def write_release(directory, scores=SCORES, **options):
    return write_simulated_run(directory, {"ours": scores}, **options)


def get_headline(comparison):
    return comparison.build_document()[0].text


@pytest.fixture
def old():
    return write_release("old")


@pytest.mark.parametrize("size", [100, 1000])
@pytest.mark.parametrize(("threshold", "metric"), [(99, "recall"), (-0.2, "fpr")])
def test_miscalibrated_threshold_trips_by_default(size, threshold, metric):
    old = write_release("old", threshold_reals=size)
    new = write_release("new", threshold=threshold, threshold_reals=size)
    tripped = [change for change in compare(old, new).record["changes"] if change["regressed"]]
    assert {change["metric"] for change in tripped} == {metric}
    class_scores = SCORES[400:] if metric == "recall" else SCORES[:400]
    assert tripped[0]["old"] == np.mean(class_scores > 2.3)
    assert tripped[0]["new"] == np.mean(class_scores > threshold)
    assert get_headline(compare(old, new, waive=["threshold"])).endswith("some metrics got worse")


def test_small_threshold_change_is_noise_only_with_a_small_validation_set():
    def compare_thresholds(size):
        old = write_release("old", threshold_reals=size)
        return compare(old, write_release("new", threshold=2.9, threshold_reals=size))

    comparison = compare_thresholds(100)
    assert get_headline(comparison) == "The gate passes, but some metrics got worse"
    assert "Another validation set" in comparison.record["worse"][0]
    assert not compare_thresholds(20_000).passed


def test_deliberately_lowered_threshold_is_not_noise():
    old = write_release("old", threshold_reals=100)
    lowered = {"threshold": 1.6, "threshold_reals": 100}
    retrained = SCORES + 0.05 * draw_scores(0, seed=1)
    assert compare(old, write_release("redrawn", retrained, **lowered)).passed
    for new in (
        write_release("other-target", retrained, target_fpr=0.05, **lowered),
        write_release("same-data", threshold_from="detector", **lowered),
    ):
        comparison = compare(old, new)
        assert not comparison.passed and "FPR at threshold" in comparison.record["failures"][0]


def test_threshold_that_flags_nothing_is_not_noise():
    def write_weak_release(threshold):
        return write_release(
            str(threshold), draw_scores(1), threshold=threshold, threshold_reals=20
        )

    assert compare(write_weak_release(2.3), write_weak_release(3.3)).passed
    assert not compare(write_weak_release(2.3), write_weak_release(99)).passed


def test_tpr_change_is_the_same_with_and_without_the_leaderboard_resamples(old):
    scores = draw_scores(2.5, seed=1)
    extra_image = set_column(build_images().slice(0, 1), "sha256", ["f" * 64])
    images = pa.concat_tables([build_images(), extra_image])
    runs = write_release("same", scores), write_release("more", np.append(scores, 0), images=images)
    first, second = (
        [change for change in compare(old, new).record["changes"] if change["metric"] == "tpr"]
        for new in runs
    )
    assert first == second and first[0]["change"] < 0


def test_shrinking_the_validation_set_does_not_widen_the_null_distribution(old):
    assert not compare(old, write_release("new", threshold=0.3, threshold_reals=3)).passed


def test_unchanged_threshold_is_exact():
    old = write_release("old", threshold_reals=100)
    assert not compare(old, write_release("new", SCORES - 0.4, threshold_reals=100)).passed


def test_threshold_noise_follows_the_conformal_rank():
    real_scores = stats.norm.ppf(np.arange(1, 500_000) / 500_000)
    noise = ThresholdNoise.from_scores(real_scores, 2.3, 0.01, (100, 1000))
    for thresholds, (rank, size) in zip(noise.thresholds, ((1, 100), (10, 1000)), strict=True):
        expected = stats.beta.ppf(stats.norm.cdf([-2, 0, 2]), rank, size + 1 - rank)
        assert stats.norm.sf(thresholds[[12, 20, 28]]) == pytest.approx(expected, rel=0.01)


def test_equal_detectors_rarely_trip_although_exact_thresholds_would():
    rng, is_fake = np.random.default_rng(0), np.arange(2000) >= 1000
    resampler, p_values = Resampler.from_images(is_fake), []
    for _ in range(400):
        scores = rng.normal(size=2000) + 1.8 * is_fake
        thresholds = [compute_threshold(rng.normal(size=100), 0.01) for _ in range(2)]
        decisions = [scores > threshold for threshold in thresholds]
        noise = ThresholdNoise.from_scores(scores[~is_fake], thresholds[0], 0.01, (100, 100))
        changes = (
            RateChange.from_decisions(scores, decisions, is_fake, resampler, model)
            for model in (noise, None)
        )
        p_values.append([change.compute_p_value(0) for change in changes])
    with_noise, exact = np.mean(np.array(p_values) <= 0.05, axis=0)
    assert 0.01 < with_noise < 0.08 and exact > 0.3


def test_conditions_match_by_definition(old):
    chains = {"clean": [], "soft": CHAINS["blur"]}
    assert compare(old, write_release("same", chains=chains)).passed
    new = write_release("new", {"clean": SCORES, "soft": draw_scores(0)}, chains=chains)
    record = compare(old, new).record
    assert record["failures"][0].startswith("ours, soft: ")
    assert "blur -> soft" in record["reasons"][0]


@pytest.mark.parametrize(
    ("options", "message", "waiver"),
    [
        ({"chains": {"clean": []}}, "The condition blur is missing", "condition:blur"),
        ({"chains": CHAINS | {"blur": [{"use": "jpeg"}]}}, "defined differently", "conditions"),
        ({"threshold": None}, "no longer has a threshold", "threshold"),
        ({"settings": JPEG}, "`prepare` or `finish` steps differ", "prepare"),
        ({"scores": {"ours": SCORES, "extra": "no memory"}}, "extra failed: no mem", "row:extra"),
    ],
)
def test_unmeasured_part_fails_unless_waived(old, options, message, waiver):
    new = write_simulated_run("new", **{"scores": {"ours": SCORES}} | options)
    (failure,) = compare(old, new).record["failures"]
    assert message in failure and not compare(old, new, waive=["images", "row:other"]).passed
    assert get_headline(compare(old, new, waive=[waiver])) == "The gate passes, with waivers"


def test_saved_model_may_change_its_own_prepare_steps(old):
    comparison = compare(old, write_release("new", settings=JPEG, is_saved_model=True))
    assert (
        comparison.passed and "prepare None -> [{'use': 'jpeg'" in comparison.record["reasons"][0]
    )


def test_training_on_test_images_fails_despite_waivers(old):
    leaked = write_release("leaked", draw_scores(9), seen_test_images=7)
    (failure,) = compare(old, leaked, waive=["row:ours", "images"]).record["failures"]
    assert "ours is not held out: it trained on 7 test images" in failure
    assert "trained on test images" in compare(leaked, old).record["warnings"][0]


@pytest.mark.parametrize(("missing_count", "passes"), [(40, True), (41, False)])
def test_a_tenth_of_a_class_may_be_missing(old, missing_count, passes):
    new = write_release("new", SCORES[missing_count:], images=build_images().slice(missing_count))
    assert compare(old, new).passed == passes and compare(old, new, waive=["images"]).passed


def test_new_generator_is_named_with_its_tpr_and_auc(old):
    added = draw_scores(1, class_size=30, seed=1)[30:]
    images = build_images(400, {"sdxl": 200, "flux1": 200, "imagen": 30})
    comparison = compare(old, write_release("new", np.append(SCORES, added), images=images))
    (generator,) = comparison.record["new_generators"]
    auc = roc_auc_score(np.arange(430) >= 400, np.append(SCORES[:400], added))
    assert (generator["generator"], generator["images"]) == ("imagen", 30)
    assert generator["tpr"][0] == np.mean(added > 2.3) and generator["auc"][0] == pytest.approx(auc)
    assert "imagen" in get_headline(comparison) and f"{auc:.3f}" in comparison.export("md")
    renamed = write_release("renamed", images=build_images(400, {"sd-xl": 200, "flux1": 200}))
    assert not compare(old, renamed).record["new_generators"]


def test_new_generator_has_a_tpr_without_a_validation_set():
    added = draw_scores(1, class_size=30, seed=1)[30:]
    images = build_images(400, {"sdxl": 200, "flux1": 200, "imagen": 30})
    old = write_release("old", threshold=None)
    new = write_release("new", np.append(SCORES, added), images=images, threshold=None)
    comparison = compare(old, new)
    # A 1% FPR allows four of the 400 real images.
    expected = np.mean(added > np.sort(SCORES[:400])[-5])
    assert comparison.record["new_generators"][0]["tpr"][0] == expected > 0
    assert "on the test images themselves" in comparison.export("md")


def test_declaring_a_lineage_as_seen_hides_no_loss_on_it(old):
    new = write_release("new", draw_scores(np.repeat([0, 3], 200)), seen_lineages=["sdxl"])
    failures = compare(old, new).record["failures"]
    assert failures and all("(seen lineages)" in failure for failure in failures)


def test_ungated_or_tolerated_loss_is_never_called_no_regression(old):
    traded = write_release("traded", draw_scores(np.repeat([2.7, 3.4], 200)))
    comparison = compare(old, traded)
    assert comparison.passed and "sdxl: AUC by lineage" in " ".join(comparison.record["worse"])
    assert not compare(old, traded, gate=["lineage"]).passed
    tolerated = compare(old, write_release("new", draw_scores(2.8)), tolerance=0.2)
    assert tolerated.passed and "No regression" not in tolerated.export("md")


def test_crashes_come_first_and_then_the_largest_drops():
    chains = {f"c{index}": [{"use": "blur", "sigma": index}] for index in range(14)}
    old = write_simulated_run("old", {"ours": SCORES, "other": SCORES}, chains=chains)
    scores = dict.fromkeys(chains, draw_scores(2)) | {"c13": draw_scores(0)}
    new = write_simulated_run("new", {"ours": scores, "other": "no memory"}, chains=chains)
    lines = compare(old, new).build_document()
    assert lines[2] == "other failed: no memory" and "c13" in lines[3] and "c13" in lines[4]
    assert "smaller drops" in lines[15] and "Detectors removed" not in str(lines)


def test_cells_that_cannot_trip_are_named(old):
    options = {"images": build_images(12), "threshold_reals": 12, "threshold": 2.5}
    small = write_release("small", draw_scores(0.5, class_size=12), **options)
    lines = compare(small, small).build_document()
    assert "too few images" in lines[0].text and "could not have tripped" in lines[1]
    assert "ours, TPR at threshold: even the worst case would pass in clean, blur." in lines
    assert all(change["can_trip"] for change in compare(old, old).record["changes"])


def test_headline_says_when_nothing_could_trip(old):
    comparison = compare(old, write_release("new", draw_scores(0)), tolerance=0.999)
    assert get_headline(comparison) == "The gate passes, but no regression could have tripped it"


@pytest.mark.parametrize("waivers", [[], ["threshold"]])
def test_first_lines_say_when_the_tpr_fell_to_zero(old, waivers):
    lines = compare(old, write_release("new", threshold=99), waive=waivers).build_document()
    assert lines[1] == "The TPR of ours fell to zero under every condition."


def test_floors(old, cli):
    write_release("new", {"clean": SCORES, "blur": SCORES + 1})
    fpr = np.mean(SCORES[:400] + 1 > 2.3)
    status, out, _ = cli("compare", "new", "new", "--require", "deployed_fpr <= 2%", "--json")
    assert status == 1
    assert json.loads(out)["failures"] == [f"ours breaks deployed_fpr <= 2%: {fpr:.4g} under blur."]
    assert compare("new", "new", require=["ours:clean_deployed_fpr<=0.02", "auc>0.9"]).passed
    assert compare(old, old, require=["deployed_fpr<=0.015"]).record["unsure_floors"]
    assert "no such metric" in compare(old, old, require=["ece<0.1"]).record["failures"][0]
    for invalid in ("auc", "fpr<=0.1", "auc>=90", "nobody:auc>0.5"):
        with pytest.raises(InputError, match="--require"):
            compare(old, old, require=[invalid])
    with pytest.raises(InputError, match="--waive"):
        compare(old, old, waive=["everything"])


def test_failed_detector_breaks_a_floor_even_if_it_failed_before():
    run = write_simulated_run("run", {"ours": SCORES, "other": "no memory"})
    record = compare(run, run, require=["auc>0.9"], waive=["row:other"]).record
    assert record["broken_floors"] == ["auc>0.9 cannot be met: other lacks scores."]
    assert not record["passed"] and compare(run, run, require=["ours:auc>0.9"]).passed


def test_last_release_is_judged_against_the_first_and_the_best():
    def compare_history(*separations, **options):
        runs = [write_release(f"v{n}", draw_scores(s)) for n, s in enumerate(separations, 1)]
        return compare(*runs, **options)

    assert "since the first run, v1" in compare_history(3, 2, 2).record["failures"][0]
    record = compare_history(1, 3, 2, 2).record
    assert {run["role"]: run["run"] for run in record["earlier"]} == {"first": "v1", "best": "v2"}
    assert record["failures"] and all("best run, v2" in text for text in record["failures"])
    waived = compare_history(1, 3, 2, 2, waive=["history"])
    assert get_headline(waived).endswith("some metrics got worse")
    assert get_headline(compare_history(1, 2, 3, 3)) == "No regression found"


def test_sensitivity_and_differences_cover_each_judged_pair():
    first = write_release("v1", draw_scores(2, seed=1), settings={"depth": 1})
    second, third = (write_release(n, draw_scores(2), settings={"depth": 2}) for n in ("v2", "v3"))
    history, pair = compare(first, second, third), compare(first, third).record
    record = history.record
    assert record["catchable_drop"]["most"] > pair["catchable_drop"]["most"]
    assert record["earlier"][0]["reasons"] == pair["reasons"] == ["Settings of ours: depth 1 -> 2."]
    assert not record["reasons"] and pair["reasons"][0] in history.build_document()


def test_changed_files_hardware_and_warnings_are_named(old):
    fields = {"setting_files": {"checkpoint": "a"}, "batch_sizes": [8], "devices": ["cpu"]}
    first = write_release("first", **fields)
    fields = {"setting_files": {"checkpoint": "b"}, "batch_sizes": [32], "devices": ["A100"]}
    second = write_release("second", **fields, warnings=["It depends on its batch."])
    assert compare(first, second).record["reasons"] == [
        "Files of ours: checkpoint a -> b.",
        "Hardware of ours: batch size [8] -> [32]; device ['cpu'] -> ['A100'].",
    ]
    assert "New run, ours: It depends on its batch." in compare(first, second).build_document()
    assert not compare(old, second).record["reasons"]


def test_secrets_stored_by_old_runs_are_redacted():
    for name in ("a", "b"):
        scores = {"ours": SCORES, name: "ValueError: bad key PLACEHOLDER"}
        write_simulated_run(name, scores, settings={"option": "PLACEHOLDER"})
        path = Path(name, "run.json")
        text = path.read_text().replace('"option"', '"api_key"')
        path.write_text(text.replace("PLACEHOLDER", f"NOTAKEY{name}"))
    comparison = compare("a", "b")
    assert "b failed: ValueError: bad key" in comparison.record["failures"][0]
    assert not any("NOTAKEY" in comparison.export(format) for format in ("md", "json", "html"))
