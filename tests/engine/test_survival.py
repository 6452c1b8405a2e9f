import errno
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch

import aigc_bench
import toy_plugins
from aigc_bench.cache import score_store
from aigc_bench.io import files
from support import (
    SLOW_PLUGIN,
    count_computed,
    get_scores,
    read_scoring_pids,
    start_cli,
    wait_until,
    write_text,
)

SUITE = """
data: data
conditions: [clean, {use: noise, sigma: [0.01, 0.02, 0.03, 0.04]}]
detectors: [slow]
"""
SAMPLE_COUNT, BATCH = 300, 4
COMMAND = ("run", "suite.yaml", "--plugin", SLOW_PLUGIN, "--out", "out", "--batch-size", BATCH)


@pytest.fixture
def expected_scores(data, run):
    result = run(SUITE, plugins=[SLOW_PLUGIN], cache="other", settings={"slow.seconds": 0})
    Path("scored.log").unlink()
    return get_scores(result)


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_kills_lose_only_the_unwritten_scores(expected_scores):
    rng, kills = random.Random(0), 4
    flush_always = "import aigc_bench.cache.score_store as s; s.FLUSH_INTERVAL_SECONDS = 0"
    for _ in range(kills):
        target = len(read_scoring_pids()) + rng.randrange(10, 40)
        with start_cli(*COMMAND, before=flush_always) as process:
            wait_until(lambda target=target: len(read_scoring_pids()) >= target)
            time.sleep(rng.uniform(0, 0.04))
            os.killpg(process.pid, signal.SIGKILL)
    with start_cli(*COMMAND) as process:
        assert process.wait() == 0
    assert get_scores(aigc_bench.open_run("out")) == expected_scores
    assert len(read_scoring_pids()) <= SAMPLE_COUNT + kills * BATCH


def test_ctrl_c_keeps_the_scores_and_shows_no_traceback(expected_scores, run):
    with start_cli(
        *COMMAND, before="import signal; signal.signal(2, signal.default_int_handler)"
    ) as p:
        wait_until(lambda: len(read_scoring_pids()) >= 40)
        os.killpg(p.pid, signal.SIGINT)
        assert "Traceback" not in p.communicate()[1] and p.returncode == 130
    again = run(SUITE, plugins=[SLOW_PLUGIN])
    assert get_scores(again) == expected_scores and len(read_scoring_pids()) <= SAMPLE_COUNT + BATCH


@pytest.mark.parametrize(("largest_file", "scores"), [(2_000, 60), (200_000, SAMPLE_COUNT)])
def test_a_full_disk_leaves_the_old_scores_or_the_new(expected_scores, run, largest_file, scores):
    run(SUITE, plugins=[SLOW_PLUGIN], out="out", conditions=["clean"])
    # No part fits below the first limit. Below the second, only the page does not.
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({largest_file},) * 2)"
    with start_cli(*COMMAND, before=limit) as process:
        message = process.communicate()[1]
    assert process.returncode == 2 and "free disk space" in message and "Traceback" not in message
    assert len(aigc_bench.open_run("out").scores) == scores
    again = run(SUITE, plugins=[SLOW_PLUGIN], out="out")
    assert get_scores(again) == expected_scores and count_computed(again) == {
        "slow": SAMPLE_COUNT - scores
    }


def test_a_full_disk_during_a_fit_is_not_the_detectors_failure(data, run, monkeypatch):
    def save(self, directory):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(toy_plugins.Learner, "save", save)
    with pytest.raises(OSError, match="No space"):
        run("splits: {by: lineage}\ndetectors: [learner]", plugins=[toy_plugins], out="out")
    assert not Path("out").exists()


def test_scores_outlast_a_write_that_fails_once(data, run, monkeypatch):
    write_table, errors = score_store.pq.write_table, [OSError(errno.ENOSPC, "No space left")]

    def write_or_fail(table, *arguments, **options):
        if "score" in table.column_names and errors:
            raise errors.pop()
        write_table(table, *arguments, **options)

    monkeypatch.setattr(score_store, "FLUSH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(score_store.pq, "write_table", write_or_fail)
    with pytest.raises(OSError, match="No space"):
        run()
    assert count_computed(run()) == {"smooth": 60 - 16}


def test_a_kill_between_the_two_renames_loses_no_run(data, run):
    expected = get_scores(run(out="out"))
    script = (
        "import os, pathlib; from aigc_bench.io.files import write_directory_atomically; "
        "pathlib.Path.rename = lambda a, b: (os.rename(a, b), os._exit(9)); "
        "c = write_directory_atomically(pathlib.Path('out')); "
        "c.__enter__(); c.__exit__(None, None, None)"
    )
    with start_cli(before=script) as process:
        assert process.wait() == 9 and not Path("out").exists()
    assert get_scores(aigc_bench.open_run("out")) == expected


def test_a_replaced_directory_leaves_nothing_behind(tmp_path):
    for text in "12":
        with files.write_directory_atomically(tmp_path / "in/out") as temporary_directory:
            write_text(temporary_directory / "file", text)
    assert os.listdir("in") == ["out"] and read_files("in/out") == {"file": b"2"}


def test_a_damaged_fit_is_made_again(data, run):
    text = "splits: {by: lineage}\ndetectors: [learner]"
    expected = get_scores(run(text))
    write_text(next(Path("cache/fits").rglob("level.json")), "7")
    assert get_scores(run(text)) == expected


def test_a_batch_that_does_not_fit_is_halved_and_stays_so(data, run, monkeypatch):
    expected, sizes, score = get_scores(run(cache="other")), [], toy_plugins.Smooth.score

    def score_small_batches(self, batch):
        sizes.append(len(batch))
        if len(batch) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return score(self, batch)

    monkeypatch.setattr(toy_plugins.Smooth, "score", score_small_batches)
    assert get_scores(run(plugins=[toy_plugins])) == expected
    assert sizes == [16, 8] + [4] * 15
