"""A validated suite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from aigc_bench.io.errors import InputError
from aigc_bench.plugins.attack import Attack
from aigc_bench.plugins.capabilities import Described, Service, Trainable, call_optional, has_method
from aigc_bench.plugins.degradation import Degradation, Goal, RunsOnDevice
from aigc_bench.plugins.detector import Detector, Unavailable
from aigc_bench.plugins.fact_detector import FactDetector
from aigc_bench.plugins.model_card import InputRule
from aigc_bench.plugins.registry import Registry
from aigc_bench.plugins.settings import ExistingFile
from aigc_bench.plugins.source import Source
from aigc_bench.suite.saved_model import SavedModel

CLEAN = "clean"
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Step:
    use: str
    degradation: Degradation

    @property
    def runs_on_device(self) -> bool:
        methods = RunsOnDevice.setup, RunsOnDevice.apply_batch
        plugin = self.degradation
        return isinstance(plugin, Attack) or any(has_method(plugin, method) for method in methods)

    @property
    def goal(self) -> Goal | None:
        goal = getattr(self.degradation, "goal", None)
        return goal if self.runs_on_device and goal in get_args(Goal) else None

    def describe(self) -> dict[str, Any]:
        return {"use": self.use, **self.degradation.dump_settings()}


Steps = tuple[Step, ...]


@dataclass(frozen=True)
class Condition:
    name: str
    steps: Steps = ()

    @property
    def runs_on_device(self) -> bool:
        return any(step.runs_on_device for step in self.steps)

    @property
    def goal(self) -> Goal | None:
        """Set if it changes one class only."""
        return next(filter(None, (step.goal for step in self.steps)), None)

    @property
    def attack(self) -> Attack | None:
        """Its first step, if that is optimised against a detector."""
        first = self.steps[0].degradation if self.steps else None
        return first if isinstance(first, Attack) else None

    def describe(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"as": self.name, "chain": [step.describe() for step in self.steps]}
        entry |= {"goal": self.goal} if self.goal else {}
        if self.attack:
            keys = "epsilon", "source", "needs_gradients"
            entry |= {key: getattr(self.attack, key) for key in keys}
        return entry


@dataclass(frozen=True)
class DetectorConfig:
    """A named detector with its settings and its preprocessing steps."""

    name: str
    use: str
    detector: Detector
    prepare: Steps
    finish: Steps = ()
    model: SavedModel | None = None
    optional: bool = False
    """If its weights are unavailable, it is skipped instead of trained or failed."""
    skips_window: bool = False
    """The suite's `window` step was removed from its `prepare`."""
    windows: int = 1
    """How many windows of each image are scored. The image's score is their mean."""

    def __post_init__(self) -> None:
        detector = self.detector
        if has_method(detector, Trainable.save) and not has_method(detector, Trainable.load):
            raise InputError(
                f"{self.name} has `save` but no `load`, so it would score without what it learned. "
                f"Define {type(detector).__name__}.load(self, directory)."
            )

    @property
    def skipped(self) -> str | None:
        """The reason to skip an optional detector, if its settings already give one."""
        if self.optional and isinstance(self.detector, Unavailable):
            return self.detector.reason
        if self.optional and self.needs_fit:
            return f"it has no trained weights. Give them, as in --set {self.name}.checkpoint=FILE."
        return None

    @property
    def is_control(self) -> bool:
        return isinstance(self.detector, FactDetector) and self.detector.learns_from() == "folds"

    @property
    def is_service(self) -> bool:
        return isinstance(self.detector, Service)

    @property
    def needs_pixels(self) -> bool:
        return not isinstance(self.detector, FactDetector)

    @property
    def members(self) -> Sequence[str]:
        return self.detector.members() if isinstance(self.detector, FactDetector) else ()

    @property
    def needs_fit(self) -> bool:
        return self.model is None and call_optional(self.detector, Trainable.needs_fit)

    @property
    def needs_val(self) -> bool:
        return getattr(self.detector, "needs_val", Trainable.needs_val)

    @property
    def training_degradations(self) -> Sequence[str]:
        return getattr(self.detector, "training_degradations", Trainable.training_degradations)

    @property
    def window(self) -> int | None:
        plugins = [self.detector, *(step.degradation for step in self.prepare + self.finish)]
        sizes = (plugin.window_size() for plugin in plugins)
        return min(filter(None, sizes), default=None)

    @property
    def input_rule(self) -> InputRule | None:
        return call_optional(self.detector, Described.input_rule)

    @property
    def crop_side(self) -> int | None:
        """The side of the detector's own native-resolution crop, if it has one."""
        rule = self.input_rule
        return self.detector.window_size() or (rule.crop_side if rule else None)

    def describe(self) -> dict[str, Any]:
        prepare = [step.describe() for step in self.prepare]
        entry = {
            "use": self.use,
            "as": self.name,
            "prepare": prepare,
            **self.detector.dump_settings(),
        }
        entry |= {"finish": [step.describe() for step in self.finish]} if self.finish else {}
        entry |= {"windows": self.windows} if self.windows > 1 else {}
        entry |= {"optional": True} if self.optional else {}
        return entry | ({"model": str(self.model.folder)} if self.model else {})


