import csv

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models.autoencoder import load_autoencoder
from aigc_bench_detectors.models.hub import DIFFUSERS_FILES
from aigc_bench_detectors.training_free.aeroblade import Aeroblade
from support import SHARED, make_image, needs_shared


def score(images, **settings):
    detector = Aeroblade(**settings)
    detector.setup(Runtime())
    with torch.no_grad():
        return detector.score(Batch.of(images)).tolist()


@needs_shared
def test_matches_the_reference():
    rows = list(csv.DictReader((SHARED / "reference/aeroblade-64.csv").read_text().splitlines()))[
        ::90
    ]
    actual = score([Image.open(SHARED / "corpus" / row["path"]) for row in rows], crop=64)
    assert actual == pytest.approx([-float(row["distance"]) for row in rows], rel=0.02)


def test_shards_outside_the_cache_key_are_rejected(tiny_autoencoder):
    directory = tiny_autoencoder()
    (directory / "diffusion_pytorch_model.safetensors.index.json").write_text("{}")
    with pytest.raises(PluginError, match="lists shards"):
        score([make_image(0)], autoencoders=str(directory))


def test_takes_the_best_autoencoder_for_images_of_any_size(tiny_autoencoder):
    names = [str(tiny_autoencoder(f"vae{seed}", seed)) for seed in (0, 1)]
    images = [make_image(n, size) for n, size in enumerate([(20, 17), (3, 2), (16, 16), (30, 9)])]
    alone = [[score([image], autoencoders=name)[0] for name in names] for image in images]
    assert score(images, autoencoders=names) == pytest.approx(list(map(max, alone)), rel=1e-3)


def test_incomplete_weights_are_never_used(tiny_autoencoder):
    file = tiny_autoencoder() / "diffusion_pytorch_model.safetensors"
    save_file({k: v.clone() for k, v in load_file(file).items() if k != "quant_conv.bias"}, file)
    with pytest.raises(PluginError, match=r"quant_conv\.bias"):
        score([make_image(0)], autoencoders=str(file.parent))


@pytest.mark.parametrize("kind", ["AutoencoderKLQwenImage", "AutoencoderKLWan"])
def test_a_video_autoencoder_takes_an_image_as_one_frame(kind, tmp_path):
    import diffusers

    torch.manual_seed(0)
    network = getattr(diffusers, kind)(base_dim=4, z_dim=2, num_res_blocks=1).eval()
    network.save_pretrained(tmp_path / "vae")
    files = (tmp_path / "vae" / name for name in DIFFUSERS_FILES)
    images = torch.rand(2, 3, 16, 24)
    with torch.no_grad():
        actual = load_autoencoder(*files, runtime=Runtime()).round_trip(images)
        assert torch.allclose(actual, network(images[:, :, None]).sample[:, :, 0], atol=1e-4)
