"""Capability mixins: training, bundling, explanation, gradients, metadata and asynchronous scoring.

A detector gains a capability by defining its methods. Inheriting from the mixin is optional, and
lets a type checker compare the signatures.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, NamedTuple

from numpy.typing import NDArray
from PIL import Image

from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.degradation import Degradation
from aigc_bench.plugins.detector import Assessment
from aigc_bench.plugins.model_card import InputRule, ModelCard

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Example:
    """One labelled image for `fit`."""

    sha256: str
    is_fake: bool
    lineage: str
    image: Callable[[], Image.Image]
    """Decodes the image and applies the detector's `prepare` steps."""
    variants: Callable[[Sequence[int]], list[Image.Image]]
    """Decodes once and returns the variant for each index, each with its own random window."""
    photo: str = ""
    """The SHA-256 of its source image, or else its own. A pair shares draws keyed by it."""
    group: str = ""
    """A SHA-256 shared by images that are not independent, such as windows of one photo."""
    windows: Callable[[], list[Image.Image]] = list
    """Decodes once and returns the `TrainingData.window_count` windows that scoring averages."""


@dataclass(frozen=True)
class TrainingData:
    """What `fit` sees: the train and val splits, never test."""

    train: Sequence[Example]
    val: Sequence[Example]
    seed: int
    target_fpr: float
    degradations: Mapping[str, type[Degradation]]
    """The registered classes that the detector names in `training_degradations`."""
    weights: Mapping[str, str]
    """The SHA-256 of each file in `weights()`."""
    workers: int
    """The maximum number of loader processes."""
    checkpoints: Path
    """A directory for this fit. It survives a crash, and is deleted once the fit is saved."""
    cache: Path
    """A directory for all fits with this code, `prepare`, seed and precision. Key by content."""
    window_count: int = 1
    """The detector's `windows` setting."""


class Trainable:
    """A detector that learns from the suite's train and val splits."""

    needs_val: ClassVar[bool] = False
    """True if `fit` requires real and generated validation images."""
    training_degradations: ClassVar[tuple[str, ...]] = ()
    """The registered degradations that `fit` uses. Their code joins the fit's cache key."""

    def fit(self, data: TrainingData) -> None:
        """Learns from the train and val splits."""

    def needs_fit(self) -> bool:
        """Override this if some settings, such as a checkpoint, make `fit` unnecessary."""
        return has_method(self, Trainable.fit)

    def flag_threshold(self) -> float | None:
        """The threshold that `fit` calibrated, if any. By default, the harness sets one."""
        return None

    def flag_threshold_reals(self, train: int, val: int) -> int:
        """Called after `fit`: the number of independent real images behind `flag_threshold`."""
        return val

    def save(self, directory: Path) -> None:
        """Writes what `fit` learned, so that later runs can reuse it. It needs `load` too."""

    def load(self, directory: Path) -> None:
        """Reads what `save` wrote."""


class Portable:
    """A detector whose model directory contains its pretrained weights too."""

    def bundle(self, directory: Path) -> Mapping[str, Any]:
        """Copies pretrained weights into a model directory, to make it self-contained.

        Returns the settings that must change to name the copies, relative to `directory`.
        """
        return {}

    @classmethod
    def upgraded_settings(cls, stored: Mapping[str, Any]) -> Mapping[str, Any]:
        """Converts the settings in a model directory of any earlier version to the current ones."""
        return stored


class Explanation(NamedTuple):
    """Why one image got its score."""

    title: str
    """What the heat map measures."""
    heat: NDArray[Any]
    """Of shape (height, width), at any resolution. Zero and below gets no highlight."""
    box: tuple[int, int, int, int] | None = None
    """The left, top, right and bottom of the part that the map covers, if not the whole image."""
    figures: Mapping[str, float] = {}
    """Named metrics to print beside the score."""


class Explainable:
    """A detector that the `explain` command can draw a heat map for."""

    def explain(self, batch: Batch) -> Explanation:
        """The batch holds one image, with its pixels."""
        raise NotImplementedError


class Differentiable:
    """A detector that a white-box attack can take gradients of."""

    def score_with_gradients(self, batch: Batch) -> "torch.Tensor":
        """Returns the values of `score`, as a tensor that autograd can differentiate.

        Here `batch.images` and `batch.prepared` give float tensors on the CPU, with the usual
        values and shapes. The harness differentiates through crops, resizes and normalisation.
        """
        raise NotImplementedError


class Quantity(NamedTuple):
    """The quantity that reports show for a score: `offset + factor * score`."""

    name: str = "score"
    offset: float = 0
    factor: float = 1


class Described:
    """A detector with metadata that reports show beside its metrics."""

    score_means: ClassVar[Quantity] = Quantity()

    def model_card(self) -> ModelCard | None:
        """The card of the published checkpoint that these settings select."""
        return None

    def input_rule(self) -> InputRule | None:
        """How it crops and resizes images."""
        return None

    def seen_lineages(self) -> Sequence[str]:
        """Lineages or generators that its weights were trained on. Those of a fit are added."""
        card = call_optional(self, Described.model_card)
        return (card.trained_on or ()) if card else ()

    def own_generators(self) -> Sequence[str]:
        """Generators whose decoder it contains. A test set with their output is marked."""
        return ()

    def is_unseen_severity(self, use: str, settings: Mapping[str, Any]) -> bool:
        """Whether training never applied this degradation at this severity."""
        return False


class Service:
    """A detector that scores concurrently, and may charge per call. Inherit from it."""

    def submit(self, batch: Batch) -> Future[Assessment]:
        """Starts scoring the batch's one image. It may block while many requests are pending."""
        raise NotImplementedError

    def call_budget(self) -> int | None:
        """The maximum calls per run, which `check` reports. The detector enforces it."""
        return None


def has_method(detector: object, method: Callable[..., Any]) -> bool:
    """Whether a detector overrides a mixin method, such as `Trainable.save`."""
    return getattr(type(detector), method.__name__, method) is not method


def call_optional[**P, R](
    detector: object, method: Callable[Concatenate[Any, P], R], *args: P.args, **kwargs: P.kwargs
) -> R:
    """Calls the detector's override of a mixin method, or else the mixin's default."""
    if has_method(detector, method):
        return getattr(detector, method.__name__)(*args, **kwargs)
    return method(detector, *args, **kwargs)
