import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import aigc_bench
from aigc_bench import InputError, build_site, init_leaderboard, submit_entry, verify_leaderboard
from aigc_bench.analysis.spot_check import draw_sample_mask, find_discrepancy
from aigc_bench.io.files import hash_file
from aigc_bench.runs.leaderboard.pull_request import PullRequestError
from simulated_runs import build_images, draw_scores, write_simulated_run
from support import PLUGINS, make_dataset, write_text

SUITE = """
data: data
prepare: [{use: window, size: 24}]
conditions: [clean, {use: noise, sigma: 0.05}]
detectors: [smooth, {use: offset, file: offset.txt}]
"""
OPTIONS = {"plugins": [PLUGINS], "workers": 0}
BOARD = Path("board")


@pytest.fixture
def scored_run(tmp_path):
    """A run of real detectors, and a leaderboard with its protocol."""
    make_dataset(tmp_path / "data", 15, 3)
    write_text(tmp_path / "offset.txt", "1")
    run = aigc_bench.run(write_text(tmp_path / "suite.yaml", SUITE), out="run", **OPTIONS)
    init_leaderboard(BOARD, run)
    return run


@pytest.fixture
def simulated_run():
    scores = {"a": draw_scores(2, seed=1), "b": draw_scores(1, seed=2)}
    init_leaderboard(BOARD, run := write_simulated_run("run", scores))
    return run


def submit(run="run", detector="a", **options):
    return submit_entry(run, detector, to=BOARD, **{"submitter": "ada"} | options)


def verify(**options):
    """The status and reason of each entry, by its name."""
    entries = verify_leaderboard(BOARD, **options).entries
    return {entry.id.split("-")[0]: (entry.status, entry.reason) for entry in entries}


def read_rankings():
    build_site(BOARD, out="site")
    return json.loads(Path("site/leaderboard.json").read_text())["rankings"]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def forge_run(run, compute_scores):
    """A copy of `run` whose scores are `compute_scores(scores, labels)`."""
    table, directory = run.scores, shutil.copytree(run.folder, "forged")
    scores = compute_scores(np.asarray(table["score"]), np.asarray(table["label"]) == "fake")
    index = table.column_names.index("score")
    pq.write_table(table.set_column(index, "score", [scores]), Path(directory, "scores.parquet"))
    return directory


def test_honest_entries_are_verified_where_their_detector_is_installed(scored_run):
    repeated = aigc_bench.run(BOARD / "protocols/1/suite.yaml", detectors=["wary"], **OPTIONS)
    submit(repeated, "wary")
    assert str(Path.cwd()) not in (submit(detector="offset") / "entry.json").read_text()
    assert verify()["wary"] == ("self-reported", "the detector 'wary' is not installed.")
    statuses = verify(**OPTIONS)
    assert statuses["wary"][0] == "verified"
    assert statuses["offset"][1] == "its setting 'file' was not provided as --weights."
    assert verify(weights=["offset.txt"], **OPTIONS)["offset"][0] == "verified"
    assert {status for status, _ in verify(cache="elsewhere").values()} == {"verified"}
    assert {row["status"] for row in read_rankings()} == {"verified"}


def test_scores_replaced_by_the_labels_fail_with_or_without_the_detector(scored_run, cli):
    submit(forge_run(scored_run, lambda _, labels: labels * 1.0), "smooth")
    status, output, _ = cli("leaderboard", "verify", BOARD)
    assert status == 1 and "its scores are the labels" in " ".join(output.split())
    shutil.rmtree(BOARD / "verifications")
    assert verify(**OPTIONS)["smooth"] == (
        "failed",
        "60 of 60 sampled scores differ from the detector's.",
    )
    assert read_rankings() == []


def test_a_forged_record_is_overruled_and_a_failure_stands(scored_run):
    submit(forge_run(scored_run, lambda scores, labels: scores + labels), "smooth")
    assert verify()["smooth"][0] == "self-reported"
    edit_json(next(BOARD.glob("verifications/1/*")), status="verified")
    assert verify(**OPTIONS)["smooth"][0] == "failed"
    assert verify()["smooth"][0] == "failed"


def test_only_its_own_version_gives_a_mismatched_entry_another_sample(scored_run):
    submit(detector="smooth")
    changed = write_text(Path("v2.py"), PLUGINS.read_text().replace("(-image", "(-2 * image"))
    status, reason = verify(plugins=[changed], workers=0)["smooth"]
    assert status == "self-reported" and "60 of 60" in reason
    equivalent = write_text(Path("v3.py"), PLUGINS.read_text() + "\n")
    assert verify(plugins=[equivalent], workers=0)["smooth"] == (status, reason)
    assert verify(**OPTIONS)["smooth"][0] == "verified"


def test_a_record_does_not_cover_an_entry_that_was_edited_afterwards(scored_run):
    entry = submit(detector="smooth") / "entry.json"
    verify(**OPTIONS)
    entry.write_bytes(entry.read_bytes().replace(b"\n", b"\r\n"))
    assert read_rankings()[0]["status"] == "verified"
    edit_json(entry, training_data="none")
    assert read_rankings()[0]["status"] == "self-reported"


