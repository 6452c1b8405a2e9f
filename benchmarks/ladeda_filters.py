"""Shows which input filter each Tiny-LaDeDa checkpoint was trained with.

python benchmarks/ladeda_filters.py IMAGES
The first BatchNorm stores each channel's variance in training. Under the filter of training, the
variances on other images differ from those by about one common factor, which is close to 1.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import conv2d

from aigc_bench.sdk import ImageRef
from aigc_bench_detectors.models.checkpoints import read_checkpoint
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inputs import IMAGENET
from aigc_bench_detectors.published.detectors import Ladeda
from aigc_bench_detectors.published.ladeda import apply_input_filter

IMAGE_COUNT = 100


def main(directory):
    files = sorted(
        path for path in directory.rglob("*") if path.suffix in (".jpg", ".png", ".webp")
    )
    files = [files[index * len(files) // IMAGE_COUNT] for index in range(IMAGE_COUNT)]
    pixels = np.stack([Ladeda.preprocessor(ImageRef(str(file)).decode()) for file in files])
    images = Encoder(None, *IMAGENET).normalize(torch.from_numpy(pixels))
    for variant in ("tiny-wildrf", "tiny-forensynths"):
        state = read_checkpoint(*Ladeda(variant=variant).weights().values())
        for name in ("npr", "left_diag", "right_diag"):
            features = conv2d(apply_input_filter(name, images), state["conv1.weight"])
            variances = conv2d(features, state["conv2.weight"]).var(dim=(0, 2, 3))
            ratios = (variances / state["bn1.running_var"]).log()
            print(f"{variant} {name}: log ratio {ratios.mean():.2f}, deviation {ratios.std():.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
