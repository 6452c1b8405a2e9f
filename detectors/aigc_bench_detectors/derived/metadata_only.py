"""A control: what a model achieves from file metadata, with no pixels."""

import numpy as np
from numpy.typing import NDArray

from aigc_bench import FactDetector
from aigc_bench.sdk import Facts

FORMATS = ("JPEG", "PNG", "WEBP")
MAX_TRAINING_FILES = 20_000


class MetadataOnly(FactDetector):
    """A random forest on size, shape, format, compression, EXIF and colour profile."""

    def predict(self, known: Facts, is_fake: NDArray[np.bool_], asked: Facts) -> list[float]:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(min_samples_leaf=3, class_weight="balanced", random_state=0)
        # Files come in hash order, so the first are a random sample.
        forest.fit(_extract_features(known)[:MAX_TRAINING_FILES], is_fake[:MAX_TRAINING_FILES])
        return forest.predict_proba(_extract_features(asked))[:, 1].tolist()


def _extract_features(metadata: Facts) -> NDArray[np.float64]:
    width, height = metadata["width"].astype(float), metadata["height"].astype(float)
    short, long = np.minimum(width, height), np.maximum(width, height)
    formats = [metadata["format"] == name for name in FORMATS]
    density = metadata["bytes"] / (width * height)
    tags = [metadata["has_exif"], metadata["has_colour_profile"]]
    shape = [width, short, long / short]
    return np.column_stack([*shape, metadata["jpeg_quality"], density, *formats, *tags])
