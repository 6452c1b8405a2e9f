"""A detector that ran elsewhere, on the dataset's files or on exported samples."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from aigc_bench import Assessment, Described, ExistingFile, FactDetector
from aigc_bench.sdk import Facts, LearnsFrom, PluginError
from aigc_bench_detectors.adapters.score_file import match_entries, read_score_file


class ImportedScores(FactDetector, Described):
    """Reads scores or probabilities from a CSV file, by sample name or image path."""

    file: ExistingFile
    higher_is: Literal["fake", "real"] = "fake"
    """Applies to scores and probabilities alike."""
    trained_on: list[str] = []
    """Lineages or generators that the detector was trained on."""

    def learns_from(self) -> LearnsFrom:
        return "nothing"

    def seen_lineages(self) -> Sequence[str]:
        return self.trained_on

    def predict(self, known: Facts, is_fake: NDArray[np.bool_], asked: Facts) -> list[Any]:
        entries = match_entries(self.file, read_score_file(self.file), asked["view"], asked["path"])
        if not any(entries):
            raise PluginError(
                f"{self.file} scores none of this suite's samples. Export them with the same data, "
                "seed, prepare and conditions. Image paths match only with `prepare: []` and the "
                "clean condition."
            )
        pairs = [entry[2:] for entry in entries if entry and entry.probability is not None]
        if len(pairs) > 1 and np.cov(np.array(pairs, float).T)[0, 1] < 0:
            raise PluginError(f"{self.file}: probability falls as score rises. Remove one column.")
        predictions = []
        for score, probability in (entry[2:] if entry else (math.nan, None) for entry in entries):
            if self.higher_is == "real":
                score, probability = -score, None if probability is None else 1 - probability
            predictions.append(Assessment(score, probability))
        return predictions
