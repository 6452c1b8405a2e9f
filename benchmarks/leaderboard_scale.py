"""Times `leaderboard verify` and `build` on simulated entries, and then on one more.

    python benchmarks/leaderboard_scale.py DIR --entries 30 --images 100000

Each command is a new process, and the first starts with an empty cache. No detector is installed,
so no sample is scored again: that costs 300 scores for each entry, whatever the size.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from aigc_bench.analysis.entry_metrics import METRICS
from aigc_bench.io.files import hash_file
from aigc_bench.io.hashing import compute_digest
from aigc_bench.runs.leaderboard.entry import RECORD_FILE, SCORES_FILE, write_scores
from aigc_bench.runs.leaderboard.protocol import Protocol, compute_protocol_digest
from aigc_bench.runs.records.leaderboard import EntryRecord, ProtocolRecord
from aigc_bench.stats.roc import Roc

LINEAGE_COUNT, CONDITION_COUNT, DATE = 10, 17, "2027-01-01"


def write_protocol(root, image_count):
    is_fake = np.random.default_rng(0).random(image_count) < 0.5
    lineages = [f"lineage-{n % LINEAGE_COUNT}" if fake else "" for n, fake in enumerate(is_fake)]
    hashes, blank = sorted(map(compute_digest, range(image_count))), [""] * image_count
    images = pa.table(
        {"path": hashes, "sha256": hashes, "label": np.where(is_fake, "fake", "real")}
        | {"generator": lineages, "lineage": lineages, "group": blank, "paired": blank}
        | {"is_ranked": is_fake}
    )
    conditions = [{"as": "clean", "chain": []}] + [
        {"as": f"jpeg-{quality}", "chain": [{"use": "jpeg", "quality": quality}]}
        for quality in range(1, CONDITION_COUNT)
    ]
    record = ProtocolRecord(
        created=DATE, name="scale", seed=0, prepare=[], finish=[], conditions=conditions
    )
    record = record.model_copy(update={"digest": compute_protocol_digest(record, images)})
    protocol = Protocol(root, 1, record, images)
    protocol.get_directory().mkdir(parents=True)
    protocol.write(protocol.get_directory())
    return protocol


def write_entry(protocol, index):
    is_fake = protocol.setup.is_ranked
    noise = np.random.default_rng(index).normal(size=(CONDITION_COUNT, len(is_fake)))
    scores, metrics = noise + is_fake * (1 + index / 20), {}
    for name, values in zip(protocol.condition_names, scores, strict=True):
        roc = Roc.from_scores(values, is_fake)
        results = roc.compute_auc(), roc.compute_average_precision(), roc.compute_tpr_at(0.01)
        metrics[name] = dict(zip(METRICS, results, strict=True))
    disclosure = {"card": None, "seen_test_images": 0, "skips_window": False}
    record = EntryRecord(
        created=DATE,
        name=f"detector-{index // 2}",
        release=str(index % 2 + 1),
        submitter="simulation",
        protocol=protocol.record.digest,
        use="simulated",
        settings={},
        weights={},
        plugin=None,
        versions={},
        precision="fp32",
        training_data="",
        disclosure=disclosure | {"seen_lineages": [], "own_generators": []},
        published=[],
        metrics=metrics,
        scores_sha256="",
    )
    directory = protocol.get_directory("entries") / record.id
    directory.mkdir(parents=True)
    write_scores(directory / SCORES_FILE, protocol, list(scores))
    record = record.model_copy(update={"scores_sha256": hash_file(directory / SCORES_FILE)})
    (directory / RECORD_FILE).write_text(record.to_json())


def time_commands(title, directory):
    for arguments in (["verify"], ["build", "--out", directory / "site"]):
        command = [sys.executable, "-m", "aigc_bench", "leaderboard", *arguments]
        command += [directory / "board", "--cache", directory / "cache", "--quiet"]
        start = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"{arguments[0]} failed.")
        print(
            f"{title}, {arguments[0]}: {usage.ru_utime + usage.ru_stime:.1f} s CPU, "
            f"{time.monotonic() - start:.1f} s wall, {usage.ru_maxrss * 1024 / 1e9:.2f} GB peak",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="A new directory.")
    parser.add_argument("--entries", type=int, default=30)
    parser.add_argument("--images", type=int, default=100_000)
    options = parser.parse_args()
    protocol = write_protocol(options.directory / "board", options.images)
    for index in range(options.entries):
        write_entry(protocol, index)
    time_commands(f"{options.entries} entries", options.directory)
    write_entry(protocol, options.entries)
    time_commands("one more", options.directory)


if __name__ == "__main__":
    main()
