"""The contract of a detector: images in, scores out."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from aigc_bench.io.errors import PluginError
from aigc_bench.plugins.batch import Batch, Preprocessor, RandomDraw
from aigc_bench.plugins.settings import Plugin
from aigc_bench.runtime.context import Runtime

if TYPE_CHECKING:
    import torch

type Scores = Sequence[float] | torch.Tensor
VERDICTS = ("clear", "flag", "review")


class Assessment(NamedTuple):
    """A detector's prediction for one image."""

    score: float
    probability: float | None = None
    """The probability that the image is generated."""
    eqi: float | None = None
    """The Evidence Quality Index: how likely the detector is to be correct on such an image."""
    verdict: str | None = None
    """One of `VERDICTS`."""


class Detector(Plugin):
    """Scores images. Only `score` is required."""

    reads_images: ClassVar[bool] = True
    """False if `preprocessors()` gives all the input, so workers need not send whole images."""
    skips_suite_window: ClassVar[bool] = False
    """True if it has its own published crop, so the suite's `window` step must not apply."""

    runs_elsewhere: ClassVar[bool] = False
    """True if another program scores each image on its own, such as a service.

    The local torch version, device and precision then stay out of its cache key, and a first run
    requests each sample once.
    """

    @abstractmethod
    def score(self, batch: Batch) -> Scores:
        """Returns one finite score per image. Higher means more likely generated.

        A tensor left on a CUDA device is read one batch late, which keeps the device busy.
        """

    def assess(self, batch: Batch) -> Sequence[Assessment | Exception]:
        """Override this to add probabilities or verdicts. An exception marks one failed image."""
        return self.assess_scores(self.score(batch))

    def assess_scores(self, scores: Any) -> list[Assessment]:
        """Override this instead of `assess` if a probability follows from the score alone."""
        return [Assessment(x) for x in (scores.tolist() if hasattr(scores, "tolist") else scores)]

    def weights(self) -> Mapping[str, Path]:
        """Names the files that the scores depend on, downloading them if necessary."""
        return {}

    def setup(self, runtime: Runtime) -> None:
        """Loads models, on a copy of the detector. It is not called if no work is left."""

    def preprocessors(self) -> Sequence[Preprocessor]:
        """Per-image work for the loader's workers, read back with `batch.prepared`.

        It is called after `setup`, so a preprocessor may come from the loaded model.
        """
        return ()

    def list_random_draws(self) -> Sequence[RandomDraw]:
        """Work for the loader's workers, read back on the device with `batch.draws(draw, ...)`."""
        return ()

    def can_be_forked(self) -> bool:
        """Whether each CPU core may score with a fork of the loaded detector, which is faster.

        That suits plain torch code that needs under 1 GB for a batch, and keeps no other state.
        """
        return False

    def close(self) -> None:
        """Releases what `setup` acquired, such as a process or a connection."""


class Unavailable(Detector):
    """A placeholder for a detector that cannot be built, so that the others still run."""

    reason: str
    never_paths: ClassVar[tuple[str, ...]] = ("reason",)

    def weights(self) -> Mapping[str, Path]:
        raise PluginError(self.reason)

    def score(self, batch: Batch) -> Sequence[float]:
        raise PluginError(self.reason)