class SplitRule(BaseModel):
    """Each split is a fraction of the images, or a list of lineages."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    by: Literal["lineage", "group"] | None = None
    own: bool = True
    """Whether the dataset's own test split takes precedence."""
    hold_out: str | None = None
    train_on: str | None = None
    """The only generator that train and val keep. Test is unchanged."""
    source_run: Path | None = Field(default=None, alias="from")
    train: float | list[str] | None = None
    val: float | list[str] | None = None
    test: float | list[str] | None = None

    @field_validator(*SPLITS, mode="before")
    @classmethod
    def _parse_string(cls, value: Any) -> Any:
        if isinstance(value, str):
            return float(value[:-1]) / 100 if value.endswith("%") else [value]
        return value

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        fractions = self._get_values_of_type(float)
        if fractions and self.named:
            raise ValueError("give fractions or lists of lineages, not both")
        if self.named and (self.by == "group" or self.hold_out):
            raise ValueError("lists of lineages cannot be combined with `by: group` or `hold_out`")
        if self.source_run and self.model_fields_set - {"source_run", "train_on"}:
            raise ValueError("`from` takes the whole split from that run; remove the other keys")
        total = sum(fractions.values())
        if any(fraction < 0 for fraction in fractions.values()) or total > 1.011:
            raise ValueError(f"fractions must be >= 0 and add up to 1, got {fractions}")
        if len(fractions) == len(SPLITS) and total < 0.989:
            raise ValueError(f"the fractions must add up to 1, got {total:g}")
        if fractions and not self.shares["test"]:
            raise ValueError("leaderboards rank on test, so its fraction must be above 0")
        return self

    def _get_values_of_type(self, kind: type) -> dict[str, Any]:
        return {name: value for name in SPLITS if isinstance(value := getattr(self, name), kind)}

    @property
    def named(self) -> dict[str, list[str]]:
        return self._get_values_of_type(list)

    @property
    def remainder(self) -> str | None:
        """The split that receives the images that the rule does not assign."""
        return next((s for s in ("test", "train", "val") if getattr(self, s) is None), None)

    @property
    def shares(self) -> dict[str, float]:
        if (self.by or self.hold_out) and not self._get_values_of_type(float):
            return {"train": 0.4, "val": 0.2, "test": 0.4}
        fractions = dict.fromkeys(SPLITS, 0.0) | self._get_values_of_type(float)
        if self.remainder:
            fractions[self.remainder] = round(max(0.0, 1 - sum(fractions.values())), 9)
        return {name: value / sum(fractions.values()) for name, value in fractions.items()}


class Options(BaseModel):
    """The top-level keys of a suite that need no plugin."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    name: str = Field(min_length=1)
    description: str = ""
    seed: int = Field(0, ge=0)
    split_seed: int | None = Field(None, ge=0)
    """Replaces `seed` for splitting, balancing and subsampling."""
    limit: int | None = Field(None, ge=2)
    margin: float | None = Field(None, gt=0, lt=0.5)
    """Scoring stops once every AUC's 95% confidence interval is within this margin."""
    target_fpr: float = Field(0.01, gt=0, lt=1)
    prevalence: float = Field(0.01, gt=0, lt=1)
    slices: list[str] = []
    balance: list[Literal["aspect", "size", "format"]] = []
    show: list[Literal["generators", "conditions", "sweeps", "domains"]] = []
    ap_positive: Literal["fake", "real"] = "fake"
    """The positive class of AP in the tables that `show` adds."""
    published: ExistingFile | None = None

    @property
    def effective_split_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    @field_validator("slices", "balance", "show", mode="before")
    @classmethod
    def _normalise_names(cls, value: Any) -> list[str]:
        names = value if isinstance(value, list) else [] if value is None else [value]
        return list(dict.fromkeys(str(name).lower() for name in names))


@dataclass(frozen=True)
class Suite:
    options: Options
    data: tuple[Source, ...]
    lineages: Mapping[str, str] | Path
    splits: SplitRule
    prepare: Steps
    finish: Steps
    conditions: tuple[Condition, ...]
    detectors: tuple[DetectorConfig, ...]
    threshold_conditions: tuple[Condition, ...]
    registry: Registry
    attacks: tuple[Condition, ...] = ()
    """The conditions with a `goal`. They depend on the label, so no ranking includes them."""

    @property
    def all_conditions(self) -> tuple[Condition, ...]:
        """The test conditions, then any that only threshold calibration needs."""
        extra = (other for other in self.threshold_conditions if other not in self.conditions)
        return (*self.conditions, *extra)

    def describe(self) -> dict[str, Any]:
        """Returns the suite as JSON values, with every default and sweep expanded."""
        uses = {cls: name for name, cls in self.registry.sources.items()}
        return {
            **self.options.model_dump(mode="json"),
            "data": [{"use": uses[type(source)], **source.dump_settings()} for source in self.data],
            "lineages": str(self.lineages) if isinstance(self.lineages, Path) else self.lineages,
            "splits": self.splits.model_dump(mode="json", exclude_none=True, by_alias=True),
            "conditions": [condition.describe() for condition in self.conditions],
            **({"attacks": [attack.describe() for attack in self.attacks]} if self.attacks else {}),
            "threshold_conditions": [condition.name for condition in self.threshold_conditions],
            "detectors": [config.describe() for config in self.detectors],
        }
