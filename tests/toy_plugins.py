"""Detectors and degradations that need no weights."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch

from aigc_bench import Assessment, Degradation, Detector, hookimpl
from aigc_bench.sdk import with_declared_inputs


class Smooth(Detector):
    digits: int = 6

    def score(self, batch):
        return [
            round(-image.float().diff().abs().mean().item(), self.digits) for image in batch.images
        ]


class Checksum(Detector):
    """Changes with any pixel, seed or draw."""

    def score(self, batch):
        draws = batch.draws("toy", lambda seed: torch.tensor(np.random.default_rng(seed).random()))
        return [
            zlib.crc32(image.numpy().tobytes()) + draw.item()
            for image, draw in zip(batch.images, draws, strict=True)
        ]


class Offset(Smooth):
    file: Path

    def setup(self, runtime):
        self.offset = float(self.file.read_text())

    def score(self, batch):
        return [score + self.offset for score in super().score(batch)]


class Broken(Detector):
    how: str

    def score(self, batch):
        if self.how == "vandal":
            return [image.zero_().sum().item() for image in batch.images]
        if self.how == "wide":
            return [1 / (image.shape[2] <= 40) for image in batch.images]
        if self.how == "raise":
            raise RuntimeError("out of luck")
        return [float("nan")] * len(batch) if self.how == "nan" else [0.0] * (len(batch) + 1)


class Learner(Smooth):
    """Subtracts the mean brightness of what it was shown."""

    def fit(self, data):
        self.level = np.mean([np.mean(example.image()) for example in [*data.train, *data.val]])

    def save(self, directory):
        (directory / "level.json").write_text(json.dumps(self.level))

    def load(self, directory):
        self.level = json.loads((directory / "level.json").read_text())

    def score(self, batch):
        return [score - self.level for score in super().score(batch)]


class Wary(Smooth):
    """Gives probabilities and verdicts, and can be made worse."""

    error: float = 0

    def assess(self, batch):
        noise = [np.random.default_rng(seed).normal(0, self.error) for seed in batch.seeds]
        logits = (np.array(self.score(batch)) + noise + 27) / 4
        verdicts = np.select([logits > 1, logits < -1], ["flag", "clear"], "review")
        return [
            Assessment(x, 1 / (1 + np.exp(-x)), 0.5, str(v))
            for x, v in zip(logits, verdicts, strict=True)
        ]


class Scribble(Degradation):
    fail: bool = False

    def apply(self, image, rng):
        if self.fail:
            raise ValueError("no ink")
        image.paste("red", (0, 0, 9, 9))
        return image


@hookimpl
def aigc_bench_detectors():
    classes = {cls.__name__.lower(): cls for cls in (Smooth, Checksum, Offset, Learner, Wary)}
    return with_declared_inputs(classes) | {"broken": Broken}


@hookimpl
def aigc_bench_degradations():
    return with_declared_inputs({"scribble": Scribble})
