"""Prepares training inputs: the augmentation of Wang et al. (2020), in worker processes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps

from aigc_bench import TrainingData
from aigc_bench.sdk import Runtime, stream_from_workers

DEGRADATIONS = ("blur", "jpeg")


def blur_and_compress(
    image: Image.Image, data: TrainingData, rng: np.random.Generator
) -> Image.Image:
    """Applies blur (sigma <= 3) and JPEG (quality >= 30), each with probability 0.5."""
    steps = {"blur": {"sigma": rng.uniform(0, 3)}, "jpeg": {"quality": int(rng.integers(30, 101))}}
    for use, settings in steps.items():
        if rng.random() < 0.5:
            image = data.degradations[use].model_validate(settings).apply(image, rng)
    return image


def crop_and_flip(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """Crops a random square of side <= `size`, and mirrors it with probability 0.5."""
    side = min(size, *image.size)
    left, top = (int(rng.integers(length - side + 1)) for length in image.size)
    image = image.crop((left, top, left + side, top + side))
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def map_in_workers[T, R](work: Callable[[T], R], items: Sequence[T], workers: int) -> Iterator[R]:
    """An order-preserving `map`: items are assigned to worker processes round-robin."""
    return stream_from_workers(
        lambda worker, count: map(work, items[worker::count]), min(workers, len(items))
    )


def map_through_network[T, R, S](
    load: Callable[[T], R],
    compute: Callable[[R], S],
    items: Sequence[T],
    runtime: Runtime,
    workers: int,
) -> Iterator[S]:
    """`compute(load(item))`. Workers load, and compute too if there is one for each CPU core."""
    import torch

    if runtime.device == "cpu" and torch.get_num_threads() <= workers:
        return map_in_workers(lambda item: compute(load(item)), items, workers)
    return map(compute, map_in_workers(load, items, workers))
