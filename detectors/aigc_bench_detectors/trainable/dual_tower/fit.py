"""Fits the dual tower: builds the network, trains it and calibrates it."""

import atexit
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray

from aigc_bench import TrainingData
from aigc_bench.sdk import Example, Runtime, logger
from aigc_bench_detectors.trainable.dual_tower import linear_heads
from aigc_bench_detectors.trainable.dual_tower.calibration import Calibration, calibrate
from aigc_bench_detectors.trainable.dual_tower.feature_bank import build_feature_bank
from aigc_bench_detectors.trainable.dual_tower.network import Heads, Network
from aigc_bench_detectors.trainable.dual_tower.released import ReleasedCheckpoint
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.towers import load_trainable_towers
from aigc_bench_detectors.trainable.dual_tower.trainer import DualTowerTask
from aigc_bench_detectors.trainable.dual_tower.views import (
    PixelQuality,
    make_calibration_views,
    make_views,
)
from aigc_bench_detectors.trainable.training_inputs import map_in_workers
from aigc_bench_detectors.trainable.training_loop import TrainingResult, run_training

MAX_IMAGES_TO_STANDARDIZE_TUNED = 32
MAX_THRESHOLD_GROUPS = 1000
MIN_GROUPS_TO_CROSS_VALIDATE = 10


def fit_dual_tower(
    settings: Settings, data: TrainingData, runtime: Runtime
) -> tuple[TrainingResult, Calibration, int] | None:
    """Also returns the number of groups behind the flag threshold; None in other processes."""
    accelerator = runtime.shared("accelerator", lambda: _create_accelerator(runtime))
    if settings.frozen:
        data = _limit_images(data, settings.most_images) if settings.taps == "every" else data
        extra_indices = _select_threshold_images(data)
        result = _fit_frozen(settings, data, extra_indices, runtime, accelerator)
    else:
        extra_indices, result = [], _fit_tuned(settings, data, runtime, accelerator)
    accelerator.free_memory()
    if result is None:
        return None

    def measure_quality(example: Example) -> NDArray[np.float64]:
        return make_calibration_views(
            data, example, range(settings.views), PixelQuality(settings.window)
        )

    examples = _list_calibration_examples(data, extra_indices)
    quality = np.stack(list(map_in_workers(measure_quality, examples, data.workers)))
    logits, degradation = (output.cpu().double().numpy() for output in result.validation_outputs)
    shape = len(examples), settings.views, data.window_count
    logits = logits.reshape(shape).mean(axis=2)
    evidence = np.concatenate([degradation, quality], axis=-1).reshape(*shape, -1).mean(axis=2)
    calibration = calibrate(logits, evidence, examples, len(data.val), settings, data.target_fpr)
    return result, calibration, len(_list_groups(examples, is_fake=False))


def _list_calibration_examples(data: TrainingData, extra_indices: list[int]) -> list[Example]:
    return [*data.val, *(data.train[index] for index in extra_indices)]


def _list_groups(examples: Sequence[Example], *, is_fake: bool) -> list[str]:
    return list(dict.fromkeys(example.group for example in examples if example.is_fake == is_fake))


def _select_threshold_images(data: TrainingData) -> list[int]:
    """Indices of the real train images that join a small validation set to set the threshold."""
    missing_count = max(0, MAX_THRESHOLD_GROUPS - len(_list_groups(data.val, is_fake=False)))
    groups = set(_list_groups(data.train, is_fake=False)[:missing_count])
    fake_group_count = len(_list_groups(data.train, is_fake=True))
    if min(len(groups), fake_group_count) < MIN_GROUPS_TO_CROSS_VALIDATE:
        return []
    return [index for index, e in enumerate(data.train) if e.group in groups and not e.is_fake]


def _create_accelerator(runtime: Runtime) -> Accelerator:
    # `runtime.autocast` sets the precision, whatever the launcher's configuration says.
    accelerator = Accelerator(cpu=runtime.device == "cpu", mixed_precision="no")
    if accelerator.num_processes > 1:
        atexit.register(accelerator.end_training)
    return accelerator


