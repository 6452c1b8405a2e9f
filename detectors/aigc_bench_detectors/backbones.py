"""Pretrained image encoders that detectors share: from a name to its files and to a model."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from aigc_bench import Described, Detector, ModelName, Portable
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models import hub
from aigc_bench_detectors.models.inputs import SIZE

if TYPE_CHECKING:
    from aigc_bench_detectors.models.backbone import Backbone

PRESETS = {
    "dinov2-small": ("timm/vit_small_patch14_dinov2.lvd142m", hub.TIMM_FILES),
    "dinov2-base": ("timm/vit_base_patch14_dinov2.lvd142m", hub.TIMM_FILES),
    "dinov2-large": ("timm/vit_large_patch14_dinov2.lvd142m", hub.TIMM_FILES),
    "clip-b32": ("timm/vit_base_patch32_clip_224.openai", hub.OPEN_CLIP_FILES),
    "resnet50": ("timm/resnet50.a1_in1k", hub.TIMM_FILES),
    "sam": ("timm/samvit_base_patch16.sa1b", hub.TIMM_FILES),
}


def backbone_files(name: str) -> dict[str, Path]:
    """Takes a preset, a directory, a timm name, an open_clip `ARCHITECTURE/TAG` or a hub model."""
    if name.lower() in PRESETS:
        return hub.fetch_model_files(*PRESETS[name.lower()])
    if os.path.isabs(name):
        return hub.fetch_model_files(name, hub.TIMM_FILES, hub.OPEN_CLIP_FILES)
    name = name.removeprefix("hf-hub:")

    import open_clip
    import timm

    if timm.is_model(name):
        try:
            repository = timm.models.get_pretrained_cfg(name).hf_hub_id
        except (RuntimeError, AttributeError):
            repository = None
        if not repository:
            raise PluginError(f"timm has no pretrained weights for '{name}'. Check its tag.")
        return hub.fetch_model_files(repository, hub.TIMM_FILES)
    architecture, *tag = re.split("[/:]", name, maxsplit=1)
    if tags := open_clip.list_pretrained_tags_by_model(architecture):
        location = tag and open_clip.get_pretrained_cfg(architecture, tag[0]).get("hf_hub")
        if not location:
            raise PluginError(f"backbone '{name}' needs a '/TAG' from: {', '.join(tags)}.")
        return hub.fetch_model_files(location.rpartition("/")[0], hub.OPEN_CLIP_FILES)
    if "/" in name:
        return hub.fetch_model_files(name, hub.TIMM_FILES, hub.OPEN_CLIP_FILES)
    raise PluginError(
        f"unknown backbone '{name}'. Use one of {', '.join(PRESETS)}, a timm name, an open_clip "
        "ARCHITECTURE/TAG, or a weights directory."
    )


def load_backbone(name: str, runtime: Runtime, size: int = SIZE) -> Backbone:
    """The named backbone, for inputs of `size`, loaded once for all detectors of a run."""
    from aigc_bench_detectors.models.backbone import Backbone
    from aigc_bench_detectors.models.encoders import load_encoder

    files = tuple(backbone_files(name).values())
    key = files[-1] if size == SIZE else (files[-1], size)
    return runtime.shared(key, lambda: Backbone(load_encoder(*files, size=size), runtime))


class BackboneDetector(Detector, Portable, Described):
    """The base class of detectors on one frozen backbone."""

    reads_images: ClassVar[bool] = False

    backbone: ModelName = "dinov2-large"
    """A preset, a timm name, an open_clip ARCHITECTURE/TAG, or a weights directory."""

    def weights(self) -> Mapping[str, Path]:
        return backbone_files(self.backbone)

    def bundle(self, directory: Path) -> dict[str, Any]:
        return {"backbone": hub.copy_model(backbone_files(self.backbone), directory, "backbone")}

    def can_be_forked(self) -> bool:
        return True

    def setup(self, runtime: Runtime) -> None:
        self._backbone = load_backbone(self.backbone, runtime)
