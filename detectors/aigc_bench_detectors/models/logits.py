"""The base class of detectors that output a logit."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from aigc_bench import Assessment, Batch, Described, Detector
from aigc_bench.sdk import Scores


class LogitDetector(Detector, Described):
    """The score is the logit, which keeps its order where the probability saturates."""

    reads_images: ClassVar[bool] = False
    never_paths: ClassVar[tuple[str, ...]] = ("trained_on", "generated")

    trained_on: list[str] = []
    """Lineages or generators that the weights were trained on."""

    @abstractmethod
    def score(self, batch: Batch) -> Scores:
        """The log odds that each image is generated."""

    def assess_scores(self, scores: Scores) -> list[Assessment]:
        from scipy.special import expit

        return [Assessment(x, float(expit(x))) for x, *_ in super().assess_scores(scores)]

    def seen_lineages(self) -> Sequence[str]:
        return self.trained_on
