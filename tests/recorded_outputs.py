"""Computes every built-in detector's fp32 scores and every degradation's pixel hashes.

`released/outputs.json` holds the values that commit 8deef3d gave. All weights are seeded, and the
published transformers are truncated to two blocks.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import aigc_bench
import aigc_bench_degradations
import seeded_checkpoints
import support
import tiny_models


def compute_pixel_hashes():
    images = [support.make_image(seed, size) for seed, size in enumerate([(97, 64), (230, 301)])]
    hashes = {}
    for name, cls in aigc_bench_degradations.aigc_bench_degradations().items():
        if "epsilon" in cls.model_fields:
            continue
        degradation = support.build_with_example_settings(cls)
        outputs = [degradation.apply(image.copy(), np.random.default_rng(0)) for image in images]
        hashes[name] = [hashlib.sha256(output.tobytes()).hexdigest() for output in outputs]
    return hashes


def write_detector_configs(directory):
    """Writes seeded weights, and returns a config for each built-in unpublished detector."""
    import torch

    write_backbone = tiny_models.tiny_backbone.__wrapped__(directory)
    backbone, small_patches = str(write_backbone()), str(write_backbone("patch8", 1, patch=8))
    autoencoders = [str(tiny_models.tiny_autoencoder.__wrapped__(directory)())]
    _, resnet = tiny_models.resnet_checkpoint.__wrapped__(directory)
    pipeline = tiny_models.tiny_pipeline.__wrapped__(directory)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 16), torch.nn.Flatten())
    torch.onnx.export(network, (torch.zeros(1, 3, 16, 16),), directory / "a.onnx", dynamo=False)
    classifier = write_backbone("classifier", labels=["photo", "gan"])
    tuned = {"towers": [backbone], "views": 3, "epochs": 1, "batch_size": 8, "window": 24}
    return [
        *({"use": use, "backbone": backbone} for use in ("rigid", "minder", "linear-probe")),
        {"use": "warpad", "backbone": backbone, "size": 224},
        *({"use": use, "autoencoders": autoencoders, "crop": 32} for use in ("aeroblade", "hfi")),
        {"use": "dual-tower", "towers": [small_patches], "depth": 0, "views": 3, "window": 24},
        {"use": "dual-tower", "as": "tuned", **tuned},
        {"use": "resnet-checkpoint", **resnet},
        {"use": "dire", "pipeline": pipeline, "size": 16, "steps": 2, **resnet},
        {"use": "classifier", "source": classifier, "generated": 1},
        {"use": "onnx", "file": directory / "a.onnx", "size": 16, "normalisation": "unit"}
        | {"output_is": "logits"},
        {"use": "ensemble", "rows": ["rigid", "minder"]},
        {"use": "metadata-only"},
    ]


def write_published_configs(directory):
    """One config for each published detector: its first recorded variant."""
    import torch

    configs, cases = {}, seeded_checkpoints.load_recorded()["cases"]
    for name, case in [*cases.items(), ("univfd", cases["rine/4class"])]:
        if (use := name.partition("/")[0]) not in configs:
            (directory / use).mkdir()
            settings = seeded_checkpoints.write_files(case, directory / use, blocks=2)
            configs[use] = {"use": use, **settings}
    torch.manual_seed(0)
    torch.save(torch.nn.Linear(768, 1).state_dict(), configs["univfd"]["checkpoint"])
    return list(configs.values())


def score_suite(directory, **suite):
    path = support.write_text(directory / "suite.yaml", json.dumps(suite, default=str))
    run = aigc_bench.run(path, out=directory / "run", device="cpu", precision="fp32", workers=0)
    assert not run.failed
    scores = {}
    for row in run.scores.sort_by(
        [(key, "ascending") for key in ("condition", "path")]
    ).to_pylist():
        if row["split"] == "test":
            scores.setdefault(row["detector"], []).append(row["score"])
    return scores


def compute_scores(directory):
    support.make_dataset(directory / "data")
    conditions = ["clean", {"use": "jpeg", "quality": 50}]
    configs = write_detector_configs(directory)
    splits = {"by": "group"}
    return score_suite(
        directory, data="data", splits=splits, conditions=conditions, detectors=configs
    )


def compute_published_scores(directory):
    for seed, label in enumerate(["real", "fake/sdxl"]):
        support.save_image(
            support.make_image(seed, (260, 250)), directory / "data" / label / "0.png"
        )
    with pytest.MonkeyPatch.context() as patch:
        seeded_checkpoints.truncate_transformers(patch)
        configs = write_published_configs(directory)
        return score_suite(directory, data="data", conditions=["clean"], detectors=configs)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        scores = compute_scores(Path(first)) | compute_published_scores(Path(second))
    print(json.dumps({"scores": scores, "pixel_hashes": compute_pixel_hashes()}))
