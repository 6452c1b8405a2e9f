"""Checks every built-in detector on this machine's GPU, with no network, and prints one table.

Usage: python benchmarks/gpu_check.py [--reduced]
Without a GPU, or with --reduced, it uses few images and shallow networks. Missing weights are
replaced by seeded ones of the real shapes, in a temporary directory that no real run can see.
"""

import os

os.environ["HF_HUB_OFFLINE"] = "1"

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import ClassVar

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from scipy.stats import spearmanr

import aigc_bench
import aigc_bench.sdk
import loops
from aigc_bench.data.dataset import load_dataset
from aigc_bench.engine import plan
from aigc_bench.engine.run import start_engine
from aigc_bench.plugins.registry import load_registry
from aigc_bench.report.document import Heading, Table
from aigc_bench.report.terminal import print_document
from aigc_bench.suite.load import load_suite
from aigc_bench_detectors.published.detectors import PUBLISHED
from aigc_bench_detectors.training_free.rigid import Rigid
from inputs import write_onnx_model, write_photos, write_suite
from training_speed import measure_training_speed

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import seeded_checkpoints

MIN_RANK_CORRELATION = {"real": 0.99, "seeded": 0.9}
"""With fp32. Seeded networks tell images apart by less, so rounding moves their ranks more."""
SEEDED_REPOSITORIES = set()


def seed_missing_hub_models(patch, directory):
    download = huggingface_hub.hf_hub_download

    def download_or_seed(repository, name, **options):
        try:
            return download(repository, name, **options)
        except OSError:
            if not (directory / repository).exists():
                write_seeded_model(repository, directory / repository)
            if not (directory / repository / name).exists():
                raise
        SEEDED_REPOSITORIES.add(repository)
        return str(directory / repository / name)

    patch.setattr(huggingface_hub, "hf_hub_download", download_or_seed)


def write_seeded_model(repository, directory):
    torch.manual_seed(0)
    if repository == "stabilityai/sd-vae-ft-mse":
        from diffusers import AutoencoderKL

        AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[128, 256, 512, 512],
            layers_per_block=2,
        ).save_pretrained(directory)
    elif timm.is_model(name := repository.removeprefix("timm/")):
        # DINOv2 starts with its blocks nearly switched off, which would test none of them.
        network = timm.create_model(name, **({"init_values": 0.3} if "dinov2" in name else {}))
        timm.models._hub.save_for_hf(network, directory, safe_serialization=True)


def build_published_configs(directory, reduced):
    cases, configs = seeded_checkpoints.load_recorded()["cases"], []
    for name, cls in PUBLISHED.items():
        try:
            if reduced:
                raise aigc_bench.sdk.PluginError("real weights would not fit the shallow networks")
            cls().weights()
            configs.append({"use": name})
        except aigc_bench.sdk.PluginError:
            case = cases[
                next(c for c in cases if c.partition("/")[0] == name.replace("univfd", "rine"))
            ]
            (directory / name).mkdir()
            blocks = seeded_checkpoints.FEW_BLOCKS if reduced else case.get("blocks", 1)
            settings = seeded_checkpoints.write_files(case, directory / name, blocks)
            if name == "univfd":
                torch.save(torch.nn.Linear(768, 1).state_dict(), settings["checkpoint"])
            configs.append({"use": name, **settings})
    return configs


def build_other_configs(directory, reduced):
    """Those that take the user's own model get a seeded one."""
    import torchvision
    from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

    torch.manual_seed(0)
    resnet = torchvision.models.resnet50(num_classes=1, zero_init_residual=True)
    torch.save(resnet.state_dict(), directory / "resnet.pth")
    widths = [32] * 4 if reduced else [128, 256, 256, 512]
    DDIMPipeline(UNet2DModel(block_out_channels=widths), DDIMScheduler()).save_pretrained(
        directory / "ddim"
    )
    classifier = timm.create_model("vit_tiny_patch16_224", num_classes=2)
    timm.models._hub.save_for_hf(classifier, directory / "classifier", safe_serialization=True)
    backbone = "dinov2-small" if reduced else "dinov2-large"
    return [
        *({"use": name, "backbone": backbone} for name in ("rigid", "minder", "linear-probe")),
        {"use": "warpad", "backbone": backbone, **({"size": 224} if reduced else {})},
        *({"use": name, "crop": 32 if reduced else 256} for name in ("aeroblade", "hfi")),
        {"use": "dual-tower", "towers": [backbone], "depth": 0, "views": 3},
        {"use": "resnet-checkpoint", "checkpoint": directory / "resnet.pth"},
        {"use": "classifier", "source": directory / "classifier", "generated": 1},
        {"use": "onnx", **write_onnx_model(directory / "model.onnx")},
        {
            "use": "dire",
            "checkpoint": directory / "resnet.pth",
            "pipeline": directory / "ddim",
            "size": 32 if reduced else 128,
            "steps": 2,
        },
    ]


