"""Combines other detectors' stored scores."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from aigc_bench import FactDetector
from aigc_bench.sdk import Facts, LearnsFrom


class Ensemble(FactDetector):
    """The mean of other detectors' standardised scores, or a logistic regression on them."""

    never_paths: ClassVar[tuple[str, ...]] = ("rows",)

    rows: list[str] = Field(min_length=2)
    method: Literal["mean", "logistic"] = "mean"
    """`mean` needs only the real validation images. `logistic` needs the generated ones too."""

    def members(self) -> Sequence[str]:
        return self.rows

    def learns_from(self) -> LearnsFrom:
        return "val reals" if self.method == "mean" else "val"

    def predict(self, known: Facts, is_fake: NDArray[np.bool_], asked: Facts) -> list[float]:
        columns = [f"score:{name}" for name in self.rows]
        val, test = (np.column_stack([facts[c] for c in columns]) for facts in (known, asked))
        mean, std = val[~is_fake].mean(axis=0), val[~is_fake].std(axis=0)
        val, test = ((x - mean) / np.where(std > 0, std, 1) for x in (val, test))
        if self.method == "mean":
            return test.mean(axis=1).tolist()

        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(class_weight="balanced").fit(val, is_fake)
        return model.decision_function(test).tolist()
