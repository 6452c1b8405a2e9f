"""Makes the datasets, suites and models that the benchmarks read."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from aigc_bench.suite.shipped import SAMPLER

GENERATORS = ("adm", "biggan", "glide", "midjourney", "sd14", "sd15", "vqdm", "wukong")


def encode_image(size, format):
    coarse = np.random.default_rng(0).integers(0, 256, (size[1] // 2, size[0] // 2, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize(size).save(file, format, quality=80)
    return file.getvalue()


def write_files(root, count, jpeg, png):
    """Yields manifest lines. Bytes after the image's end make each file distinct."""
    for start in range(0, count, 500):
        generator = GENERATORS[start // 1000 % len(GENERATORS)] if start % 1000 else ""
        label, extension, data = ("fake", "png", png) if generator else ("real", "jpg", jpeg)
        directory = Path(label, generator or "imagenet", f"batch{start}")
        (root / directory).mkdir(parents=True)
        for index in range(start, start + 500):
            path = f"{directory}/{index:09}.{extension}"
            with open(f"{root}/{path}", "wb") as file:
                file.write(data + b"%d" % index)
            yield f"{path},{label},{generator}\n"


def make_photo(index, size):
    """A sample image at this size. Noise makes it unique, with a photo's compression ratio."""
    paths = sorted((SAMPLER / ("fake" if index % 2 else "real")).rglob("*.webp"))
    pixels = np.asarray(Image.open(paths[index // 2 % len(paths)]).convert("RGB").resize(size))
    noise = np.random.default_rng(index).integers(-3, 4, pixels.shape, np.int16)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def write_photos(root, count, size, extension):
    for index in range(count):
        directory = root / (f"fake/{GENERATORS[index // 2 % 4]}" if index % 2 else "real")
        directory.mkdir(parents=True, exist_ok=True)
        make_photo(index, size).save(directory / f"{index}.{extension}", quality=90)
    return root


def write_onnx_model(file):
    """A one-layer network. Returns the settings of an `onnx` detector for it."""
    import torch

    network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 224), torch.nn.Flatten())
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), file, dynamo=False)
    return {"file": str(file.absolute()), "size": 224, "normalisation": "unit"}


def write_suite(directory, text, splits="null"):
    (directory / "suite.yaml").write_text(
        f"extends: robustness\ndata: data\nsplits: {splits}\n{text}"
    )
    return directory / "suite.yaml"
