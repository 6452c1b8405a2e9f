"""Checkpoints in each published detector's own layout, with seeded weights.

detectors/seeded_checkpoints/ holds the names and shapes of the authors' tensors, and the logits
that the authors' own model and preprocessing gave with these weights: `logits` for the whole
network, and `logits_of_few_blocks` for a transformer truncated to two blocks. In a name, `{n}`
stands for each block's number. `quick_image_count` limits the images of a case's default test; its
other images and the whole network are tested under the marker `slow`.

`{a,b}` and `{0..11}` in a name expand as in a shell. A case with `full_files` has narrow networks
in `files`. Its `full_files` have the authors' widths. Both omit large tensors that nothing reads.
"""

import argparse
import json
import math
import re
import zipfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
SEED, FEW_BLOCKS = 0, 2
GAINS = {"bn3.weight": 0.4, "fc.weight": 4, "prototype": 10, "cross_attention.in_proj_weight": 4}
# At full strength, these make attention so sharp that 24 blocks blow up fp32's rounding.
GAINS["lora_B.default.weight"] = 0.1
NARROW_VIT = {"depth": FEW_BLOCKS, "embed_dim": 64, "num_heads": 4}
TIMM_OPTIONS = {
    "convnext_base": {"depths": (3, 3, FEW_BLOCKS, 3)},
    "convnext_xxlarge": {"depths": (1, 1, FEW_BLOCKS, 1), "dims": (24, 48, 96, 192)},
    "resnet50": {"layers": (1, 1, 1, 1), "channels": (8, 16, 32, 64)},
    "vit_base_patch16_224": {"depth": FEW_BLOCKS, "embed_dim": 48},
    "vit_large_patch14_clip_quickgelu_336": NARROW_VIT,
    "vit_large_patch16_dinov3": NARROW_VIT,
    "vit_so400m_patch14_siglip_384": NARROW_VIT,
}
IMAGE_PATHS = ("real/gcompris-monuments/000.webp", "fake/sdxl/000.webp", "fake/flux1/000.webp")


@cache
def load_recorded():
    files = sorted((ROOT / "tests/detectors/seeded_checkpoints").glob("*.json"))
    parts = [json.loads(file.read_text()) for file in files]
    return {
        key: {name: value for part in parts for name, value in part[key].items()}
        for key in ("cases", "layouts")
    }


def load_images(sizes):
    images = (Image.open(ROOT / "suites/sampler" / name).convert("RGB") for name in IMAGE_PATHS)
    return [
        image.resize(size, Image.Resampling.NEAREST)
        for size, image in zip(sizes, images, strict=False)
    ]


def make_seeded_tensor(name, shape, gains=GAINS):
    """Scaled so that each layer matters, and signals neither die nor explode."""
    import torch

    if name.endswith("num_batches_tracked"):
        return torch.tensor(1)
    if name.endswith("frequencies_mask"):
        # SPAI's integer mask: a disc of radius 16 around the four central pixels.
        offsets = (torch.arange(shape[0]) - (shape[0] - 1) / 2).abs().floor()
        return (offsets[:, None].hypot(offsets) < 16).long()
    values = np.random.default_rng([SEED, zlib.crc32(name.encode())]).random(shape, np.float32)
    values = torch.as_tensor(values).sub_(0.5)
    gain = next((gain for ending, gain in gains.items() if name.endswith(ending)), 1)
    if len(shape) == 1 and name.endswith(("weight", "gamma", "running_var")):
        return values.add_(1).mul_(gain)
    if len(shape) <= 1 or shape[0] == 1:
        return values.mul_(0.2 if name.endswith(("bias", "running_mean")) else gain)
    return values.mul_(gain * math.sqrt(16 / math.prod(shape[1:])))


def expand_names(pattern, blocks):
    if not (match := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    first, _, last = (f"0..{blocks - 1}" if match[1] == "n" else match[1]).partition("..")
    parts = range(int(first), int(last) + 1) if last else first.split(",")
    expanded = (pattern.replace(match[0], str(part), 1) for part in parts)
    return [name for shorter in expanded for name in expand_names(shorter, blocks)]


def write_files(case, directory, blocks, layouts=None):
    """Returns the detector's settings."""

    if "config" in case:
        return {"source": write_hub_classifier(case["config"], Path(directory, "classifier"))}
    settings, layouts = dict(case.get("settings", {})), layouts or load_recorded()["layouts"]
    gains = case.get("gains", {}) | GAINS
    files = case["files"] if blocks == FEW_BLOCKS else case.get("full_files", case["files"])
    for role, layout in files.items():
        saved = {}
        for pattern, shape in layouts[layout].items():
            shape = [blocks if side == "n" else side for side in shape]
            for name in expand_names(pattern, blocks):
                # A name such as `model/fc.bias` is nested under a key of the file.
                container, _, inner = name.rpartition("/")
                target = saved.setdefault(container, {}) if container else saved
                # The items of a list, such as `towers/0/fc.bias`, must differ.
                target[inner] = make_seeded_tensor(
                    name if "/" in container else inner, shape, gains
                )
        if layout == "aquaforge8":
            saved = arrange_dual_tower(saved)
        if "model" in saved:
            saved["args"] = argparse.Namespace(lr=0.01)
        settings[role] = Path(directory, f"{layout}.pth")
        save_file(saved, settings[role])
    return settings


def write_hub_classifier(config, directory):
    """A narrow network of a hub preset's class. transformers itself is the reference for it."""
    import torch
    import transformers

    torch.manual_seed(SEED)
    config = transformers.AutoConfig.for_model(**config)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(directory)
    side = getattr(config, "vision_config", config).image_size
    transformers.ViTImageProcessor(size={"height": side, "width": side}).save_pretrained(directory)
    return str(directory)


def save_file(saved, path):
    """Containers that are named as files, such as `a/b.pth`, are the members of a zip archive."""
    import torch

    if not next(iter(saved)).endswith(".pth"):
        torch.save(saved, path)
        return
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensors in saved.items():
            with archive.open(name, "w") as member:
                torch.save(tensors, member)


def arrange_dual_tower(saved):
    towers = [saved[f"tower_state_dicts/{index}"] for index in range(2)]
    return {
        "tower_state_dicts": [{key: value.bfloat16() for key, value in t.items()} for t in towers],
        "state_dict": saved["state_dict"],
        "config": {"policy_mode": "crop", "crop_side": 200, "nominal_side": 224},
        "backbones": ["dinov2regl224"] * 2,
        "dim_feat": 2048,
    }


def truncate_transformers(monkeypatch):
    """Makes timm and open_clip build few blocks, and narrows the networks that cost most."""
    import open_clip
    import timm

    class ShortTower(open_clip.transformer.VisionTransformer):
        def __init__(self, **options):
            super().__init__(**options | {"layers": FEW_BLOCKS})

    def create_model(name, create_whole=timm.create_model, **options):
        return create_whole(name, **TIMM_OPTIONS.get(name, {"depth": FEW_BLOCKS}), **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    monkeypatch.setattr(open_clip.transformer, "VisionTransformer", ShortTower)
    monkeypatch.setattr("aigc_bench_detectors.published.co_spy.VAE_WIDTHS", (32, 32, 64, 64))
