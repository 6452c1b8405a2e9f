import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import aigc_bench
from aigc_bench import InputError, reproduce
from aigc_bench.data.columns import set_column
from support import PLUGINS, count_computed, make_dataset, make_image, save_image, write_text

SUITE = """
data: data
splits: {val: 0.3}
prepare: [{use: window, size: 24}]
conditions:
  - clean
  - {as: mixed, random: [{use: jpeg, quality: [30, 70]}, {use: blur, sigma: 1}]}
detectors: [smooth, {use: offset, file: offset.txt}]
"""
OPTIONS = {"plugins": ["toy.py"], "workers": 0}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A run in `original/`, and a copy of that directory, which becomes the working directory."""
    original = tmp_path / "original"
    make_dataset(original / "data", 12, 3)
    write_text(original / "suite.yaml", SUITE)
    write_text(original / "offset.txt", "1")
    shutil.copy(PLUGINS, original / "toy.py")
    monkeypatch.chdir(original)
    aigc_bench.run("suite.yaml", out="results", **OPTIONS)
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    return original


def get_problems(result):
    return {detector.detector: list(detector.problems) for detector in result.detectors}


def get_image_path(split):
    images = aigc_bench.open_run("results").read_image_list().to_pylist()
    return next(i["path"] for i in images if (i["split"], i["label"]) == (split, "real"))


def test_a_moved_project_reproduces_with_no_cached_score(project, cli):
    shutil.rmtree(project)
    status, output, _ = cli(
        "reproduce", "results", "--out", "new", "--plugin", "toy.py", "--workers=0"
    )
    assert status == 0 and "2 detectors matched" in output and "No recorded input" in output
    original, repeated = map(aigc_bench.open_run, ("results", "new"))
    assert count_computed(repeated) == count_computed(original)
    assert repeated.record.provenance.suite == original.record.provenance.suite
    assert original.record.provenance.suite["data"][0]["path"] == "./data"


def test_moved_data_and_a_moved_checkpoint_are_no_difference(project):
    shutil.rmtree(project)
    Path("data").rename("photos")
    Path("offset.txt").rename("moved.txt")
    with pytest.raises(InputError, match="--data"):
        reproduce("results", out="new", **OPTIONS)
    result = reproduce("results", out="new", data="photos", detectors=["offset"], **OPTIONS)
    assert "offset.txt" in get_problems(result)["offset"][0]
    settings = {"offset.file": "moved.txt"}
    result = reproduce("results", out="new", data="photos", settings=settings, **OPTIONS)
    assert result.matched and not result.changed_inputs
    assert not any(detector.changed_inputs for detector in result.detectors)


def test_a_changed_image_is_named(project, cli):
    save_image(make_image(999), Path("data", path := get_image_path("test")))
    status, output, _ = cli(
        "reproduce", "results", "--out", "new", "--plugin", "toy.py", "--workers=0"
    )
    assert status == 1 and f"changed images (1): {path}" in output


def test_a_changed_checkpoint_is_named_for_its_detector_alone(project):
    write_text(Path("offset.txt"), "5")
    result = reproduce("results", out="new", **OPTIONS)
    smooth, offset = result.detectors
    assert smooth.matched and not offset.matched and offset.max_difference == pytest.approx(4)
    assert offset.changed_inputs == [f"the file {Path('offset.txt').resolve()}"]


def test_a_changed_plugin_is_named(project):
    write_text(Path("toy.py"), PLUGINS.read_text().replace("round(-image", "round(-2 * image"))
    result = reproduce("results", out="new", detectors=["smooth"], **OPTIONS)
    assert not result.matched and result.detectors[0].changed_inputs == ["the plugin toy.py"]


def test_a_run_directory_never_supplies_code(project):
    write_text(Path("results/toy.py"), "open('executed', 'w')")
    with pytest.raises(InputError, match=r"needs the plugin toy\.py.*--plugin"):
        reproduce("results", out="new")
    with pytest.raises(InputError, match="Choose a new directory"):
        reproduce("results", out="results", **OPTIONS)
    assert not Path("executed").exists()


def test_a_saved_model_and_an_older_record_reproduce(data):
    write_text(Path("suite.yaml"), "data: data\nsplits: {train: 0.4, val: 0.2}")
    options = {"plugins": [PLUGINS], "workers": 0}
    aigc_bench.train("suite.yaml", detector="learner", out="model", **options)
    settings = {"detectors": [{"model": "model"}]}
    aigc_bench.run("suite.yaml", settings=settings, out="results", **options)
    assert get_problems(reproduce("results", out="new", **options)) == {"model": []}
    record = json.loads(Path("results/run.json").read_text())
    del record["provenance"]
    Path("results/run.json").write_text(json.dumps(record))
    Path("results/images.parquet").unlink()
    result = reproduce("results", out="new", **options)
    assert result.matched and not result.changed_inputs


def test_a_condition_that_only_sets_the_threshold_is_repeated(run, data):
    suite = "splits: {val: 0.3}\nconditions: [clean, scribble]\nthreshold_conditions: [scribble]"
    original = run(suite, detectors=["smooth"], conditions=["clean"])
    result = reproduce(original, out="new", plugins=[PLUGINS], workers=0)
    assert result.matched and result.run.condition_names == ["clean"]


def test_an_attack_is_repeated_and_its_scores_are_compared(run, data):
    suite = "splits: {val: 0.3}\nconditions: [clean, {use: square, epsilon: 8, queries: 4}]"
    original = run(suite, detectors=["smooth"], limit=20)
    assert reproduce(original, out="new", plugins=[PLUGINS], workers=0).matched
    assert aigc_bench.init_leaderboard("board", original).condition_names == ["clean"]
    table = original.scores
    scores = np.asarray(table["score"]) + (np.asarray(table["condition"]) != "clean")
    pq.write_table(set_column(table, "score", scores), original.folder / "scores.parquet")
    result = reproduce(original.folder, out="new", plugins=[PLUGINS], workers=0)
    (problem,) = get_problems(result)["smooth"]
    assert problem.endswith("attacks' scores differ")


def test_a_run_records_its_command_without_secrets_and_its_plugins_commit(data, cli):
    shutil.copy(PLUGINS, "toy.py")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "toy.py"], ["commit", "-m", "Add a plugin"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    write_text(Path("suite.yaml"), "data: data\ndetectors: [smooth, wary]")
    command = ["run", "suite.yaml", "--plugin", "toy.py", "--detector", "smooth", "--workers=0"]
    assert cli(*command, "--set", "wary.api_key=hunter2")[0] == 0
    record = aigc_bench.open_run("runs/suite-001").record
    assert record.provenance.command == ["aigc-bench", *command, "--set", "wary.api_key=**********"]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert record.find_plugin("smooth").commit == head