def test_an_entry_cannot_select_its_own_files_or_steps(scored_run):
    changes = {
        "path": {"use": "offset", "settings": {"file": "offset.txt"}},
        "steps": {"settings": {"prepare": []}},
        "control": {"use": "metadata-only", "settings": {}},
        "malformed": {"settings": {"model": [1]}},
    }
    for name, change in changes.items():
        edit_json(submit(detector="smooth", name=name) / "entry.json", **change)
    assert verify(**OPTIONS) == {
        "path": ("self-reported", "its setting 'file' names a local path."),
        "steps": ("self-reported", "its settings replace the protocol's steps."),
        "control": ("self-reported", "it does not compute its scores from the images."),
        "malformed": ("self-reported", "its settings do not load."),
    }


def test_verify_needs_every_image_of_the_protocol(scored_run):
    submit(detector="smooth")
    Path("data/real/0.png").unlink()
    assert verify(**OPTIONS)["smooth"] == ("self-reported", "the test images were not available.")
    with pytest.raises(InputError, match=r"missing or changed: real/0\.png"):
        verify(data=["data"], **OPTIONS)


def test_the_sample_is_balanced_and_differs_each_time():
    is_fake = np.arange(10_000) < 500
    first, second = (draw_sample_mask(is_fake, 17, 300) for _ in range(2))
    assert first[:, is_fake].sum() == first[:, ~is_fake].sum() == 150
    assert (first & second).sum() < 30


def test_differences_within_the_tolerance_may_not_follow_the_labels():
    rng, is_fake, tolerance = np.random.default_rng(0), np.arange(300) % 2 == 1, (0.01, 1e-5)
    saturated = (rng.random(300) < 0.3) + rng.normal(0, 1e-4, 300)
    rounded = saturated + rng.normal(0, 1e-5, 300)
    assert find_discrepancy(rounded, saturated, is_fake, tolerance) is None
    assert "labels" in find_discrepancy(saturated + 1e-3 * is_fake, saturated, is_fake, tolerance)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"chains": {"clean": []}}, r"conditions \(1\): blur"),
        ({"chains": {"clean": [], "blur": [{"use": "blur", "sigma": 1}]}}, r"\(1\): blur"),
        ({"images": build_images().slice(1)}, r"lacks test images \(1\): 0.png"),
        ({"images": build_images(label=["fake"] + ["real"] * 399 + ["fake"] * 400)}, "labels"),
        ({"suite": {"seed": 5}}, "seed is 5"),
        ({"settings": {"prepare": [{"use": "jpeg", "quality": 5}]}}, "has prepare"),
        ({"is_control": True}, "is a control"),
    ],
)
def test_a_run_that_misses_part_of_the_protocol_is_refused(simulated_run, arguments, message):
    scores = draw_scores()[: len(arguments.get("images", range(800)))]
    with pytest.raises(InputError, match=message):
        submit(write_simulated_run("other", {"a": scores}, **arguments))
    assert not (BOARD / "entries").exists()


def test_a_changed_protocol_is_a_new_version_and_an_edited_one_is_refused(simulated_run):
    assert init_leaderboard(BOARD, simulated_run).version == 1
    other = write_simulated_run("other", {"a": draw_scores()}, suite={"seed": 1})
    assert init_leaderboard(BOARD, other).version == 2
    assert submit(other).parent.name == "2" and submit(protocol=1).parent.name == "1"
    edit_json(BOARD / "protocols/1/protocol.json", seed=1)
    with pytest.raises(InputError, match="frozen"):
        verify()


def test_an_entry_is_never_replaced_and_never_changes_anothers_metrics(simulated_run):
    submit()
    before = [(row["auc"], row["tpr_at_1_fpr"]) for row in read_rankings()]
    with pytest.raises(InputError, match="never replaced"):
        submit(release="1")
    chains = {"extra": [{"use": "jpeg"}], "renamed": [{"use": "blur", "sigma": 2}], "clean": []}
    scores = {"extra": draw_scores(0), "renamed": draw_scores(5), "clean": draw_scores(4)}
    submit(write_simulated_run("other", {"c": scores}, None, chains, seen_lineages=["sdxl"]), "c")
    rows = read_rankings()
    assert [(r["auc"], r["tpr_at_1_fpr"]) for r in rows if r["entry"][0] == "a"] == before
    assert rows[0]["auc"]["value"] == pytest.approx(
        roc_auc_score(np.arange(800) >= 400, scores["renamed"])
    )


def test_entries_tie_unless_the_paired_difference_is_significant():
    noise = np.random.default_rng(5).normal(0, 0.3, 800)
    scores = {"a": draw_scores(2), "b": draw_scores(2) + noise / 10, "c": draw_scores(1.9)}
    init_leaderboard(BOARD, run := write_simulated_run("run", scores))
    for name in scores:
        submit(run, name)
    rows = {r["entry"][0]: r for r in read_rankings() if not r["lineage"] and not r["condition"]}
    assert {name: row["rank"] for name, row in rows.items()} == {"a": 1, "b": 1, "c": 3}
    assert rows["c"]["auc"]["high"] > rows["a"]["auc"]["value"]
    expected = run.board.ranked["a"]["blur"]["auc"].interval
    assert (rows["a"]["auc"]["low"], rows["a"]["auc"]["high"]) == pytest.approx(expected, abs=0.002)


