"""The base class of detectors that run in another process or behind an API."""

import io
from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import Assessment, Batch, Described, Detector
from aigc_bench.sdk import Preprocessor


def encode_png(image: Image.Image) -> NDArray[np.uint8]:
    """Encodes losslessly and without metadata, which could leak the label."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "PNG", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)


class ExternalDetector(Detector, Described):
    """Sends each sample as a PNG file, which the loader's workers encode."""

    runs_elsewhere: ClassVar[bool] = True
    reads_images: ClassVar[bool] = False
    never_paths: ClassVar[tuple[str, ...]] = ("trained_on",)
    never_change_scores: ClassVar[tuple[str, ...]] = ("trained_on",)

    trained_on: list[str] = []
    """Lineages or generators that the detector was trained on."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """An author's `never_change_scores` adds to the inherited ones."""
        super().__pydantic_init_subclass__(**options)
        inherited = (vars(base).get("never_change_scores", ()) for base in cls.__mro__)
        cls.never_change_scores = tuple(dict.fromkeys(chain.from_iterable(inherited)))

    @abstractmethod
    def assess(self, batch: Batch) -> Sequence[Assessment | Exception]: ...

    def score(self, batch: Batch) -> list[float]:
        scores = []
        for prediction in self.assess(batch):
            if isinstance(prediction, Exception):
                raise prediction
            scores.append(prediction.score)
        return scores

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [encode_png]

    def seen_lineages(self) -> Sequence[str]:
        return self.trained_on
