"""Times `merge`, `errors` and `compare` on simulated runs, beside `report` on the merged one.

Usage: python benchmarks/merge_and_errors_speed.py [IMAGES...]
Each of the two runs has 2 detectors and 6 conditions. `merge` includes the work of `report`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from measuring import measure

sys.path.append(str(Path(__file__).parents[1] / "tests"))
CHAINS = {"clean": []} | {f"blur-{n}": [{"use": "blur", "sigma": n}] for n in range(1, 6)}
COMMANDS = (
    "errors {0}/a",
    "errors {0}/a --format csv",
    "errors {0}/a --format json",
    "compare {0}/a {0}/b --pair a1=b1 --pair a2=b2",
    "merge {0}/a {0}/b --out {0}/merged",
    "report {0}/merged",
)


def write_runs(directory, images):
    from simulated_runs import build_images, draw_scores, write_simulated_run

    class_size, rng = images // 2, np.random.default_rng(0)
    columns = {"format": rng.choice(["PNG", "JPEG"], images)}
    table = build_images(
        class_size, **columns, **{"column:user": rng.integers(500, size=images).astype(str)}
    )
    separation = np.where(columns["format"][class_size:] == "PNG", 2, 3)
    for run in "ab":
        scores = {
            f"{run}{index}": {
                name: draw_scores(separation, class_size, rng.integers(1 << 30)) for name in CHAINS
            }
            for index in (1, 2)
        }
        write_simulated_run(directory / run, scores, table, CHAINS)


def main(sizes):
    for images in sizes:
        with tempfile.TemporaryDirectory() as directory:
            # In a process of its own, since a child's peak memory starts at its parent's.
            measure(__file__, "--write", directory, images)
            for command in COMMANDS:
                seconds, memory = measure("-m", "aigc_bench", *command.format(directory).split())
                name = command.replace("{0}/", "").split(" --pair")[0]
                print(f"{images:,} images, {name}: {seconds:.1f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_runs(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main(map(int, sys.argv[1:] or (1000, 100_000)))
