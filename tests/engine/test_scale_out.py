import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import aigc_bench
from aigc_bench.engine.executors.ray_cluster import compute_worker_shape
from aigc_bench.runtime.workers import map_unordered, stream_from_workers
from support import (
    PLUGINS,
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
splits: {by: lineage}
conditions: [clean, {use: noise, sigma: 0.1}, scribble]
detectors: [checksum, learner, {use: rigid, backbone: tiny}, metadata-only]
"""
SLOW = "data: data\nconditions: [{use: noise, sigma: [0.1, 0.2, 0.3]}]\ndetectors: [slow]"


def are_scores_equal(first, second):
    """Exactly, apart from the neural detector."""
    first, second = get_scores(first), get_scores(second)
    exact = [key for key in first if key[0] != "rigid"]
    return first == pytest.approx(second, rel=1e-3) and all(first[k] == second[k] for k in exact)


@pytest.fixture
def local_run(data, run, tiny_backbone):
    tiny_backbone()
    return run(SUITE, cache="other", precision="fp32")


@pytest.fixture(scope="module")
def address():
    """A head and a second node on loopback, with one core each."""
    with subprocess.Popen(
        [sys.executable, Path(__file__).parents[1] / "two_nodes.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process.stdout.readline().strip()


@pytest.fixture
def two_nodes(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)


@pytest.mark.parametrize("shards", [("1/2", "2/2"), ("0/3", "1/3", "2/3")])
def test_shards_divide_the_work_and_give_the_same_scores(local_run, run, shards):
    options = {"plugins": [PLUGINS], "precision": "fp32", "workers": 0}
    parts = [aigc_bench.score_shard("suite.yaml", shard, **options) for shard in shards]
    counts = [part.computed["checksum"] for part in parts]
    assert all(counts) and sum(counts) == count_computed(local_run)["checksum"]
    gathered = run(SUITE, precision="fp32")
    assert are_scores_equal(gathered, local_run)
    assert [count_computed(gathered)[row] for row in ("checksum", "learner", "rigid")] == [0, 0, 0]


def test_concurrent_shards_share_one_fit(data, run, tmp_path):
    logging_code = (
        "import time; open('fits.log', 'a').write('x'); time.sleep(3); self.level = np.mean("
    )
    plugin = write_text(
        tmp_path / "p.py", PLUGINS.read_text().replace("self.level = np.mean(", logging_code)
    )
    text = "data: data\nsplits: {by: lineage}\ndetectors: [learner]"
    write_text(tmp_path / "suite.yaml", text)
    shards = [
        start_cli("run", "suite.yaml", "--plugin", plugin, "--shard", f"{n}/2") for n in (1, 2)
    ]
    assert all("without --shard" in shard.communicate()[1] for shard in shards)
    assert count_computed(run(text, plugins=[plugin])) == {"learner": 0}
    assert Path("fits.log").read_text() == "x"


@pytest.mark.parametrize("shard", ["3/2", "1/0", "half", "-1/2"])
def test_a_wrong_shard_is_refused(cli, shard):
    status, _, message = cli("run", "robustness", f"--shard={shard}")
    assert status == 2 and "write I/N" in message


def test_two_nodes_give_the_same_scores(local_run, run, two_nodes):
    distributed = run(SUITE, executor="ray", precision="fp32", batch_size=4)
    assert are_scores_equal(distributed, local_run) and count_computed(
        distributed
    ) == count_computed(local_run)


def test_failures_on_workers_reach_the_leaderboard(data, run, two_nodes):
    damaged = data / "real/3.png"
    damaged.write_bytes(damaged.read_bytes()[:500])
    result = run("detectors: [smooth, {use: broken, how: raise}]", executor="ray")
    assert "out of luck" in result.failed["broken"] and list(result.failed) == ["broken"]
    assert len(result.scores) == 59 and any("real/3.png" in note for note in result.notes)


def test_a_killed_worker_loses_no_score(data, run, two_nodes):
    expected = run(SLOW, plugins=[SLOW_PLUGIN], cache="other", settings={"slow.seconds": 0})
    Path("scored.log").unlink()
    options = ("--executor", "ray", "--batch-size", 2, "--set", "slow.seconds=0.08")
    with start_cli(
        "run", "suite.yaml", "--plugin", SLOW_PLUGIN, "--out", "out", *options
    ) as process:
        wait_until(lambda: len(set(read_scoring_pids())) == 2)
        os.kill(victim := read_scoring_pids()[-1], signal.SIGKILL)
        assert process.wait() == 0, process.stderr.read()
    assert get_scores(aigc_bench.open_run("out")) == get_scores(expected)
    assert Counter(read_scoring_pids())[victim] < 90 and len(read_scoring_pids()) <= 180 + 8 * 3


def test_a_ray_that_we_start_listens_on_loopback_only(data, tmp_path):
    write_text(tmp_path / "suite.yaml", SLOW)
    with start_cli("run", "suite.yaml", "--plugin", SLOW_PLUGIN, "--executor", "ray") as process:
        wait_until(read_scoring_pids)
        driver = psutil.Process(process.pid)
        services = [item for item in driver.children() if item.status() != psutil.STATUS_ZOMBIE]
        sockets = [
            s
            for p in (driver, *services, psutil.Process(read_scoring_pids()[0]))
            for s in p.net_connections()
        ]
        statistics = {item.environ()["RAY_USAGE_STATS_ENABLED"] for item in services}
        assert process.wait() == 0
    addresses = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    assert addresses and addresses <= {"127.0.0.1", "::1"} and statistics == {"0"}


def test_an_address_with_no_cluster_is_refused_at_once(data, run, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(aigc_bench.InputError, match="no Ray cluster responds"):
            run(executor="ray")


def test_ray_is_an_extra(data, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(aigc_bench.InputError, match=r"\[ray\]"):
        run(executor="ray")


def test_each_gpu_gets_a_worker_and_a_share_of_the_cores():
    nodes = [{"CPU": 4}, {"CPU": 64, "GPU": 8}, {"CPU": 32, "GPU": 2}]
    assert compute_worker_shape(nodes, "auto") == ("cuda", 10, 8)
    assert compute_worker_shape(nodes, "cpu") == ("cpu", 25, 4)
    with pytest.raises(aigc_bench.InputError, match="no GPU"):
        compute_worker_shape(nodes[:1], "cuda")


def test_workers_are_read_round_robin():
    def produce(worker, workers):
        return iter(range(worker, 20, workers))

    assert list(stream_from_workers(produce, 2)) == list(range(20))


@pytest.mark.parametrize("prefetch", [False, True])
def test_arrays_of_any_size_and_layout_arrive_from_workers(prefetch):
    def produce(size):
        array = np.random.default_rng(size).random((size, 3))
        yield size, array.astype(np.uint8)[:1], array, array.T, array[::2]

    for size, *arrays in map_unordered(produce, [0, 1, 1001, 50_001], 2, prefetch):
        _, *expected = next(produce(size))
        assert all(map(np.array_equal, arrays, expected))
        assert all(array.flags.writeable and array.flags.aligned for array in arrays)


def test_a_detector_that_crashes_workers_fails_alone(data, run, two_nodes, tmp_path):
    text = f"{PLUGINS.read_text()}\nimport os\nBroken.score = lambda self, batch: os.abort()"
    options = {"plugins": [write_text(tmp_path / "p.py", text)], "executor": "ray"}
    result = run("detectors: [smooth, {use: broken, how: x}]", **options)
    assert list(result.failed) == ["broken"] and "crashed" in result.failed["broken"]
    assert len(result.scores) == 60
