"""Computes the steps that run a network or attack a detector, before any scoring.

Their 8-bit outputs are cached, so all detectors share them and an interrupted run resumes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from aigc_bench.cache.keys import find_undeclared_plugins, find_undeclared_steps
from aigc_bench.cache.sample_store import StoredSteps, get_sample_path, read_sample, write_sample
from aigc_bench.cache.source_digest import get_library_version, hash_harness_source
from aigc_bench.data.decode import UnreadableImageError, override_pillow_limits
from aigc_bench.data.image_ref import ImageRef, open_row_group_copies
from aigc_bench.engine.attack_objective import (
    AttackedDetector,
    DetectorObjective,
    get_attacked_steps,
)
from aigc_bench.engine.context import RunContext
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector, attribute_errors_to
from aigc_bench.engine.samples import PreparedImage, create_step_rng
from aigc_bench.engine.transfer import transfer_to_window
from aigc_bench.engine.windows import list_window_pipelines
from aigc_bench.io.cache_directory import mark_used
from aigc_bench.io.errors import PluginError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.progress import track_progress
from aigc_bench.plugins.attack import Attack
from aigc_bench.plugins.capabilities import call_optional
from aigc_bench.plugins.degradation import RunsOnDevice
from aigc_bench.plugins.settings import Plugin
from aigc_bench.runtime.context import Runtime
from aigc_bench.runtime.device import disable_tf32
from aigc_bench.runtime.memory import is_out_of_memory
from aigc_bench.runtime.supervisor import require_working_device
from aigc_bench.runtime.workers import map_unordered
from aigc_bench.suite.model import Condition, DetectorConfig, Step, Steps


class _Input(NamedTuple):
    sha256: str
    clean: Image.Image
    image: Image.Image
    """After the condition's earlier steps."""


_Compute = Callable[[Sequence[_Input]], Sequence[Image.Image]]


@dataclass(frozen=True)
class _Job:
    """One step's work on the images of one `prepare` pipeline."""

    title: str
    output: StoredSteps
    prepare: Steps
    is_fresh: bool
    read_input: Callable[[ImageRef], _Input]
    load: Callable[[], _Compute]
    """Called only if some image is missing."""


def list_prepare_steps(config: DetectorConfig, seed: int) -> list[Steps]:
    """Those of each window."""
    return [prepare for prepare, _ in list_window_pipelines(config, seed)]


