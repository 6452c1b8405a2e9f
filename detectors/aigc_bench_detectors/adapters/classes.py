"""Converts a classifier's per-class outputs to the log odds of its generated classes."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from aigc_bench import CannotContinue
from aigc_bench.sdk import logger, parse_label
from aigc_bench_detectors.models.logits import LogitDetector

Classes = list[str | int] | str | int | None
OutputKind = Literal["logits", "probabilities"]
MIN_PROBABILITY, MAX_PROBABILITY = 1e-45, 1.001
"""The smallest float32, which keeps the log of an exact 0 finite; and 1 plus rounding error."""
PROBE_SCALES = (1, -1, 10, -10, 255, -255)


def select_generated_classes(names: Sequence[str], generated: Classes) -> list[bool]:
    listing = ", ".join(f"{index} ({name})" for index, name in enumerate(names[:10]))
    if generated is None:
        labels = ["real" if name.lower() == "human" else parse_label(name) for name in names]
        if set(labels) != ({"real", "fake"} if len(names) > 1 else {"fake"}):
            raise CannotContinue(f"set `generated` to the generated class, from: {listing}.")
        return [label == "fake" for label in labels]
    keys = {str(key).lower() for key in (generated if isinstance(generated, list) else [generated])}
    mask = [bool({str(index), name.lower()} & keys) for index, name in enumerate(names)]
    if sum(mask) != len(keys) or not keys or (all(mask) and len(names) > 1):
        raise CannotContinue(f"`generated` must name some, not all, of {listing}; got {generated}.")
    return mask


def compute_log_odds(logits: NDArray[Any], is_generated: Sequence[bool]) -> NDArray[np.float64]:
    """`logits` has the shape (images, classes)."""
    mask = np.array(is_generated)
    real = np.logaddexp.reduce(logits[:, ~mask], axis=1) if len(mask) > 1 else 0
    return np.asarray(np.logaddexp.reduce(logits[:, mask], axis=1) - real)


class NumberedClasses(LogitDetector):
    """A network whose classes have no names. A single output is that of class 1."""

    generated: list[int] | int | None = None
    """The generated class or classes, counted from 0. With one or two outputs, the default is 1."""
    output_is: OutputKind | None = None
    """Required unless the network's outputs can leave [0, 1], which shows them to be logits."""

    def compute_scores(
        self, run_network: Callable[[NDArray[Any]], NDArray[Any]], inputs: NDArray[Any]
    ) -> NDArray[np.float64]:
        outputs = run_network(inputs)
        values = outputs.astype(np.float64).reshape(len(inputs), -1)
        if not hasattr(self, "_is_generated"):
            is_generated = self._select_classes(values.shape[1])
            if self.output_is is None:
                _require_logits(run_network, inputs[:1])
            self._is_generated = is_generated
        if self.output_is == "probabilities":
            if values.min() < 0 or values.max() > MAX_PROBABILITY:
                raise CannotContinue(
                    f"`output_is` is probabilities, but the outputs range from {values.min():.3g} "
                    f"to {values.max():.3g}. Set it to logits."
                )
            values = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
            values = np.log(np.maximum(values, MIN_PROBABILITY))
        elif values.shape[1] == 1:
            values = np.hstack([np.zeros_like(values), values])
        return compute_log_odds(values, self._is_generated)

    def _select_classes(self, output_count: int) -> list[bool]:
        if self.generated is None and output_count > 2:
            raise CannotContinue(
                f"the network has {output_count} outputs per image. If they are classes, set "
                "`generated` to the generated ones, counted from 0."
            )
        if self.generated is None and output_count == 2:
            logger.info("Class 1 of 2 is read as generated. If it is class 0, set `generated: 0`.")
        generated: Any = 1 if self.generated is None else self.generated
        return select_generated_classes(list(map(str, range(max(output_count, 2)))), generated)


def require_row_per_image(shape: tuple[int, ...], image_count: int) -> None:
    # A model that ends in `squeeze()` drops the batch axis of a single image.
    if image_count > 1 and shape[:1] != (image_count,):
        raise CannotContinue(
            f"the network's output has shape {tuple(shape)} for {image_count} images. It must have "
            "one row of logits for each image."
        )


def _require_logits(run_network: Callable[..., NDArray[Any]], template: NDArray[Any]) -> None:
    """Probes with fixed synthetic inputs, so that the decision never depends on the images."""
    noise = np.random.default_rng(0).random(template.shape)
    for scale in PROBE_SCALES:
        for probe in (scale * noise, np.full_like(noise, scale)):
            values = probe.clip(0) if template.dtype.kind == "u" else probe
            outputs = run_network(values.astype(template.dtype))
            if (np.isfinite(outputs) & ((outputs < 0) | (outputs > MAX_PROBABILITY))).any():
                return
    raise CannotContinue(
        "the network's outputs stay within [0, 1], so they could be logits or probabilities. Set "
        "`output_is` to probabilities if it ends in a sigmoid or softmax, and otherwise to logits."
    )
