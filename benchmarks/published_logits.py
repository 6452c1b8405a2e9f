"""Compares UnivFD, RINE and FerretNet with their authors' logits, in fp32 and in bf16.

python benchmarks/published_logits.py SHARED
SHARED holds weights/, reference/published-*.csv, sampler/ and corpus/.
"""

import csv
import os
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from aigc_bench import Batch
from aigc_bench.sdk import ImageRef, Runtime
from aigc_bench_detectors.published.detectors import Ferretnet, Rine, Univfd


def compute_logits(files, precision):
    detectors = {
        "univfd": Univfd(),
        "rine-2class": Rine(variant="2class"),
        "ferretnet-s": Ferretnet(variant="s"),
    }
    runtime, logits = Runtime("cpu", precision), {name: [] for name in detectors}
    for detector in detectors.values():
        detector.setup(runtime)
    for start in range(0, len(files), 8):
        batch = Batch.of(ImageRef(str(file)).decode() for file in files[start : start + 8])
        for name, detector in detectors.items():
            logits[name] += detector.score(batch).tolist()
    return {name: np.array(values) for name, values in logits.items()}


@torch.no_grad()
def main(shared):
    os.environ["AIGC_BENCH_WEIGHTS"] = str(shared / "weights")
    for images in ("corpus", "sampler"):
        with (shared / f"reference/published-{images}.csv").open() as file:
            reference = list(csv.DictReader(file))
        files = [shared / images / row["path"] for row in reference]
        is_fake = [row["label"] == "fake" for row in reference]
        fp32, bf16 = compute_logits(files, "fp32"), compute_logits(files, "bf16")
        for name in fp32:
            difference = np.abs(fp32[name] - [float(row[name]) for row in reference]).max()
            auc, bf16_auc = (roc_auc_score(is_fake, logits[name]) for logits in (fp32, bf16))
            correlation = spearmanr(fp32[name], bf16[name])[0]
            print(
                f"{images} ({len(files)}) {name}: max difference {difference:.5f}, AUC {auc:.4f}; "
                f"in bf16 AUC {bf16_auc:.4f}, rank correlation {correlation:.4f}, "
                f"max difference {np.abs(fp32[name] - bf16[name]).max():.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
