"""Each detector against a direct, slow transcription of its formula."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.ndimage import gaussian_filter
from torchvision import transforms

import aigc_bench
from aigc_bench import Batch, CannotContinue
from aigc_bench.plugins.registry import load_registry
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.adapters.classes import select_generated_classes
from aigc_bench_detectors.models.backbone import Backbone
from support import PLUGINS, make_image, save_image, write_text

CLASSES = load_registry().detectors
IMAGES = [make_image(0, (300, 240), 10), make_image(1, (224, 336), 10)]
IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
to_tensor = transforms.ToTensor()


class CodePayload:
    def __reduce__(self):
        return exec, ("open('executed', 'w')",)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def embed(tiny_backbone):
    network = timm.create_model(f"local-dir:{tiny_backbone()}", pretrained=True).eval()
    return lambda image: network(((torch.as_tensor(image).float() - 0.5) / 0.25)[None])[0].double()


def compute_scores(use, images=IMAGES, **settings):
    detector = CLASSES[use](**settings)
    detector.setup(Runtime())
    return list(map(float, detector.score(Batch.of(images))))


def compute_distance(first, second):
    return 1 - torch.cosine_similarity(first, second, dim=0).item()


def resize_and_crop(image, short_side, size, kernel=Image.Resampling.BILINEAR):
    return to_tensor(transforms.CenterCrop(size)(transforms.Resize(short_side, kernel)(image)))


def blur(image, sigma):
    return torch.tensor(gaussian_filter(image.numpy(), sigma, mode="mirror", radius=1, axes=(1, 2)))


def test_minder(embed):
    expected = []
    for seed, image in enumerate(IMAGES):
        x = resize_and_crop(image, 224, 224)
        noises = np.random.default_rng(seed).standard_normal((3, 3, 224, 224), np.float32)
        a = np.mean(
            [compute_distance(embed(x), embed((x.numpy() + 0.009 * n).clip(0, 1))) for n in noises]
        )
        b = compute_distance(embed(blur(x, 0.55)), embed((2 * x - blur(x, 0.55)).clip(0, 1)))
        expected.append((a, b))
    assert compute_scores("minder", backbone="tiny") == pytest.approx(
        list(map(min, expected)), rel=0.01
    )
    only_blur = [b for _, b in expected]
    assert compute_scores("minder", backbone="tiny", noise=0.5) == pytest.approx(
        only_blur, rel=0.01
    )


def test_warpad(embed):
    def compute_haar_detail(tile):
        coarse = tile
        for _ in range(2):
            coarse = sum(coarse[:, i::2, j::2] for i in (0, 1) for j in (0, 1)) / 4
        return tile - np.kron(coarse, np.ones((1, 4, 4)))

    expected = []
    for image in IMAGES:
        x = to_tensor(image.resize((896, 896), Image.Resampling.BICUBIC)).numpy()
        tiles = [
            x[:, i : i + 224, j : j + 224] for i in range(0, 896, 224) for j in range(0, 896, 224)
        ]
        expected.append(
            np.mean(
                [compute_distance(embed(t), embed(t - 0.1 * compute_haar_detail(t))) for t in tiles]
            )
        )
    assert compute_scores("warpad", backbone="tiny") == pytest.approx(expected, rel=0.01)


def test_hfi(tiny_autoencoder):
    import lpips
    from diffusers import AutoencoderKL

    directory = tiny_autoencoder()
    autoencoder = AutoencoderKL.from_pretrained(directory)
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).features[:9]
    weights = torch.load(
        Path(lpips.__file__).parent / "weights/v0.1/vgg.pth", "cpu", weights_only=False
    )["lin1.model.1.weight"]

    def compute_error(x):
        rebuilt = autoencoder.decode(autoencoder.encode(x[None]).latent_dist.mode()).sample
        first, second = (
            lpips.normalize_tensor(vgg(lpips.ScalingLayer()(y))) for y in (x[None], rebuilt)
        )
        return torch.conv2d((first - second) ** 2, weights).mean().item()

    crops = [2 * to_tensor(transforms.CenterCrop(32)(image)) - 1 for image in IMAGES]
    expected = [-(compute_error(x) - compute_error(blur(x, 0.8))) for x in crops]
    assert compute_scores("hfi", autoencoders=str(directory), crop=32) == pytest.approx(
        expected, abs=1e-5
    )


def test_linear_probe_from_published_weights(embed):
    layer = torch.nn.Linear(16, 1).double()
    torch.save(layer.state_dict(), "fc_weights.pth")
    small = make_image(2, (100, 100))
    inputs = [
        *(to_tensor(transforms.CenterCrop(224)(image)) for image in IMAGES),
        resize_and_crop(small, 224, 224),
    ]
    actual = compute_scores(
        "linear-probe", [*IMAGES, small], backbone="tiny", checkpoint="fc_weights.pth"
    )
    assert actual == pytest.approx([layer(embed(x)).item() for x in inputs], abs=1e-4)


@pytest.mark.parametrize("name", ["wang", "gragnaniello", "corvi"])
def test_resnet_checkpoints(resnet_checkpoint, name):
    network, settings = resnet_checkpoint
    images = IMAGES if name == "wang" else [make_image(0, (50, 40)), make_image(1, (32, 64))]

    def compute_logit(image):
        if name == "wang":
            return network(IMAGENET(to_tensor(transforms.CenterCrop(224)(image)))[None]).item()
        x = torch.conv2d(IMAGENET(to_tensor(image))[None], network.conv1.weight, padding=3)
        x = torch.max_pool2d(network.bn1(x).relu(), 3, stride=1, padding=1)
        x = network.layer4(network.layer3(network.layer2(network.layer1(x))))
        return network.fc(x[0].flatten(1).T).mean().item()

    actual = compute_scores("resnet-checkpoint", images, network=name, **settings)
    assert actual == pytest.approx(list(map(compute_logit, images)), abs=1e-4)


def test_dire(resnet_checkpoint, tiny_pipeline):
    from diffusers import DDIMPipeline

    network, settings = resnet_checkpoint
    pipeline, expected = DDIMPipeline.from_pretrained(tiny_pipeline), []
    pipeline.scheduler.set_timesteps(4)
    alphas = pipeline.scheduler.alphas_cumprod
    for image in IMAGES:
        x = original = 2 * resize_and_crop(image, 16, 16, Image.Resampling.BICUBIC)[None] - 1
        for time in (0, 250, 500):
            noise, now, then = pipeline.unet(x, time).sample, alphas[time], alphas[time + 250]
            x = (then / now).sqrt() * (x - (1 - now).sqrt() * noise) + (1 - then).sqrt() * noise
        for time in pipeline.scheduler.timesteps:
            x = pipeline.scheduler.step(pipeline.unet(x, time).sample, time, x).prev_sample
        errors = ((original - x).abs() * 127.5).clamp(0, 255).byte()[0]
        expected.append(
            network(
                IMAGENET(resize_and_crop(transforms.ToPILImage()(errors), 256, 224))[None]
            ).item()
        )
    actual = compute_scores("dire", pipeline=str(tiny_pipeline), size=16, steps=4, **settings)
    assert actual == pytest.approx(expected, abs=2e-3) and abs(expected[0] - expected[1]) > 0.005


def test_community_forensics(forensics_weights):
    network, settings = forensics_weights
    expected = [
        network(IMAGENET(resize_and_crop(image, 440, 384))[None]).item() for image in IMAGES
    ]
    assert compute_scores("community-forensics", **settings) == pytest.approx(expected, abs=1e-4)


def test_timm_classifier(tiny_backbone):
    directory = tiny_backbone(labels=["gan", "photo", "diffusion"])
    network = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    real = torch.stack([network(transform(image)[None]).softmax(1)[0, 1] for image in IMAGES])
    actual = compute_scores("classifier", source=str(directory), generated=["GAN", 2])
    assert actual == pytest.approx(((1 - real) / real).log().tolist(), abs=1e-4)


@pytest.mark.parametrize("weights_name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("is_sharded", [False, True])
def test_transformers_classifier(weights_name, is_sharded):
    import transformers

    shape = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    config = transformers.ViTConfig(
        **shape, initializer_range=0.5, id2label={0: "artificial", 1: "human"}
    )
    transformers.ViTForImageClassification(config).save_pretrained("hf")
    transformers.ViTImageProcessor().save_pretrained("hf")
    predictions = transformers.pipeline("image-classification", "hf")(IMAGES)
    probabilities = np.array(
        [{x["label"]: x["score"] for x in prediction}["artificial"] for prediction in predictions]
    )
    files = rewrite_weights(Path("hf").absolute(), weights_name, is_sharded)
    assert set(files) <= set(CLASSES["classifier"](source="hf").weights().values())
    expected = np.log(probabilities / (1 - probabilities))
    assert compute_scores("classifier", source="hf") == pytest.approx(expected, abs=1e-3)
    assert not Path("executed").exists()


def rewrite_weights(directory, name, is_sharded):
    state = {key: x.clone() for key, x in load_file(directory / "model.safetensors").items()}
    (directory / "model.safetensors").unlink()
    weight_map = {key: f"{i % 2}-{name}" if is_sharded else name for i, key in enumerate(state)}
    for file in set(weight_map.values()):
        shard = {key: x for key, x in state.items() if weight_map[key] == file}
        if name.endswith(".bin"):
            torch.save(shard | {"payload": CodePayload()}, directory / file)
        else:
            save_file(shard, directory / file)
    if is_sharded:
        write_text(directory / f"{name}.index.json", json.dumps({"weight_map": weight_map}))
    return [directory / file for file in weight_map.values()]


@pytest.mark.parametrize(
    ("names", "generated"),
    [(["LABEL_0", "LABEL_1"], None), (["real", "fake", "tampered"], None), (["a", "b"], "c")],
)
def test_an_ambiguous_class_is_refused(names, generated):
    with pytest.raises(CannotContinue, match="generated"):
        select_generated_classes(names, generated)


def test_a_checkpoint_never_runs_code(tmp_path):
    Path("payload.pth").write_bytes(pickle.dumps({"model": CodePayload()}, 2))
    with pytest.raises(PluginError, match="is not a checkpoint"):
        compute_scores("resnet-checkpoint", checkpoint="payload.pth", architecture="resnet18")
    assert not (tmp_path / "executed").exists()


@pytest.mark.usefixtures("without_cost_measurement")
def test_rigid_minder_and_the_probe_share_one_clean_pass(run, tiny_backbone, monkeypatch):
    tiny_backbone()
    torch.save(torch.nn.Linear(16, 1).state_dict(), "fc.pth")
    for number in range(4):
        save_image(
            make_image(number, (224, 224)),
            Path(f"data/{('real', 'fake')[number % 2]}/{number}.png"),
        )
    passes, original = [], Backbone.embed
    monkeypatch.setattr(
        Backbone, "embed", lambda self, x: passes.append(len(x)) or original(self, x)
    )
    configs = ("rigid", "minder", "linear-probe, checkpoint: fc.pth")
    assert not run(
        "detectors: [" + ", ".join(f"{{use: {r}, backbone: tiny}}" for r in configs) + "]"
    ).failed
    # One clean pass, RIGID's noisy one, and MINDER's three noisy, one blurred and one sharpened.
    assert sum(passes) == 4 * (1 + 1 + 5)


@pytest.mark.parametrize(
    "config",
    [
        "{use: linear-probe, as: m, backbone: tiny}",
        "{use: resnet-checkpoint, as: m, architecture: resnet18, epochs: 1, batch_size: 10}",
    ],
)
def test_fitted_detectors_learn_and_are_saved(tiny_backbone, run, config):
    tiny_backbone()
    for number in range(80):
        tint = Image.new("RGB", (40, 32), ("blue", "red")[number % 2])
        save_image(
            Image.blend(make_image(number), tint, 0.4),
            Path(f"data/{('real', 'fake')[number % 2]}/{number}.png"),
        )
    suite = write_text(Path("s.yaml"), f"data: data\nsplits: {{by: group}}\ndetectors: [{config}]")
    aigc_bench.train(suite, detector="m", out="model", workers=0, plugins=[PLUGINS])
    assert run("splits: {by: group}\ndetectors: [{model: model}]").leaderboard[0]["auc"] > 0.9
