"""Times `wrap` on a ResNet-50 against a careful hand-written loop, on 1 and on 17 conditions.

Usage: python benchmarks/wrap_speed.py [--images N N] [--rounds N]
Both sides start from a loaded model, as in a notebook. `wrap` is time_call over a whole
`aigc_bench.run` with an empty cache, which also audits the data and writes the reports.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import torchvision
from scipy.stats import spearmanr
from torchvision import transforms

import aigc_bench
import aigc_bench.sdk
from aigc_bench.runtime.workers import count_usable_cores
from aigc_bench.suite.load import load_conditions_suite
from aigc_bench_detectors import wrap
from inputs import write_photos, write_suite
from loops import SampleDataset

TRANSFORM = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


@torch.inference_mode()
def score_with_loop(model, suite, files):
    """Loader workers, channels last, and the device, precision and batch size of a run."""
    runtime, scores = aigc_bench.sdk.choose_runtime(), {}
    on_gpu = runtime.device != "cpu"
    model = model.to(runtime.device, memory_format=torch.channels_last)
    for condition in suite.conditions:
        samples = SampleDataset(
            files, suite.prepare, condition.steps, lambda image, _: TRANSFORM(image)
        )
        workers = min(count_usable_cores(), 16 if on_gpu else 4)
        loader = samples.create_loader(64 if on_gpu else 16, workers, pin_memory=on_gpu)
        with runtime.autocast():
            logits = [
                model(x.to(runtime.device, non_blocking=True, memory_format=torch.channels_last))
                for x in loader
            ]
        for (_, sha256), logit in zip(files, torch.cat(logits)[:, 0].tolist(), strict=True):
            scores[condition.name, sha256] = logit
    return scores


def score_with_wrap(model, suite_file, conditions):
    with tempfile.TemporaryDirectory() as temporary_path:
        paths = {"cache": Path(temporary_path, "cache"), "out": Path(temporary_path, "run")}
        detectors = {"wrapped_model": wrap(model, TRANSFORM)}
        run = aigc_bench.run(suite_file, detectors=detectors, conditions=conditions, **paths)
    return {(row["condition"], row["sha256"]): row["score"] for row in run.scores.to_pylist()}


def time_call(work, *arguments):
    """Returns wall-clock seconds, CPU seconds including child processes, and the result."""
    started, before = time.perf_counter(), sum(os.times()[:4])
    result = work(*arguments)
    return time.perf_counter() - started, sum(os.times()[:4]) - before, result


def compare_speed(model, images, conditions, rounds):
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        write_photos(directory / "data", images, (500, 375), "jpg")
        suite_file = write_suite(directory, "prepare: []")
        suite = load_conditions_suite(suite_file, conditions=conditions)
        files = [
            (p, aigc_bench.sdk.hash_file(p))
            for p in aigc_bench.sdk.list_image_files(directory / "data")
        ]
        score_with_loop(model, load_conditions_suite(suite_file, conditions=["clean"]), files[:16])
        timings = {"loop": [], "wrap": []}
        for _ in range(rounds):
            timings["loop"].append(time_call(score_with_loop, model, suite, files))
            timings["wrap"].append(time_call(score_with_wrap, model, suite_file, conditions))
    loop_scores, wrap_scores = timings["loop"][0][2], timings["wrap"][0][2]
    print(f"{len(suite.conditions)} conditions, {images:,} images, {len(wrap_scores):,} samples")
    for column, clock in enumerate(("wall", "CPU")):
        loop, wrapped = (median(timing[column] for timing in timings[name]) for name in timings)
        print(
            f"  {clock}: loop {loop:.1f} s, wrap {wrapped:.1f} s, {wrapped / loop:.2f} of its time"
        )
    agreement = spearmanr(
        list(wrap_scores.values()), [loop_scores[key] for key in wrap_scores]
    ).statistic
    print(f"  rank correlation {agreement:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs=2, default=[2048, 128], help="for 1, and 17")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    torch.manual_seed(0)
    network = torchvision.models.resnet50(num_classes=1).eval()
    for count, conditions in zip(options.images, (["clean"], []), strict=True):
        if count:
            compare_speed(network, count, conditions, options.rounds)
