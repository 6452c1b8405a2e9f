import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import aigc_bench
from aigc_bench import InputError, merge
from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.data.columns import set_column
from aigc_bench.runs.merge import merge_runs
from aigc_bench.runs.records.run import EarlyStop
from simulated_runs import CHAINS, RELEASED_RUN, build_images, draw_scores, write_simulated_run

SUITE = "conditions: [clean, {use: jpeg, quality: 50}]\nsplits: {by: lineage}\ndetectors: "
SCORES = draw_scores()
JPEG, WINDOW = {"use": "jpeg", "quality": 5}, {"use": "window", "size": 200}


def merge_in_memory(*runs):
    record, scores, _ = merge_runs(list(map(build_evaluation, runs)))
    return aigc_bench.Run.from_table(runs[0].folder, record, scores)


def collect_metrics(run):
    """Every numeric value of the standings and the leaderboard, by detector and column."""
    rows = [(("standings", row["detector"]), row) for row in run.standings]
    rows += [
        ((row["detector"], row["condition"][:4], row["slice"].replace("my-", "")), row)
        for row in run.leaderboard
    ]
    return {
        (*key, column): value
        for key, row in rows
        for column, value in row.items()
        if isinstance(value, int | float)
    }


def test_merged_runs_equal_one_run_of_both(data, run, cli, tmp_path):
    both = run(SUITE + "[wary, metadata-only, learner]", out="both")
    run(SUITE + "[wary, metadata-only]", out="mine")
    run(SUITE + "[learner, metadata-only]", out="theirs", cache=tmp_path / "other-cache")
    for directory in (data, tmp_path / "cache", tmp_path / "other-cache"):
        shutil.rmtree(directory)
    status, _, log = cli("merge", "mine", "theirs", "--out", "merged")
    merged = aigc_bench.open_run("merged")
    assert status == 0 and "Excluded" not in log
    assert merged.standings == both.standings and merged.leaderboard == both.leaderboard
    order = [(name, "ascending") for name in ("detector", "condition", "sha256")]
    assert merged.scores.sort_by(order).equals(both.scores.sort_by(order))
    assert set(merged.notes) ^ set(both.notes) == {"Merged from mine, theirs."}
    assert cli("report", "merged")[0] == 0 and aigc_bench.compare(both, merged).passed


@pytest.mark.parametrize("seed", range(20))
def test_merge_is_order_independent_and_equals_the_joint_run_or_refuses(seed):
    """Each run is a random part of one joint run, and sometimes has an incompatible setting."""
    rng = np.random.default_rng(seed)
    sizes = {"x": 10, "y": 10, "z": 20}
    images, chains = build_images(40, sizes), CHAINS | {"jpeg": [JPEG]}
    is_shared, conditions, groups = np.ones(80, bool), dict(chains), [""] * 80
    runs, seeds, all_scores, records, conflicts = [], [], {}, {}, False
    for index, name in enumerate("abc"[: rng.choice([2, 2, 3])]):
        all_scores[name] = {key: draw_scores(1, 40, rng.integers(1000)) for key in chains}
        records[name] = {"seen_lineages": list(rng.choice(list(sizes), rng.integers(2)))}
        prefix, suffix = rng.choice(["", "my-"]), rng.choice(["", "-renamed"])
        mask, dropped = rng.random(80) > rng.choice([0, 0.1]), rng.choice([*chains, "", ""])
        conditions.pop(dropped, None)
        is_shared &= mask
        # This run alone knows that two images are near duplicates.
        own_groups, pair = [""] * 80, slice(2 * index, 2 * index + 2)
        own_groups[pair] = groups[pair] = [name, name]
        lineages = [value and prefix + value for value in images["lineage"].to_pylist()]
        seeds.append(int(rng.integers(3)))
        suite, settings = {"seed": seeds[-1]}, {}
        conflict = rng.choice(["prepare", "prevalence", "lineage", *[""] * 7]) if index == 1 else ""
        if conflict == "prepare":
            settings["prepare"] = [JPEG]
        elif conflict == "prevalence":
            suite["prevalence"] = 0.5
        elif conflict == "lineage":
            lineages = [value and "one" for value in lineages]
        conflicts |= bool(conflict)
        names = {key: key if key == "clean" else key + suffix for key in chains if key != dropped}
        runs.append(
            write_simulated_run(
                name,
                {name: {new: all_scores[name][key][mask] for key, new in names.items()}},
                build_images(40, sizes, group=own_groups, lineage=lineages).filter(mask),
                {names[key]: chains[key] for key in rng.permutation(list(names))},
                suite=suite,
                settings=settings,
                seen_lineages=[prefix + value for value in records[name]["seen_lineages"]],
            )
        )
    if conflicts or not conditions:
        for order in permutations(runs):
            with pytest.raises(InputError):
                merge_in_memory(*order)
        return
    joint = write_simulated_run(
        "joint",
        {n: {key: s[key][is_shared] for key in conditions} for n, s in all_scores.items()},
        set_column(images, "group", groups).filter(is_shared),
        conditions,
        detectors=records,
        suite={"seed": min(seeds)},
    )
    for order in permutations(runs):
        assert collect_metrics(merge_in_memory(*order)) == pytest.approx(collect_metrics(joint))


