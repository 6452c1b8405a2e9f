"""Copies between the host and a GPU that leave neither waiting for the other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch


def upload(values: NDArray[Any] | torch.Tensor, device: str | torch.device) -> torch.Tensor:
    """Moves `values` to `device`. On CUDA it returns while earlier work is still running."""
    import torch

    tensor = torch.as_tensor(values)
    if tensor.is_cpu and torch.device(device).type == "cuda":
        # A copy from pageable memory would wait for the whole stream.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class DeferredRead:
    """Reads one batch's scores from a CUDA device later. Create it before queueing their work."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._start: Any = self._record_event() if device.startswith("cuda") else None

    def start(self, scores: Any, length: int) -> bool:
        """Queues the copy to the host. Returns False if `scores` must be read at once instead."""
        import torch

        if not (self._start and isinstance(scores, torch.Tensor) and scores.shape == (length,)):
            return False
        if scores.device != torch.cuda.current_stream(self._device).device:
            return False
        # Unlike a later `tolist`, waiting for this copy does not wait for the next batch.
        self._scores, self._end = scores.to("cpu", non_blocking=True), self._record_event()
        return True

    def wait(self) -> tuple[list[float], float]:
        """Returns the scores, and the seconds that the device took for them."""
        self._end.synchronize()
        return self._scores.tolist(), self._start.elapsed_time(self._end) / 1000

    def _record_event(self) -> Any:
        import torch

        stream = torch.cuda.current_stream(self._device)
        return stream.record_event(torch.cuda.Event(enable_timing=True))