def test_the_site_shows_published_figures_beside_measured_ones(simulated_run):
    figure = {"dataset": "paper", "detector": "a", "source": "arXiv", "ap_real_balanced": None}
    published = [figure | {"generator": name, "auc": 0.123} for name in ("SDXL", "flux1")]
    edit_json(Path("run/run.json"), published=published)
    submit()
    text = " ".join(re.sub("<[^>]+>", " ", build_site(BOARD, out="site").read_text()).split())
    expected = roc_auc_score(np.arange(600) >= 400, draw_scores(2, seed=1)[:600])
    assert f"SDXL in paper (arXiv) 0.123 {expected:.3f}" in text


def rewrite_scores(directory, change=lambda table: table, compression="none"):
    path = directory / "scores.parquet"
    pq.write_table(change(pq.read_table(path)), path, compression=compression)
    edit_json(directory / "entry.json", scores_sha256=hash_file(path))


def replace_scores(table, values):
    return table.set_column(1, table.column_names[1], pa.array(values, pa.float64()))


CORRUPTIONS = {
    "verified: Extra": lambda d: edit_json(d / "entry.json", verified=True),
    "at most 256,000": lambda d: edit_json(d / "entry.json", training_data="x" * 300_000),
    "one line": lambda d: edit_json(d / "entry.json", name="a\x1b[2J"),
    "belong in the directory": lambda d: edit_json(d / "entry.json", submitter="grace"),
    "not submitted to protocol": lambda d: edit_json(d / "entry.json", protocol="0"),
    "but it states None": lambda d: edit_json(d / "entry.json", metrics={}),
    "entry.json is invalid": lambda d: write_text(d / "entry.json", "[" * 100_000),
    "SHA-256 differs": lambda d: write_text(d / "scores.parquet", "x"),
    "not a regular file": lambda d: (d / "scores.parquet").unlink(),
    "uncompressed": lambda d: rewrite_scores(d, compression="zstd"),
    "800 rows": lambda d: rewrite_scores(d, lambda t: t.slice(1)),
    "each condition": lambda d: rewrite_scores(d, lambda t: t.remove_column(2)),
    "in their order": lambda d: rewrite_scores(d, lambda t: t.take(np.arange(800)[::-1])),
    "not finite": lambda d: rewrite_scores(d, lambda t: replace_scores(t, [None] * 800)),
    "its scores give auc": lambda d: rewrite_scores(d, lambda t: replace_scores(t, range(800))),
}


def test_each_invalid_entry_fails_alone(simulated_run):
    submit()
    for index, corrupt in enumerate(CORRUPTIONS.values()):
        corrupt(submit(detector="b", name=f"case{index}"))
    statuses = verify()
    for index, message in enumerate(CORRUPTIONS):
        status, reason = statuses[f"case{index}"]
        assert status == "failed" and message in reason
    assert {row["entry"].split("-")[0] for row in read_rankings()} == {"a"}


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "-C", BOARD, *identity, *arguments], check=True, capture_output=True)


def commit_pull_request(change):
    """Commits the result of `change()` on the branch `request`, and returns to `main`."""
    run_git("checkout", "-B", "request")
    change()
    run_git("add", "-A")
    run_git("commit", "-m", "Change the leaderboard")
    run_git("checkout", "main")


def test_a_pull_request_may_only_add_its_authors_entries(simulated_run):
    existing = submit()
    verify()
    for arguments in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Start"]):
        run_git(*arguments)
    commit_pull_request(lambda: submit(detector="b", submitter="grace"))
    assert verify(pull_request="request", author="Grace")["b"][0] == "self-reported"
    assert verify(pull_request="request", author="ada")["b"][0] == "failed"
    (record,) = BOARD.glob("verifications/1/*")
    workflow, link = BOARD / ".github/workflows/leaderboard.yml", existing.with_name("link")
    changes = [
        lambda: edit_json(record, status="verified"),
        lambda: write_text(record.with_name("new.json"), "{}"),
        lambda: edit_json(existing / "entry.json", training_data="the test set"),
        lambda: shutil.rmtree(existing),
        lambda: write_text(workflow, "on: push"),
        lambda: write_text(submit(detector="b") / "plugin.py", ""),
        lambda: (link.mkdir(), (link / "entry.json").symlink_to("../../../README.md")),
    ]
    for change in changes:
        commit_pull_request(change)
        with pytest.raises(PullRequestError, match="may only add"):
            verify(pull_request="request")
    job = yaml.safe_load(workflow.read_text())["jobs"]["verify"]
    assert "ref" not in job["steps"][0]["with"] and "--pull-request" in job["steps"][-1]["run"]