def _fit_frozen(
    settings: Settings,
    data: TrainingData,
    extra_indices: list[int],
    runtime: Runtime,
    accelerator: Accelerator,
) -> TrainingResult | None:
    """Outputs cover the validation images, then the train images at `extra_indices`."""
    bank, train_count = build_feature_bank(settings, data, runtime, accelerator), len(data.train)
    calibration_bank, indices = bank, [*range(train_count, len(bank)), *extra_indices]
    if data.window_count > 1:
        subset = replace(data, train=[], val=_list_calibration_examples(data, extra_indices))
        calibration_bank = build_feature_bank(
            settings, subset, runtime, accelerator, for_calibration=True
        )
        indices = list(range(len(calibration_bank)))
    if not accelerator.is_main_process:
        return None
    heads, l2_penalty = linear_heads.fit_linear_heads(bank, data, settings.penalty)

    def get_features(rows: Sequence[int]) -> torch.Tensor:
        """The two banks may be on different devices, and only `bank` is standardised."""
        features = calibration_bank[list(rows)].to(bank.device)
        return features if calibration_bank is bank else heads.standardize(features)

    with torch.no_grad():
        outputs = [heads.forward_standardized(get_features(rows)) for rows in batched(indices, 64)]
    logits = torch.cat([output.logit for output in outputs])
    if extra_indices:
        classifiers = linear_heads.fit_out_of_fold(bank[:train_count], data.train, l2_penalty)
        for row, train_index in enumerate(extra_indices, start=len(data.val)):
            classifier = classifiers[train_index]
            logits[row] = get_features([indices[row]])[0] @ classifier[:-1] + classifier[-1]
    degradation = torch.cat([output.degradation for output in outputs])
    weights = Network([], heads.cpu(), runtime).get_trained_weights()
    return TrainingResult(weights, (logits, degradation), {})


def _fit_tuned(
    settings: Settings, data: TrainingData, runtime: Runtime, accelerator: Accelerator
) -> TrainingResult | None:
    towers = load_trainable_towers(settings)
    for tower in towers if settings.checkpointing else ():
        tower.encoder.network.set_grad_checkpointing(True)
    network = Network(towers, Heads(1, is_linear=True), runtime).to(runtime.device)
    if has_linear_head := settings.taps == "every":
        subset = _limit_images(data, settings.most_images)
        # A separate runtime, so that the frozen copies of the towers are freed afterwards.
        frozen_runtime = Runtime(runtime.device, runtime.precision)
        bank = build_feature_bank(settings, subset, frozen_runtime, accelerator)
        network.heads, _ = linear_heads.fit_linear_heads(bank, subset, settings.penalty)
        del bank
    elif settings.start_from:
        network.heads = Heads(sum(t.encoder.network.num_features for t in towers), is_linear=False)
        ReleasedCheckpoint(*settings.fetch_start_weights().values()).load_heads(network.heads)
    else:
        examples = data.train[:MAX_IMAGES_TO_STANDARDIZE_TUNED]
        pixels = [make_views(data, example, (0, 1), settings.tower_input) for example in examples]
        with torch.no_grad():
            features = network.extract_features(torch.from_numpy(np.stack(pixels)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(data.seed % 2**63)
            network.heads = Heads(features.shape[-1], is_linear=False)
        network.heads.fit_standardization(features)
    task = DualTowerTask(settings, data, network.to(runtime.device), accelerator)
    return run_training(
        task,
        data,
        task.schedule.steps_per_epoch,
        task.schedule.step_count,
        tie_breaker=lambda epoch: -epoch["val_bce"],
        validate_first=has_linear_head or bool(settings.start_from),
    )


def _limit_images(data: TrainingData, max_images: int) -> TrainingData:
    """Samples each split in hash order, which keeps matched pairs together and both classes."""

    def sample(examples: Sequence[Example]) -> Sequence[Example]:
        if len(examples) <= max_images:
            return examples
        ordered = sorted(examples, key=lambda example: example.photo)
        classes = ([e for e in ordered if e.is_fake == is_fake] for is_fake in (False, True))
        return [example for members in classes for example in members[: max_images // 2]]

    subset = replace(data, train=sample(data.train), val=sample(data.val))
    if max(len(data.train), len(data.val)) > max_images:
        logger.info(
            f"The head is fitted on a sample of {len(subset.train):,} train and "
            f"{len(subset.val):,} validation images (most_images={max_images})."
        )
    return subset
