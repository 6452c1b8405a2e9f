"""The contract of an attack: a bounded perturbation that is optimised against a detector."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from aigc_bench.io.errors import PluginError
from aigc_bench.plugins.degradation import Degradation, Goal

Pixels = NDArray[np.uint8]
"""Of shape (H, W, 3)."""


class Objective(Protocol):
    """What an attack minimises: the detector's score to evade, and its negative to accuse.

    Each call takes one candidate for every image of the batch, and one seed each for the
    detector's own randomness. The attacker does not know the seeds of the final scores.
    """

    def compute_losses(self, images: Sequence[Pixels], seeds: Sequence[int]) -> NDArray[np.float64]:
        """Returns one loss per image."""

    def compute_gradients(
        self, images: Sequence[Pixels], seeds: Sequence[int]
    ) -> tuple[NDArray[np.float64], list[NDArray[np.float32]]]:
        """Returns the losses, and their gradients in the shapes of the images."""


class Attack(Degradation):
    """Perturbs the images of one class. The harness rejects a change of more than `epsilon`."""

    needs_gradients: ClassVar[bool] = False
    """True if `perturb` calls `compute_gradients`."""
    never_paths: ClassVar[tuple[str, ...]] = ("source",)
    # The cache key has the attacked detector's own key instead.
    never_change_scores: ClassVar[tuple[str, ...]] = ("source",)

    epsilon: int = Field(ge=0, le=255)
    """The largest change of any pixel value, in levels of 255."""
    goal: Goal = "evade"
    """`evade` attacks the generated images, and `accuse` the real ones."""
    source: str | None = None
    """The detector to attack, whose images all detectors score. Unset, each is attacked itself."""

    @abstractmethod
    def perturb(
        self, images: Sequence[Pixels], objective: Objective, rngs: Sequence[np.random.Generator]
    ) -> list[Pixels]:
        """Returns the attacked images. Each one's randomness must come from its own generator."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        raise PluginError("an attack needs a detector, so it works only as a suite's condition.")
