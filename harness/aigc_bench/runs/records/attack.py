"""The stored definition of a condition that changes one class only."""

from pydantic import Field

from aigc_bench.plugins.degradation import Goal
from aigc_bench.runs.records.base import Record, Settings


class AttackRecord(Record):
    name: str = Field(alias="as")
    chain: list[Settings]
    goal: Goal
    epsilon: int | None = None
    """None if no step is optimised against a detector, as for `autoencoder`."""
    source: str | None = None
    needs_gradients: bool = False

    @property
    def is_direct(self) -> bool:
        """Whether each detector scores the output of an attack on itself, with no later step."""
        return self.epsilon is not None and self.source is None and len(self.chain) == 1

    @property
    def series(self) -> list[Settings]:
        """Equal for the conditions that differ only in `epsilon`."""
        if self.epsilon is None:
            return self.chain
        return [self.chain[0] | {"epsilon": None}, *self.chain[1:]]