def test_differing_images_and_conditions_are_excluded_and_named():
    mine = write_simulated_run("mine", {"a": draw_scores(1)})
    labels = build_images()["label"].to_pylist()
    relabelled = build_images(label=[*labels[:-1], "real"]).slice(50)
    chains = {"soft": CHAINS["blur"], "clean": [{"use": "jpeg"}]}
    scores = {"soft": draw_scores(2)[50:], "clean": draw_scores(0)[50:]}
    theirs = write_simulated_run("theirs", {"b": scores}, relabelled, chains)
    merged = merge(mine, theirs, out="merged")
    notes = " ".join(merged.notes)
    assert "Excluded the test images of mine that another run lacks (50)" in notes
    assert "of mine that another run labels differently (1): 799.png" in notes
    assert "conditions of theirs that another run lacks or defines differently (1): clean" in notes
    assert "soft -> blur" in notes
    (row,) = [r for r in merged.leaderboard if (r["detector"], r["slice"]) == ("b", "all")]
    assert (row["condition"], row["n_real"], row["n_fake"]) == ("blur", 350, 399)
    is_fake = np.arange(800) >= 400
    assert row["auc"] == pytest.approx(roc_auc_score(is_fake[50:-1], draw_scores(2)[50:-1]))
    assert sum(count.images for count in merged.record.data.counts) == 749


def test_detectors_of_one_name_are_renamed_unless_equal():
    first = {"a": SCORES, "b": draw_scores(2), "c": "no memory", "d": "no key"}
    second = {"a": SCORES + 1e-7, "b": draw_scores(4), "c": SCORES}
    runs = write_simulated_run("v1", first), write_simulated_run("v2", second)
    merged = merge(*runs, out="merged")
    assert [row.name for row in merged.record.rows] == ["a", "b@v1", "b@v2", "c", "d"]
    assert merged.standings[0]["detector"] == "b@v2" and merged.failed == {"d": "no key"}


def test_kept_version_of_a_control_does_not_depend_on_the_order():
    runs = [write_simulated_run(f"v{s}", {"c": draw_scores(s)}, is_control=True) for s in (1, 2)]
    assert merge_in_memory(*runs).leaderboard == merge_in_memory(*runs[::-1]).leaderboard


def test_partial_run_restricts_no_other_run():
    scores = np.where(np.arange(800) % 4, SCORES, np.nan)
    partial = write_simulated_run("partial", {"b": scores}, status="partial")
    merged = merge(partial, write_simulated_run("complete", {"a": SCORES}), out="merged")
    assert len(merged.matrix.images) == 800
    assert np.isfinite(merged.matrix.partial["b", "blur"].scores).sum() == 600


@pytest.mark.parametrize(
    ("fields", "is_accepted"),
    [
        ({"settings": {"prepare": [JPEG, WINDOW]}}, False),
        ({"settings": {"prepare": [WINDOW], "finish": [JPEG]}}, False),
        ({"settings": {"prepare": []}}, False),
        ({"settings": {"prepare": []}, "skips_window": True}, True),
        ({"settings": {"prepare": [JPEG]}, "skips_window": True}, False),
        ({"settings": {"prepare": [JPEG]}, "is_saved_model": True}, True),
    ],
)
def test_steps_may_differ_only_as_they_would_in_one_suite(fields, is_accepted):
    mine = write_simulated_run("mine", {"a": SCORES}, settings={"prepare": [WINDOW]})
    for order in permutations([mine, write_simulated_run("theirs", {"b": SCORES}, **fields)]):
        if is_accepted:
            assert "have their own steps" in " ".join(merge_in_memory(*order).record.data.notes)
        else:
            with pytest.raises(InputError, match="`prepare` and `finish` steps of theirs"):
                merge_in_memory(*order)


def test_early_stop_is_not_claimed_for_the_merged_run():
    mine = write_simulated_run("mine", {"a": SCORES})
    stop = EarlyStop(margin=0.02, images=800, of_images=5000, is_reached=True)
    mine = replace(mine, record=mine.record.model_copy(update={"early_stop": stop}))
    merged = merge(mine, write_simulated_run("theirs", {"b": draw_scores(1)}), out="merged")
    assert merged.record.early_stop is None and "800 of 5,000" in " ".join(merged.notes)


def test_released_run_merges():
    released = aigc_bench.open_run(RELEASED_RUN)
    assert merge(RELEASED_RUN, RELEASED_RUN, out="merged").leaderboard == released.leaderboard


def test_invalid_arguments_write_nothing(tmp_path):
    mine = write_simulated_run("mine", {"a": SCORES})
    hashes = pa.array(f"{index:064x}" for index in range(800))
    write_simulated_run("disjoint", {"b": SCORES}, build_images(sha256=hashes))
    write_simulated_run("jpeg", {"b": SCORES}, chains={"clean": [JPEG]})
    write_simulated_run("renamed", {"b": SCORES}, chains={"original": []})
    (tmp_path / "notes").mkdir(), (tmp_path / "notes" / "mine.txt").touch()
    for others, out, message in (
        (["disjoint"], "out", "share no test image labelled real or fake"),
        (["jpeg"], "out", "share no condition"),
        (["renamed"], "out", "which condition is `clean`"),
        (["jpeg"], "mine", "one of the runs"),
        (["mine"], "notes", "other files"),
        ([], "out", "at least two"),
    ):
        with pytest.raises(InputError, match=message):
            merge(mine, *others, out=out)
    assert not (tmp_path / "out").exists()
