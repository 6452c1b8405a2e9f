"""The dual tower's settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from aigc_bench import ModelName
from aigc_bench_detectors.published.detectors import Aquaforge8
from aigc_bench_detectors.trainable.dual_tower.views import TowerInput

DEFAULT_TOWERS = ["dinov2-large", "dinov2-large"]


class Settings(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    towers: list[ModelName] = Field(DEFAULT_TOWERS, min_length=1)
    """Backbones whose features are concatenated."""
    start_from: ModelName | None = None
    """`aquaforge8`, or a file in its layout: the trained towers and heads to fine-tune."""
    depth: Annotated[int, Field(ge=0)] | Literal["all"] = "all"
    """How many of each tower's last blocks train. 0 freezes the towers."""
    window: int | None = Field(200, ge=8)
    """The side of the native-resolution crop. With null, the whole image is resized."""
    taps: Literal["last", "every"] = "last"
    """The blocks that give features. For frozen towers it defaults to every."""
    resize: bool = True
    """Whether the window is resized to 224 px. With `taps: every` it defaults to false."""
    views: int = Field(11, ge=2, le=100)
    """Views of each training image: one clean, the rest degraded."""
    epochs: int | None = Field(None, ge=1)
    """Unset, 3, or up to 20 on small data, to reach 240 steps."""
    batch_size: int | None = Field(None, ge=1)
    """Images per step, over all processes. Unset, 64, or down to 16 on small data."""
    accumulate: int = Field(4, ge=1)
    """Microbatches per process and step (gradient accumulation), to save memory."""
    checkpointing: bool = False
    """Gradient checkpointing in the towers, to save more memory."""
    tower_lr: float = Field(1e-5, ge=0)
    """With `taps: every` it defaults to 2e-6, since larger steps undo the fitted head."""
    head_lr: float = Field(1e-3, gt=0)
    degradation_weight: float = Field(0.3, ge=0)
    consistency_weight: float = Field(1.0, ge=0)
    """Weight of the KL term and of the hidden states' squared error."""
    penalty: float | None = Field(None, gt=0)
    """A linear head's L2 penalty, on the summed loss. Unset, the validation AUC selects it."""
    most_images: int = Field(4000, ge=2)
    """Maximum images per split for `taps: every`, whose features take about 1 MB per image."""
    temperature: Literal["dynamic", "fixed"] = "dynamic"
    """Whether the calibration's temperature depends on the image."""
    target_miss: float = Field(0.01, gt=0, lt=1)
    """The target fraction of generated images below the clear threshold."""
    review_share: float = Field(0.15, ge=0, lt=1)
    """The fraction of validation views whose EQI is too low for a verdict."""

    @field_validator("towers", mode="before")
    @classmethod
    def _wrap_single_tower(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _set_dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = {"taps": "every" if values.get("depth") in (0, "0") else "last"} | values
        if values["taps"] == "every":
            return {"resize": values.get("window", True) is None, "tower_lr": 2e-6} | values
        return values

    @model_validator(mode="after")
    def _require_window_or_resize(self) -> Self:
        if self.window is None and not self.resize:
            raise ValueError("window=null requires resize=true, got resize=false")
        return self

    @model_validator(mode="after")
    def _require_the_released_architecture(self) -> Self:
        if self.start_from is None:
            return self
        if self.start_from != "aquaforge8" and not os.path.isfile(self.start_from):
            raise ValueError(f"start_from must be aquaforge8 or a file, got '{self.start_from}'")
        if self.frozen or self.taps != "last" or self.towers != DEFAULT_TOWERS:
            raise ValueError("start_from requires depth > 0, taps=last and no `towers` setting")
        return self

    @model_validator(mode="after")
    def _require_distinct_frozen_towers(self) -> Self:
        if self.frozen and len({name.lower() for name in self.towers}) < len(self.towers):
            raise ValueError(
                f"towers={self.towers} repeats a backbone, and frozen copies give the same "
                "features. Name different towers, or set depth > 0"
            )
        return self

    def fetch_start_weights(self) -> Mapping[str, Path]:
        """The one file of `start_from`, or none."""
        if self.start_from == "aquaforge8":
            return Aquaforge8().weights()
        return {"start_from": Path(self.start_from)} if self.start_from else {}

    @property
    def frozen(self) -> bool:
        return self.depth == 0

    @property
    def tower_input(self) -> TowerInput:
        return TowerInput(self.window, self.resize)
