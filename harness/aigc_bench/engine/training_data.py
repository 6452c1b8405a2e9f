"""Builds the labelled examples that a plugin sees. They are decoded on demand."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
from PIL import Image

from aigc_bench.data.columns import is_equal
from aigc_bench.data.groups import get_group_anchors, get_source_photos
from aigc_bench.data.image_ref import ImageRef, RowGroupCopies
from aigc_bench.data.names import FAKE
from aigc_bench.engine.results import ResolvedDetector
from aigc_bench.engine.samples import apply_steps
from aigc_bench.engine.windows import list_window_pipelines
from aigc_bench.io.cache_directory import mark_used
from aigc_bench.plugins.capabilities import Example, TrainingData
from aigc_bench.suite.model import Step, Steps, Suite


def build_training_data(
    resolved: ResolvedDetector,
    suite: Suite,
    images: pa.Table,
    copies: RowGroupCopies,
    workers: int,
    checkpoint_directory: Path,
    feature_directory: Path,
) -> TrainingData:
    config, seed = resolved.config, suite.options.seed
    splits = (images.filter(is_equal(images, "split", split)) for split in ("train", "val"))
    steps = config.prepare + config.finish
    window_steps = [prepare + finish for prepare, finish in list_window_pipelines(config, seed)]
    train, val = (build_examples(split, steps, seed, copies, window_steps) for split in splits)
    for directory in (checkpoint_directory, feature_directory):
        directory.mkdir(parents=True, exist_ok=True)
        mark_used(directory)
    return TrainingData(
        train=train,
        val=val,
        seed=seed,
        target_fpr=suite.options.target_fpr,
        degradations={n: suite.registry.degradations[n] for n in config.training_degradations},
        weights=resolved.weights,
        workers=workers,
        checkpoints=checkpoint_directory,
        cache=feature_directory,
        window_count=config.windows,
    )


def build_examples(
    images: pa.Table,
    prepare: Steps,
    seed: int,
    copies: RowGroupCopies | None = None,
    window_steps: Sequence[Steps] = (),
) -> list[Example]:
    randomized = tuple(Step(step.use, step.degradation.get_training_variant()) for step in prepare)
    return [
        Example(
            sha256=ref.sha256,
            is_fake=label == FAKE,
            lineage=lineage,
            image=partial(_load_image, ref, prepare, seed),
            variants=partial(_load_variants, ref, photo, randomized, seed),
            photo=photo,
            group=group,
            windows=partial(_load_windows, ref, window_steps or [prepare], seed),
        )
        for ref, label, lineage, photo, group in zip(
            (copies or RowGroupCopies()).build_refs(images),
            images["label"].to_pylist(),
            images["lineage"].to_pylist(),
            get_source_photos(images),
            images["sha256"].take(get_group_anchors(images)).to_pylist(),
            strict=True,
        )
    ]


def _load_image(ref: ImageRef, steps: Steps, seed: int) -> Image.Image:
    return apply_steps(ref.decode(), steps, seed, ref.sha256, "prepare")


def _load_windows(ref: ImageRef, window_steps: Sequence[Steps], seed: int) -> list[Image.Image]:
    image = ref.decode()
    return [apply_steps(image, steps, seed, ref.sha256, "prepare") for steps in window_steps]


def _load_variants(
    ref: ImageRef, photo: str, steps: Steps, seed: int, indices: Sequence[int]
) -> list[Image.Image]:
    image = ref.decode()
    return [apply_steps(image, steps, seed, photo, f"variant {index}") for index in indices]
