"""`wrap`: a torch module and its transform, as a detector."""

from __future__ import annotations

import copy
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import Batch, CannotContinue, InputError
from aigc_bench.sdk import PluginError, Preprocessor, Runtime, upload
from aigc_bench_detectors.adapters import classes
from aigc_bench_detectors.models.inputs import (
    SIZE,
    apply_grouped_by_shape,
    score_grouped_by_shape,
)

if TYPE_CHECKING:
    import torch

Transform = Callable[[Image.Image], Any]
CPU_PIXELS = 8 * SIZE**2


def wrap(
    model: torch.nn.Module,
    transform: Transform,
    *,
    generated: list[int] | int | None = None,
    output_is: classes.OutputKind | None = None,
    trained_on: Sequence[str] = (),
) -> Wrapped:
    """Returns a detector for `aigc_bench.run(suite, detectors={"mine": wrap(model, transform)})`.

    `transform` converts one RGB PIL image to the model's input. Each run scores a copy of the
    model's current state. `generated` is the generated class: by default 1, which is also that of
    a single logit. `output_is` is required if the outputs stay within [0, 1].
    """
    import torch

    if not isinstance(model, torch.nn.Module) or not callable(transform):
        raise InputError(
            "wrap(model, transform) takes a torch.nn.Module and a function of a PIL image, but got "
            f"a {type(model).__name__} and a {type(transform).__name__}."
        )
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        model = model.module
    # A transformers model may name its classes.
    labels = getattr(getattr(model, "config", None), "id2label", None) or {}
    if generated is None and len(labels) > 1:
        with suppress(CannotContinue):
            mask = classes.select_generated_classes([labels[key] for key in sorted(labels)], None)
            generated = np.flatnonzero(mask).tolist()
    generators = [trained_on] if isinstance(trained_on, str) else list(trained_on)
    wrapped = Wrapped(generated=generated, output_is=output_is, trained_on=generators)
    wrapped.set_model(model, transform)
    return wrapped


@dataclass(frozen=True, eq=False)
class Transformed:
    """Adapts any transform, even an unhashable one, to a preprocessor."""

    transform: Transform

    def __call__(self, image: Image.Image) -> NDArray[Any]:
        result = self.transform(image)
        if isinstance(result, Image.Image) or not hasattr(result, "shape"):
            raise PluginError(
                f"the transform returned a {type(result).__name__}, and must return one tensor. "
                "End it with ToTensor(), for example."
            )
        array = np.asarray(result)
        return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


class Wrapped(classes.NumberedClasses):
    """The caller's torch module. It can read any state, so it cannot declare all its inputs."""

    fingerprint: str = ""
    """A digest of the weights, the layers and the transform at the start of the run."""

    def set_model(self, model: torch.nn.Module, transform: Transform) -> None:
        self._original, self._input = model, Transformed(transform)

    def weights(self) -> Mapping[str, Path]:
        # Recomputed for each run, since the model may have been trained further after `wrap`.
        self.fingerprint = _compute_fingerprint(self._original, self._input.transform)
        return {}

    def setup(self, runtime: Runtime) -> None:
        from aigc_bench_detectors.models.inference import prepare_for_inference

        self._runtime, self._has_succeeded = runtime, False
        self._network = prepare_for_inference(self._copy_model(), runtime)

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [self._input]

    def score(self, batch: Batch) -> list[float]:
        return score_grouped_by_shape(
            lambda inputs: self.compute_scores(self._run_with_fallback, inputs.numpy()),
            batch.prepared(self._input),
        )

    def score_with_gradients(self, batch: Batch) -> torch.Tensor:
        import torch

        if not hasattr(self, "_is_generated"):
            with torch.no_grad():
                self.score(batch)
        outputs = compute_module_outputs(self._network, batch.prepared(self._input), self._runtime)
        if self.output_is == "probabilities":
            outputs = torch.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
            outputs = outputs.clamp(min=classes.MIN_PROBABILITY).log()
        elif outputs.shape[1] == 1:
            outputs = torch.hstack([torch.zeros_like(outputs), outputs])
        return compute_differentiable_log_odds(outputs, self._is_generated)

    def _run_with_fallback(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        import torch

        try:
            outputs = run_module(self._network, torch.from_numpy(inputs), self._runtime)
        except (RuntimeError, TypeError) as error:
            if self._has_succeeded or isinstance(error, torch.OutOfMemoryError):
                raise
            # `view` fails on channels_last tensors, and some layers fail on bf16 weights.
            unoptimized = self._copy_model()
            outputs = run_module(unoptimized, torch.from_numpy(inputs), self._runtime)
            self._network = unoptimized
        self._has_succeeded = True
        return outputs

    def _copy_model(self) -> torch.nn.Module:
        import torch

        # deepcopy rejects non-leaf tensors, such as a stored activation.
        detached = {
            id(value): value.detach().clone()
            for module in self._original.modules()
            for value in vars(module).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        return copy.deepcopy(self._original, detached).float().eval().to(self._runtime.device)


def run_module(network: torch.nn.Module, inputs: torch.Tensor, runtime: Runtime) -> NDArray[Any]:
    """Returns fp32 outputs of shape (images, classes)."""
    return _run_forward(network, inputs, runtime).detach().cpu().numpy()


def compute_module_outputs(
    network: torch.nn.Module, inputs: Sequence[Any], runtime: Runtime
) -> torch.Tensor:
    """Like `run_module`, for inputs of any shapes, and with the autograd graph."""
    outputs = apply_grouped_by_shape(lambda stack: _run_forward(network, stack, runtime), inputs)
    return outputs.cpu().double()


def compute_differentiable_log_odds(
    logits: torch.Tensor, is_generated: Sequence[bool]
) -> torch.Tensor:
    """`classes.compute_log_odds` in torch."""
    mask = logits.new_tensor(is_generated).bool()
    real = logits[:, ~mask].logsumexp(dim=1) if len(mask) > 1 else 0
    return logits[:, mask].logsumexp(dim=1) - real


def _run_forward(network: torch.nn.Module, inputs: torch.Tensor, runtime: Runtime) -> torch.Tensor:
    import torch

    from aigc_bench_detectors.models.inference import run_in_microbatches

    def forward(images: torch.Tensor) -> torch.Tensor:
        result = network(images)
        is_mapping = isinstance(result, Mapping)
        logits = result.get("logits") if is_mapping else getattr(result, "logits", result)
        if not isinstance(logits, torch.Tensor):
            raise CannotContinue(
                f"the model returned a {type(result).__name__}, and must return a tensor of logits "
                "or an object with `logits`. Wrap a module that selects them."
            )
        classes.require_row_per_image(logits.shape, len(images))
        return logits.reshape(len(images), -1)

    inputs = upload(inputs, runtime.device)
    with runtime.autocast():
        is_image = inputs.ndim == 4
        outputs = run_in_microbatches(forward, inputs, CPU_PIXELS) if is_image else forward(inputs)
    return outputs.float()


def _compute_fingerprint(model: torch.nn.Module, transform: Transform) -> str:
    import torch

    functions = (type(model).__dict__.get("forward"), transform)
    codes = [function.__code__ for function in functions if inspect.isfunction(function)]
    description = repr([model, transform, *((c.co_code, c.co_names, c.co_consts) for c in codes)])
    digest = hashlib.sha256(re.sub(r" at 0x[^>]*", "", description).encode())
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
