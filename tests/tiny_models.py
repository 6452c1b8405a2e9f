"""Fixtures: models with seeded weights, in the layouts of the published ones."""

import json

import pytest

from support import write_text


@pytest.fixture
def tiny_backbone(tmp_path):
    """Writes a two-block ViT with seeded weights as a timm weights directory."""

    def make(name="tiny", seed=0, labels=(), patch=56):
        import timm
        import torch
        from safetensors.torch import save_file

        shape = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": patch}
        torch.manual_seed(seed)
        network = timm.create_model("vit_tiny_patch16_224", num_classes=len(labels), **shape)
        config = {
            "architecture": "vit_tiny_patch16_224",
            "num_classes": len(labels),
            "label_names": labels,
            "model_args": shape,
            "pretrained_cfg": {
                "num_classes": len(labels),
                "mean": [0.5] * 3,
                "std": [0.25] * 3,
                "fixed_input_size": True,
            },
        }
        directory = write_text(tmp_path / name / "config.json", json.dumps(config)).parent
        save_file(network.state_dict(), directory / "model.safetensors")
        return directory

    return make


@pytest.fixture
def tiny_autoencoder(tmp_path):
    def make(name="vae", seed=0):
        import torch
        from diffusers import AutoencoderKL

        torch.manual_seed(seed)
        AutoencoderKL(block_out_channels=[8], norm_num_groups=4).save_pretrained(tmp_path / name)
        return tmp_path / name

    return make


@pytest.fixture
def tiny_pipeline(tmp_path):
    import torch
    from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(16, block_out_channels=[8], norm_num_groups=4, layers_per_block=1, **blocks)
    DDIMPipeline(unet, DDIMScheduler(clip_sample=False)).save_pretrained(tmp_path / "pipeline")
    return tmp_path / "pipeline"


@pytest.fixture
def resnet_checkpoint(tmp_path):
    """A ResNet-18 with seeded weights, in the layout of the published checkpoints."""
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=1).eval()
    state = {f"module.{name}": value for name, value in network.state_dict().items()}
    torch.save({"model": state, "total_steps": 7}, tmp_path / "resnet.pth")
    return network, {"checkpoint": tmp_path / "resnet.pth", "architecture": "resnet18"}


@pytest.fixture
def forensics_weights(tmp_path):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model("vit_small_patch16_384", num_classes=1).eval()
    (tmp_path / "commfor").mkdir()
    state = {f"vit.{name}": value for name, value in network.state_dict().items()}
    save_file(state, tmp_path / "commfor/model.safetensors")
    return network, {"source": str(tmp_path / "commfor")}
