"""The pretrained towers' features of every training view, computed once and cached."""

import tempfile
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray

from aigc_bench import TrainingData
from aigc_bench.sdk import Example, Runtime, compute_digest, track_progress, write_file_atomically
from aigc_bench_detectors.backbones import backbone_files
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.towers import load_frozen_tower
from aigc_bench_detectors.trainable.dual_tower.views import make_calibration_views, make_views
from aigc_bench_detectors.trainable.logistic_regression import move_features
from aigc_bench_detectors.trainable.training_inputs import map_through_network

IMAGES_PER_FILE = 16
Chunk = Sequence[Example]


def build_feature_bank(
    settings: Settings,
    data: TrainingData,
    runtime: Runtime,
    accelerator: Accelerator,
    for_calibration: bool = False,
) -> torch.Tensor:
    """Shape (train then validation images, views, width). On the CPU it is memory-mapped.

    With `for_calibration`, the second axis has each view at each scoring window.
    """
    stack_views = make_calibration_views if for_calibration else make_views
    chunks = [*batched(data.train, IMAGES_PER_FILE), *batched(data.val, IMAGES_PER_FILE)]
    hashes = {name: [data.weights[key] for key in backbone_files(name)] for name in settings.towers}

    def get_path(name: str, chunk: Chunk) -> Path:
        options = settings.window, settings.resize, settings.taps, settings.views, for_calibration
        images = [(example.sha256, example.photo) for example in chunk]
        return data.cache / f"{compute_digest(hashes[name], options, images)}.npy"

    def find_missing_towers(chunk: Chunk) -> list[str]:
        return [name for name in hashes if not get_path(name, chunk).exists()]

    local_chunks = chunks[accelerator.process_index :: accelerator.num_processes]
    pending = list(filter(find_missing_towers, local_chunks))
    towers = {name: load_frozen_tower(name, settings, runtime) for name in hashes if pending}

    def load(index: int) -> tuple[int, NDArray[np.uint8]]:
        views, tower_input = range(settings.views), settings.tower_input
        pixels = [stack_views(data, example, views, tower_input) for example in pending[index]]
        return index, np.concatenate(pixels)

    def store(loaded: tuple[int, NDArray[np.uint8]]) -> int:
        chunk, pixels = pending[loaded[0]], loaded[1]
        for name in find_missing_towers(chunk):
            features = towers[name].compute_features(pixels).cpu().unflatten(0, (len(chunk), -1))
            with write_file_atomically(get_path(name, chunk)) as path, path.open("wb") as stream:
                np.save(stream, features.numpy())
        return len(pixels)

    view_count = sum(map(len, pending)) * settings.views
    view_count *= data.window_count if for_calibration else 1
    with track_progress("Tower features", view_count, "views") as advance:
        for count in map_through_network(load, store, range(len(pending)), runtime, data.workers):
            advance(count)
    accelerator.wait_for_everyone()

    with tempfile.TemporaryFile(dir=data.checkpoints) as file:
        for chunk in chunks:
            block = np.concatenate([np.load(get_path(name, chunk)) for name in settings.towers], -1)
            file.write(block.tobytes())
        file.flush()
        bank = np.memmap(file, np.float32, "r+").reshape(-1, *block.shape[1:])
    return move_features(bank, runtime.device)