@dataclass(frozen=True)
class DeviceSteps:
    context: RunContext
    _verified_files: set[Path] = field(default_factory=set)
    """Files with unkeyed inputs, or under `--fresh`, that this run has made or validated."""

    def compute(
        self,
        condition: Condition,
        pipelines: Sequence[Steps],
        images: pa.Table,
        target: ResolvedDetector | None = None,
    ) -> Condition:
        """Returns an equivalent condition that reads cached outputs, for these `prepare` steps.

        `target` is the detector that the condition's attack is optimised against.
        """
        subject = f"'{condition.name}'" + (f" against {target.name}" if target else "")
        try:
            # Under its own name, so that a crash of the process does not fail the detector.
            with attribute_errors_to(subject):
                for prepare in pipelines:
                    steps = self._compute_steps(condition, prepare, images, target)
        except DetectorFailedError as failure:
            raise PluginError(f"{subject} failed: {failure}") from failure
        return replace(condition, steps=steps)

    def _compute_steps(
        self,
        condition: Condition,
        prepare: Steps,
        images: pa.Table,
        target: ResolvedDetector | None,
    ) -> Steps:
        steps: Steps = ()
        for position, step in enumerate(condition.steps):
            if not step.runs_on_device:
                steps += (step,)
                continue
            output = self._build_output((*steps, step), position, None if position else target)
            job = _Job(
                condition.name,
                output,
                prepare,
                self.context.score_cache.is_fresh(target.name if target else "all"),
                partial(self._read_input, prepare, steps),
                partial(self._load_network, step, position),
            )
            if target and not position:
                self._run_attack(job, step, target, images)
            else:
                self._run_job(job, images)
            steps = (Step(step.use, output),)
        return steps

    def _build_output(
        self, steps: Steps, position: int, target: ResolvedDetector | None
    ) -> StoredSteps:
        keys = self.context.keys
        parts: list[Plugin] = [step.degradation for step in steps]
        if target:
            config = target.config
            parts += [config.detector, *(s.degradation for s in config.prepare + config.finish)]
        weights = keys.hash_files(call_optional(steps[-1].degradation, RunsOnDevice.weights))
        key = compute_digest(
            keys.hash_steps(steps),
            list(weights.values()),
            target and target.key,
            find_undeclared_plugins(*parts) and self.context.job_key,
            keys.seed,
            self.context.local_executor.hardware.precision,
            hash_harness_source(),
            [get_library_version(name) for name in ("numpy", "pillow", "torch")],
        )
        output = StoredSteps(key=key, step_count=position + 1)
        output.attach(keys, parts)
        return output

    def _run_attack(
        self, job: _Job, step: Step, target: ResolvedDetector, images: pa.Table
    ) -> None:
        """Attacks the image that `target` sees. Another pipeline gets its own window of that."""
        prepare, seed = get_attacked_steps(target.config), self.context.keys.seed
        attack_job = replace(
            job,
            title=f"{job.title} against {target.name}",
            prepare=prepare,
            read_input=partial(self._read_input, prepare, ()),
            load=partial(self._load_attack, step, target),
        )
        self._run_job(attack_job, images)
        if job.prepare == prepare:
            return
        directory = job.output.get_directory(prepare)

        def read_input(ref: ImageRef) -> _Input:
            original, attacked = ref.decode(), read_sample(get_sample_path(directory, ref.sha256))
            clean = PreparedImage.prepare(original, job.prepare, (), seed, ref.sha256)
            return _Input(
                ref.sha256, clean.image, transfer_to_window(original, attacked, prepare, clean)
            )

        def get_images(inputs: Sequence[_Input]) -> list[Image.Image]:
            return [entry.image for entry in inputs]

        self._run_job(replace(job, read_input=read_input, load=lambda: get_images), images)

    def _read_input(self, prepare: Steps, steps: Steps, ref: ImageRef) -> _Input:
        seed = self.context.keys.seed
        clean = PreparedImage.prepare(ref.decode(), prepare, (), seed, ref.sha256)
        return _Input(ref.sha256, clean.image, clean.apply_condition(steps))

    def _load_network(self, step: Step, position: int) -> _Compute:
        local, degradation = self.context.local_executor, step.degradation.model_copy()
        local.release()
        local.hardware.set_thread_count()
        runtime = Runtime(local.hardware.device, local.hardware.precision)
        call_optional(degradation, RunsOnDevice.setup, runtime)

        def compute(inputs: Sequence[_Input]) -> list[Image.Image]:
            rngs = self._create_rngs(inputs, position, step)
            images = [entry.image.copy() for entry in inputs]
            outputs = call_optional(degradation, RunsOnDevice.apply_batch, images, rngs)
            if len(outputs) != len(images) or not all(isinstance(x, Image.Image) for x in outputs):
                raise PluginError("it must return one PIL image for each input.")
            return [image.convert("RGB") for image in outputs]

        return compute

    def _load_attack(self, step: Step, target: ResolvedDetector) -> _Compute:
        local, attack = self.context.local_executor, step.degradation
        assert isinstance(attack, Attack)
        local.release([target])
        detector, sign = local.load(target).detector, 1 if attack.goal == "evade" else -1
        seed, precision = self.context.keys.seed, local.hardware.precision
        attacked = AttackedDetector(detector, target.config, seed, precision)

        def compute(inputs: Sequence[_Input]) -> list[Image.Image]:
            images = [np.asarray(entry.image) for entry in inputs]
            objective = DetectorObjective(attacked, sign, [entry.sha256 for entry in inputs])
            outputs = attack.perturb(images, objective, self._create_rngs(inputs, 0, step))
            for output, image in zip(outputs, images, strict=True):
                is_valid = output.dtype == np.uint8 and output.shape == image.shape
                if not is_valid or np.abs(output.astype(np.int16) - image).max() > attack.epsilon:
                    raise PluginError(f"it must return uint8 pixels within {attack.epsilon=}.")
            return list(map(Image.fromarray, outputs))

        return compute

    def _create_rngs(
        self, inputs: Sequence[_Input], position: int, step: Step
    ) -> list[np.random.Generator]:
        seed = self.context.keys.seed
        return [create_step_rng(seed, x.sha256, "condition", position, step) for x in inputs]

    def _run_job(self, job: _Job, images: pa.Table) -> None:
        directory, load = job.output.get_directory(job.prepare), cache(job.load)
        paths = [get_sample_path(directory, sha256) for sha256 in images["sha256"].to_pylist()]
        mark_used(directory)
        is_declared = not find_undeclared_plugins(job.output) + find_undeclared_steps(job.prepare)
        if not is_declared and not self.context.score_cache.is_shard:
            # Only a run that resumes this one may find these files.
            self.context.gathered_fits.append(directory)
        if job.is_fresh or not is_declared:
            old = [i for i, p in enumerate(paths) if p not in self._verified_files and p.exists()]
            if old and (
                job.is_fresh
                or not self._is_reproduced(job, load, images.take(old[:1]), paths[old[0]])
            ):
                for index in old:
                    paths[index].unlink(missing_ok=True)
            self._verified_files.update(paths)
        missing = images.filter(pa.array([not path.exists() for path in paths], pa.bool_()))
        with track_progress(job.title, len(missing), "images") as advance:
            for entry, image in self._iter_outputs(job, load, missing):
                write_sample(get_sample_path(directory, entry.sha256), image, entry.clean)
                advance(1)

    def _is_reproduced(
        self, job: _Job, load: Callable[[], _Compute], image: pa.Table, path: Path
    ) -> bool:
        outputs = [output for _, output in self._iter_outputs(job, load, image)]
        return bool(outputs) and outputs[0].tobytes() == read_sample(path).tobytes()

    def _iter_outputs(
        self, job: _Job, load: Callable[[], _Compute], images: pa.Table
    ) -> Iterator[tuple[_Input, Image.Image]]:
        """Halves the batch size whenever the device runs out of memory."""
        size = self.context.local_executor.hardware.batch_size
        for inputs in self._iter_batches(job, images) if len(images) else ():
            while inputs:
                batch = inputs[:size]
                try:
                    outputs = _compute_batch(load(), batch)
                except Exception as error:
                    require_working_device(error)
                    if len(batch) == 1 or not is_out_of_memory(error):
                        raise
                    size = len(batch) // 2
                    continue
                yield from zip(batch, outputs, strict=True)
                del inputs[: len(batch)]

    def _iter_batches(self, job: _Job, images: pa.Table) -> Iterator[list[_Input]]:
        hardware = self.context.local_executor.hardware
        # A CPU gains little from batches, and one image at a time is exactly reproducible.
        size, workers = (
            (1, 0) if hardware.kind == "cpu" else (hardware.batch_size, hardware.workers)
        )

        def read_batch(refs: Sequence[ImageRef]) -> Iterator[list[_Input]]:
            inputs = []
            for ref in refs:
                # Scoring reports an unreadable image.
                with suppress(UnreadableImageError):
                    inputs.append(job.read_input(ref))
            if inputs:
                yield inputs

        with open_row_group_copies(images, self.context.keys.cache) as copies:
            refs = copies.build_refs(images, read_once=True)
            yield from map_unordered(read_batch, list(batched(refs, size)), workers)


@override_pillow_limits()
def _compute_batch(compute: _Compute, inputs: Sequence[_Input]) -> Sequence[Image.Image]:
    import torch

    with disable_tf32(), torch.no_grad():
        return compute(inputs)
