"""Where, and in what precision, detectors compute."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Runtime:
    device: str = "cpu"
    precision: Literal["fp32", "bf16"] = "fp32"
    compiles: bool = False
    """Whether the run is long enough to amortise `torch.compile`. It is fixed for a run."""
    _loaded: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    def shared[T](self, key: Hashable, load: Callable[[], T]) -> T:
        """Calls `load` once per key and run, so that detectors share a model."""
        if key not in self._loaded:
            self._loaded[key] = load()
        return self._loaded[key]

    def autocast(self) -> AbstractContextManager[Any]:
        """A context in which torch computes in this precision."""
        import torch

        return torch.autocast(
            torch.device(self.device).type, torch.bfloat16, enabled=self.precision == "bf16"
        )
