"""The two baselines: for each detector and condition, a DataLoader and a model.

Usage: python benchmarks/loops.py reference|careful SUITE OUT.json
They use the harness's degradations and random seeds, so that the scores are comparable.
"""

import json
import os
import sys
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from aigc_bench.engine.samples import apply_steps
from aigc_bench.io.hashing import derive_seed
from aigc_bench.sdk import choose_runtime, hash_file, list_image_files
from aigc_bench.suite.load import load_suite
from plain_detectors import PLAIN_DETECTORS


class SampleDataset(Dataset):
    def __init__(self, files, prepare, condition, transform):
        self.files, self.steps, self.transform = files, (prepare, condition), transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path, sha256 = self.files[index]
        image = Image.open(path).convert("RGB")
        for steps, stage in zip(self.steps, ("prepare", "condition"), strict=True):
            image = apply_steps(image, steps, 0, sha256, stage)
        return self.transform(image, derive_seed(0, sha256, "detector"))

    def create_loader(self, size, workers, pin_memory):
        # Workers that are not forked would import torch again for every condition.
        return DataLoader(
            self, size, num_workers=workers, pin_memory=pin_memory, multiprocessing_context="fork"
        )


@torch.inference_mode()
def main(kind, suite_file, out):
    suite, careful = load_suite(suite_file), kind == "careful"
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # Autocast stays off where the hardware would emulate bf16.
    uses_bf16 = careful and choose_runtime(device).precision == "bf16"
    files = [(path, hash_file(path)) for path in list_image_files(Path(suite.data[0].path))]
    scores = {}
    for config in suite.detectors:
        detector = PLAIN_DETECTORS[config.use](config, device)
        for condition in suite.conditions:
            loader = SampleDataset(
                files, config.prepare, condition.steps, detector.transform
            ).create_loader(
                size=64 if careful else detector.reference_batch_size,
                workers=os.cpu_count() if careful else 2,
                pin_memory=careful and device == "cuda",
            )
            condition_scores = []
            for batch in loader:
                with torch.autocast(device, torch.bfloat16, enabled=uses_bf16):
                    condition_scores += detector.score(
                        *(x.to(device, non_blocking=True) for x in batch)
                    )
            for (_, sha256), score in zip(files, condition_scores, strict=True):
                scores[f"{config.name} {condition.name} {sha256}"] = score
    Path(out).write_text(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