def compare_precisions(configs, directory, device, reduced):
    """Yields a line for each detector. All modes use one fit."""
    text = {"data": "data", "splits": {"by": "group"}, "detectors": configs}
    (directory / "rows.yaml").write_text(json.dumps(text, default=str))
    suite, results, detectors = load_suite(directory / "rows.yaml"), {}, None
    dataset = load_dataset(suite, directory / "cache")
    # Hardware with no bf16 would only emulate it, over ten times slower, and no run would use it.
    default_precision = aigc_bench.sdk.choose_runtime(device).precision
    modes = {"fp32": "fp32", default_precision: default_precision, "compiled": default_precision}
    for mode, precision in modes.items():
        resources = {"cache": directory / mode, "device": device, "precision": precision}
        with pytest.MonkeyPatch.context() as patch, start_engine(suite, resources) as engine:
            min_samples = 0 if mode == "compiled" else np.inf
            patch.setitem(plan.MIN_SAMPLES_TO_COMPILE, engine.context.hardware.kind, min_samples)
            if reduced:
                patch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
            if detectors is None:
                detectors, dataset = engine.resolve_detectors(engine.find_near_duplicates(dataset))
            results[mode] = engine.score(detectors, dataset.images)[0].detectors
    for name, reference in results["fp32"].items():
        if failed := [result[name] for result in results.values() if result[name].status != "ok"]:
            yield name, "", failed[0].reason, False
            continue
        is_seeded = any(str(directory) in path for path in reference.resolved.file_sizes)
        weights = "seeded" if is_seeded else "real"
        scores = {
            mode: result[name].scores[0]["score"].drop_null() for mode, result in results.items()
        }
        ranks = {
            mode: spearmanr(scores["fp32"], scores[mode]).statistic for mode in list(modes)[1:]
        }
        text = "rank correlation with fp32: " + ", ".join(f"{w} {r:.3f}" for w, r in ranks.items())
        min_correlation = MIN_RANK_CORRELATION["seeded" if reduced else weights]
        yield name, weights, text, all(rank >= min_correlation for rank in ranks.values())


class OverAllocating(Rigid):
    """Asks the device for more memory than any has, whenever a batch is over two images."""

    batches: ClassVar[list[int]] = []

    def score(self, batch):
        self.batches.append(len(batch))
        if len(batch) > 2:
            torch.empty(2**50, device=self._backbone.runtime.device)
        return super().score(batch)

    def can_be_forked(self):
        return False


def check_out_of_memory(directory, device):
    suite = write_suite(directory, "conditions: [clean]\nlimit: 8\ndetectors: [metadata-only]")
    configs = {"greedy": OverAllocating(backbone="dinov2-small")}
    run = aigc_bench.run(suite, detectors=configs, device=device, out=directory / "greedy")
    text = f"batches went from {max(OverAllocating.batches)} to {OverAllocating.batches[-1]}"
    return (
        "out of memory",
        "",
        run.failed.get("greedy", text),
        not run.failed and OverAllocating.batches[-1] == 2,
    )


def measure_training(device, reduced):
    small = {"towers": ["dinov2-small"], "depth": 1, "views": 3, "batch_size": 4, "epochs": 1}
    rate, peak = measure_training_speed(
        small if reduced else {"epochs": 6}, device, 40 if reduced else None
    )
    return "dual tower, training", "", f"{rate:.0f} samples/s, {peak:.1f} GB on the GPU", rate > 0


def measure_scoring(directory, device, reduced):
    """In one process, so start-up is left out. `scoring_speed.py` times whole commands."""
    backbone = "dinov2-small" if reduced else "dinov2-large"
    write_photos(directory / "race/data", 8 if reduced else 1024, (500, 375), "jpg")
    conditions = "conditions: [clean, {use: jpeg, quality: 50}]\n" if reduced else ""
    suite = write_suite(
        directory / "race",
        f"{conditions}prepare: []\ndetectors: [{{use: rigid, backbone: {backbone}}}]",
    )
    start_time = time.perf_counter()
    run = aigc_bench.run(suite, device=device, out=directory / "race/run")
    our_seconds = time.perf_counter() - start_time
    loops.main("careful", suite, directory / "race/careful")
    loop_seconds = time.perf_counter() - start_time - our_seconds
    rate, speedup = len(run.scores) / our_seconds, loop_seconds / our_seconds
    text = f"{rate:.0f} samples/s, {speedup:.2f}x the careful loop"
    return f"throughput, RIGID on {backbone}", "", text, not run.failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reduced", action="store_true")
    device, start_time, lines = aigc_bench.sdk.choose_runtime().device, time.perf_counter(), []
    reduced = parser.parse_args().reduced or device == "cpu"
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("AIGC_BENCH_CACHE", str(directory / "cache"))
        seed_missing_hub_models(patch, directory / "hub")
        write_photos(
            directory / "data", 24 if reduced else 320, (128, 128) if reduced else (512, 512), "jpg"
        )
        lines += compare_precisions(
            build_other_configs(directory, reduced), directory, device, reduced
        )
        with pytest.MonkeyPatch.context() as shallow:
            if reduced:
                seeded_checkpoints.truncate_transformers(shallow)
            lines += compare_precisions(
                build_published_configs(directory, reduced), directory, device, reduced
            )
        with_pixels = {
            name
            for name, cls in load_registry().detectors.items()
            if cls.__module__.startswith("aigc_bench_")
            and not issubclass(cls, aigc_bench.FactDetector)
        }
        lines += [(name, "", "not checked", False) for name in with_pixels - {x[0] for x in lines}]
        for name, check in {
            "out of memory": partial(check_out_of_memory, directory, device),
            "dual tower, training": partial(measure_training, device, reduced),
            "throughput": partial(measure_scoring, directory, device, reduced),
        }.items():
            try:
                lines.append(check())
            except aigc_bench.sdk.BenchError as error:
                lines.append((name, "", str(error), False))
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    table = [[*line[:3], "ok" if line[3] else "FAILED"] for line in lines]
    print_document(
        [
            Heading(
                f"{'Reduced check' if reduced else 'Check'} on {name}, torch {torch.__version__}"
            ),
            Table(["check", "weights", "result", ""], table, labels=4),
            *(f"{result} is not here, so it was seeded." for result in sorted(SEEDED_REPOSITORIES)),
            f"It took {time.perf_counter() - start_time:.0f} s.",
        ]
    )
    sys.exit(0 if all(line[3] for line in lines) else 1)


if __name__ == "__main__":
    main()
