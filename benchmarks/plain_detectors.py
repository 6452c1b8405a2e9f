"""The detectors of the baseline loops, written directly on timm, open_clip and diffusers."""

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from aigc_bench_detectors.backbones import backbone_files


def load_backbone(name, device, size=224):
    """The network, and a function that normalises uint8 pixels for it."""
    if name.startswith("ViT") or name == "clip-b32":
        import open_clip

        architecture = "ViT-B-32" if name == "clip-b32" else name
        network = open_clip.create_model(
            f"{architecture}-quickgelu", "openai", force_image_size=size
        ).visual
        config = network.preprocess_cfg
    else:
        import timm

        directory = next(iter(backbone_files(name).values())).parent
        options = {"img_size": size} if "dinov2" in name else {}
        network = timm.create_model(
            f"local-dir:{directory}", pretrained=True, num_classes=0, **options
        )
        config = network.pretrained_cfg
    mean, std = (torch.tensor(config[key], device=device).view(3, 1, 1) for key in ("mean", "std"))
    return network.eval().to(device), lambda x: (x.permute(0, 3, 1, 2) / 255 - mean) / std


class Rigid:
    reference_batch_size = 16

    def __init__(self, config, device):
        self.network, self.normalize = load_backbone(config.detector.backbone, device)

    def transform(self, image, seed):
        noise = np.random.default_rng(seed).standard_normal((3, 224, 224), np.float32)
        return np.array(image.resize((224, 224), Image.Resampling.BILINEAR)), noise

    def score(self, pixels, noise):
        images = self.normalize(pixels)
        clean, noisy = (self.network(x).float() for x in (images, images + 0.05 * noise))
        return (1 - torch.cosine_similarity(clean, noisy)).tolist()


class Aeroblade:
    """One image at a time, as published. It computes only the LPIPS layer that it needs."""

    reference_batch_size = 1

    def __init__(self, config, device):
        from diffusers import AutoencoderKL

        from aigc_bench_detectors.models.lpips_layer import LpipsLayer

        self.crop = config.detector.crop
        self.vae = AutoencoderKL.from_pretrained(config.detector.autoencoders[0]).eval().to(device)
        self.lpips = LpipsLayer(*list(config.detector.weights().values())[:2]).to(device)

    def transform(self, image, seed):
        left, top = ((side - self.crop) // 2 for side in image.size)
        return (np.array(image.crop((left, top, left + self.crop, top + self.crop))),)

    def score(self, pixels):
        images = pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        decoded = self.vae.decode(self.vae.encode(images).latent_dist.mode()).sample.float()
        stored = ((decoded.clamp(-1, 1) + 1) * 127.5).round() / 127.5 - 1
        return (-self.lpips(images, [stored])[0].mean(dim=(1, 2))).tolist()


class DualTower:
    """The default suite's frozen dual tower, from its model directory."""

    reference_batch_size = 16

    def __init__(self, config, device):
        from aigc_bench_detectors.trainable.dual_tower.calibration import Calibration
        from aigc_bench_detectors.trainable.dual_tower.network import Heads

        self.preprocessors, directory = config.detector.preprocessors(), config.model.folder
        self.towers = [load_backbone(name, device, 200) for name in ("dinov2-small", "clip-b32")]
        self.pooled = []
        for block in (*self.towers[0][0].blocks, *self.towers[1][0].transformer.resblocks):
            block.register_forward_hook(self.pool)
        weights = load_file(directory / "model.safetensors")
        self.heads = Heads(len(weights["heads.centre"]), is_linear=True).to(device)
        self.heads.load_state_dict({k.removeprefix("heads."): v for k, v in weights.items()})
        self.calibration = Calibration.model_validate_json(
            (directory / "calibration.json").read_text()
        )

    def transform(self, image, seed):
        return tuple(preprocess(image) for preprocess in self.preprocessors)

    def pool(self, block, inputs, tokens):
        tokens = torch.nn.functional.layer_norm(tokens.float(), tokens.shape[-1:])
        self.pooled += [tokens[:, 0], tokens[:, 1:].mean(dim=1)]

    def score(self, pixels, quality):
        self.pooled.clear()
        for network, normalize in self.towers:
            network(normalize(pixels))
        features = torch.cat(self.pooled, dim=1)
        with torch.autocast(pixels.device.type, enabled=False):
            outputs = self.heads(features)
        evidence = torch.hstack([outputs.degradation, quality]).cpu().numpy()
        return [a.score for a in self.calibration.assess(outputs.logit.cpu().numpy(), evidence)]


class Univfd:
    reference_batch_size = 16

    def __init__(self, config, device):
        self.network, self.normalize = load_backbone("ViT-L-14", device)
        (self.crop,), self.head = (
            config.detector.preprocessors(),
            self.make_head().to(device).eval(),
        )
        checkpoint = next(iter(config.detector.weights().values()))
        self.head.load_state_dict(torch.load(checkpoint, device))

    def make_head(self):
        return torch.nn.Linear(768, 1)

    def transform(self, image, seed):
        return (np.array(self.crop(image)),)

    def score(self, pixels):
        return self.head(self.network(self.normalize(pixels)))[:, 0].float().tolist()


class Rine(Univfd):
    """The 2-class checkpoint."""

    def make_head(self):
        from aigc_bench_detectors.published.frozen_clip import RineHead

        self.tokens = []
        for block in self.network.transformer.resblocks:
            block.ln_2.register_forward_hook(
                lambda *call: self.tokens.append(call[2][:, 0].clone())
            )
        return RineHead(24, 4, 128)

    def score(self, pixels):
        self.tokens.clear()
        self.network(self.normalize(pixels))
        return self.head(torch.stack(self.tokens, dim=1))[:, 0].float().tolist()


PLAIN_DETECTORS = {
    "rigid": Rigid,
    "aeroblade": Aeroblade,
    "dual-tower": DualTower,
    "univfd": Univfd,
    "rine": Rine,
}
