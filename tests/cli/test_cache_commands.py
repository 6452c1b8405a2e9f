import json
import os
from pathlib import Path

import aigc_bench
from aigc_bench.io.cache_directory import use_cache_directory
from support import count_computed, write_text

BOTH = "detectors: [smooth, checksum]"


def backdate(directory, days):
    for path in (directory, *directory.rglob("*")):
        modified_time = path.stat().st_mtime - days * 86_400
        os.utime(path, (modified_time, modified_time))


def test_the_size_is_that_of_the_files(data, run, cli):
    run()
    sizes = json.loads(cli("cache", "info", "--json")[1])["bytes"]
    assert sizes["scores"] == sum(p.stat().st_size for p in Path("cache/scores").rglob("*.*"))
    assert "scores" in cli("cache", "info")[1]


def test_only_what_went_unused_is_pruned(data, run, cli):
    run(BOTH)
    backdate(Path("cache"), 40)
    run()
    assert cli("cache", "prune")[0] == 0
    assert count_computed(run(BOTH)) == {"smooth": 0, "checksum": 60}


def test_the_oldest_go_first_down_to_a_size(data, run):
    run(BOTH)
    backdate(Path("cache"), 3)
    run()
    total = sum(entry.bytes for entry in aigc_bench.cache_entries())
    assert len(aigc_bench.prune_cache(max_size=(total - 1) / 1e9)) == 1
    assert count_computed(run()) == {"smooth": 0}


def test_other_files_in_the_directory_are_never_deleted(data, run, cli):
    run()
    user_files = [
        write_text(Path("cache", name), "mine") for name in ("notes", "checkpoints/best.pth")
    ]
    cli("cache", "prune", "--older-than", 0)
    assert not aigc_bench.cache_entries() and all(path.exists() for path in user_files)


def test_a_cache_in_use_is_not_pruned(data, run, cli):
    run()
    with use_cache_directory(None):
        status, _, message = cli("cache", "prune", "--older-than", 0)
    assert status == 2 and "a run is using" in message and count_computed(run()) == {"smooth": 0}


def test_a_directory_that_was_never_a_cache_is_not_pruned(data, run, cli):
    user_files = [
        write_text(Path("store", kind, f"{'a' * 64}.png"), "mine") for kind in ("files", "features")
    ]
    status, _, message = cli("cache", "prune", "--cache", "store", "--older-than", 0)
    assert status == 2 and "nothing was deleted" in message
    run(cache="store")
    assert cli("cache", "prune", "--cache", "store", "--older-than", 0)[0] == 0
    assert all(path.exists() for path in user_files)
