"""The contract of a detector that needs no pixels."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, final

import numpy as np
from numpy.typing import NDArray

from aigc_bench.io.errors import PluginError
from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.detector import Detector

Facts = Mapping[str, NDArray[Any]]
"""Per sample: its file's `width`, `height`, `bytes`, `format`, `jpeg_quality` (0 if not JPEG),
`has_exif` and `has_colour_profile`, its exported name `view`, and `score:NAME` for each member."""
LearnsFrom = Literal["folds", "val", "val reals", "nothing"]


class FactDetector(Detector):
    """Scores samples from file metadata and from other detectors' scores."""

    @abstractmethod
    def predict(self, known: Facts, is_fake: NDArray[np.bool_], asked: Facts) -> Sequence[float]:
        """Fits on the samples in `known`, and returns a score or NaN for each one in `asked`."""

    def learns_from(self) -> LearnsFrom:
        """With `folds` it is cross-validated on test, and so is an unranked control."""
        return "folds"

    def members(self) -> Sequence[str]:
        """The detectors whose scores it reads. They must precede it in the suite."""
        return ()

    @final
    def score(self, batch: Batch) -> Sequence[float]:
        raise PluginError("this detector scores file metadata, not pixels.")
