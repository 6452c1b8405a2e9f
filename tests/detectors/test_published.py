"""The published detectors against their authors' logits, and their cards."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import aigc_bench
import seeded_checkpoints as seeded
from aigc_bench import Batch
from aigc_bench.data.lineages import load_lineage_table, resolve_lineage
from aigc_bench.plugins.registry import load_registry
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models import resnets
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.published.base import load_cards
from aigc_bench_detectors.published.detectors import PUBLISHED
from aigc_bench_detectors.published.frozen_clip import shuffle_patches
from aigc_bench_detectors.published.ladeda import apply_input_filter
from aigc_bench_detectors.published.networks import get_builder
from aigc_bench_detectors.published.preprocessing import PaddedCrop
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from card_table import with_current_table
from support import ROOT, SHARED, make_image, needs_shared

CASES = seeded.load_recorded()["cases"]
HUB_PRESETS = [name for name, case in CASES.items() if "config" in case]
NETWORKS = [name for name in PUBLISHED if name not in HUB_PRESETS]
QUICK_CONTRACT_CASES = ("community-forensics/224", "ladeda/tiny-wildrf", "ateeqq")
FULL_DEPTH_CASES = [
    name
    for name, case in CASES.items()
    if "logits" in case and {"blocks", "quick_image_count"} & case.keys()
]


@pytest.fixture(autouse=True)
def _no_downloads_or_gradients(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.delenv("AIGC_BENCH_WEIGHTS", raising=False)
    with torch.no_grad():
        yield
    for checkpoint in tmp_path.rglob("*.pth"):
        checkpoint.unlink()


@pytest.fixture
def real_weights(monkeypatch):
    monkeypatch.setenv("AIGC_BENCH_WEIGHTS", str(SHARED / "weights"))


def create_seeded_detector(name, blocks=seeded.FEW_BLOCKS):
    return PUBLISHED[name.partition("/")[0]](**seeded.write_files(CASES[name], Path(), blocks))


def setup_detector(detector, runtime=None):
    detector.setup(runtime or Runtime())
    return detector


@pytest.mark.parametrize("name", [name for name in CASES if name not in HUB_PRESETS])
def test_seeded_weights_give_the_authors_logits(name, monkeypatch):
    seeded.truncate_transformers(monkeypatch)
    case, detector = CASES[name], setup_detector(create_seeded_detector(name))
    expected = case.get("logits_of_few_blocks") or case["logits"]
    assert np.ptp(expected) > 0.02
    count = case.get("quick_image_count")
    actual = detector.score(Batch.of(seeded.load_images(case["sizes"][:count])))
    assert list(map(float, actual)) == pytest.approx(expected[:count], abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL_DEPTH_CASES)
def test_seeded_weights_give_the_authors_logits_at_full_depth(name):
    case = CASES[name]
    actual = setup_detector(create_seeded_detector(name, case.get("blocks", 1))).score(
        Batch.of(seeded.load_images(case["sizes"]))
    )
    assert list(map(float, actual)) == pytest.approx(case["logits"], abs=0.001)


@needs_shared
@pytest.mark.parametrize(
    ("use", "settings", "column"),
    [
        ("ferretnet", {"variant": "s"}, "ferretnet-s"),
        pytest.param("univfd", {}, "univfd", marks=pytest.mark.slow),
        pytest.param("rine", {"variant": "2class"}, "rine-2class", marks=pytest.mark.slow),
    ],
)
def test_the_authors_weights_give_their_logits(real_weights, use, settings, column):
    rows = list(csv.DictReader((SHARED / "reference/published-corpus.csv").read_text().split()))
    images = {r["path"]: Image.open(SHARED / "corpus" / r["path"]) for r in rows}
    rows = sorted(rows, key=lambda r: min(images[r["path"]].size))[:20:2]
    actual = setup_detector(PUBLISHED[use](**settings)).score(
        Batch.of(images[r["path"]] for r in rows)
    )
    assert actual == pytest.approx([float(r[column]) for r in rows], abs=0.01)


@pytest.mark.parametrize("name", NETWORKS)
def test_any_size_of_image_gives_an_input(name):
    preprocessor = PUBLISHED[name]().get_preprocessor()
    for size in [(1, 1), (3, 9000), (13, 700)]:
        assert preprocessor(Image.new("RGB", size)).size > 0


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK_CONTRACT_CASES else pytest.mark.slow)
        for name in CASES
    ],
)
def test_the_contract_holds(name, monkeypatch):
    seeded.truncate_transformers(monkeypatch)
    aigc_bench.assert_contract(create_seeded_detector(name))


@pytest.mark.parametrize("name", HUB_PRESETS)
def test_a_hub_preset_gives_the_probability_of_transformers_pipeline(name):
    import transformers

    detector = setup_detector(create_seeded_detector(name))
    images = seeded.load_images([(451, 399), (256, 256), (40, 90)])
    outputs = transformers.pipeline("image-classification", detector.source, device="cpu")(images)
    expected = [
        x["score"] for output in outputs for x in output if x["label"] in ("artificial", "ai")
    ]
    actual = [prediction.probability for prediction in detector.assess(Batch.of(images))]
    assert actual == pytest.approx(expected, abs=1e-5)


def test_d3_shuffles_whole_patches_by_the_images_seed():
    patch_numbers = torch.arange(16).view(4, 4, 1).expand(4, 4, 3)
    pixels = patch_numbers.repeat_interleave(14, 0).repeat_interleave(14, 1)
    shuffled = shuffle_patches(pixels, seed=5)
    expected = np.random.default_rng(5).permutation(16).reshape(4, 4)
    assert np.array_equal(shuffled[..., 0], np.kron(expected, np.ones((14, 14))))
    assert not torch.equal(shuffled, shuffle_patches(pixels, seed=6))


def test_ladeda_takes_each_checkpoints_own_input_filter():
    defaults = {"wildrf": "npr", "tiny-wildrf": "left_diag", "tiny-forensynths": "npr"}
    for variant, name in defaults.items():
        assert PUBLISHED["ladeda"](variant=variant).get_network_options() == {"input_filter": name}
    impulse = torch.zeros(1, 3, 3, 3)
    impulse[:, :, 1, 1] = 1
    kernel = apply_input_filter("right_diag", impulse)[0, 0].flip(0, 1)
    assert kernel.tolist() == [[-2, -1, 0], [-1, 0, 1], [0, 1, 2]]


def test_aquaforge8_has_the_dual_towers_default_input():
    for size in [(451, 399), (200, 201), (90, 130)]:
        image = make_image(0, size)
        expected = Settings().tower_input(image)
        assert np.array_equal(PUBLISHED["aquaforge8"].preprocessor(image), expected)


def test_aquaforge8_refuses_a_checkpoint_trained_on_other_inputs():
    config = {"policy_mode": "band", "crop_side": None, "nominal_side": 512}
    torch.save({"tower_state_dicts": [], "config": config}, "band.pth")
    with pytest.raises(PluginError, match=r"band\.pth was trained with .*'band'"):
        setup_detector(PUBLISHED["aquaforge8"](checkpoint="band.pth"))


def test_the_padded_crop_is_torchvisions():
    for width, height in np.random.default_rng(0).integers(2, 30, (60, 2)).tolist():
        image = make_image(0, (width, height))
        assert np.array_equal(PaddedCrop(16)(image), transforms.CenterCrop(16)(image))


@pytest.mark.parametrize("name", ["corvi", "npr"])
def test_tiles_give_the_logit_of_the_whole_image(name, monkeypatch):
    detector = setup_detector(create_seeded_detector(name))
    batch = Batch.of(seeded.load_images([(203, 9), (10, 205)] if name == "corvi" else [(301, 230)]))
    whole = detector.score(batch).tolist()
    monkeypatch.setattr(resnets, "MAX_TILE_PIXELS", 110)
    assert detector.score(batch).tolist() == pytest.approx(whole, rel=1e-5)


def test_univfd_and_every_rine_share_one_pass_and_bf16_keeps_their_order(monkeypatch):
    seeded.truncate_transformers(monkeypatch)
    detectors = [create_seeded_detector("rine/4class"), create_seeded_detector("rine/ldm")]
    torch.save(
        {"weight": seeded.make_seeded_tensor("w", (1, 768)), "bias": torch.ones(1)}, "fc.pth"
    )
    detectors.append(PUBLISHED["univfd"](checkpoint="fc.pth", backbone=detectors[0].backbone))
    passes, embed = [], Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, x: passes.append(len(x)) or embed(self, x))
    actual = {}
    for precision in ("fp32", "bf16"):
        runtime, batch = (
            Runtime(precision=precision),
            Batch.of(seeded.load_images([(240, 240)] * 2)),
        )
        actual[precision] = np.array(
            [
                setup_detector(detector, runtime).score(batch).tolist()
                for detector in detectors[::-1]
            ]
        )
    assert passes == [2, 2] and actual["bf16"] == pytest.approx(actual["fp32"], abs=0.2)


def test_another_detectors_checkpoint_is_refused_by_name():
    torch.save({"model": {"fc.weight": torch.ones(1, 3)}}, "other.pth")
    for name in NETWORKS:
        files = dict.fromkeys(PUBLISHED[name]().get_overrides(), "other.pth")
        with pytest.raises(PluginError, match=r"other\.pth"):
            setup_detector(PUBLISHED[name](**files))


def get_builder_or_name(name):
    """Variants with one builder have the same network, so one seeded case covers them."""
    return name if name in HUB_PRESETS else get_builder(name)


def test_cards_name_known_lineages_and_claim_only_checks_that_exist():
    sources = load_registry().sources
    known = {entry["lineage"] for entry in load_lineage_table()}
    for name, card in load_cards().items():
        assert {resolve_lineage(generator) for generator in card.trained_on or ()} <= known
        is_seeded = get_builder_or_name(name) in map(get_builder_or_name, CASES)
        assert card.known_outputs if card.verified == "authors' weights" else is_seeded
        for source in [m.benchmark for m in card.published if m.benchmark.startswith("bench:")]:
            benchmark, subset = source.split("/")
            assert subset in sources[benchmark].subsets


def test_detectors_trained_on_community_forensics_have_seen_styleswin():
    for name in ("community-forensics/384", "community-forensics/224", "gapl"):
        assert resolve_lineage("StyleSwim") in load_cards()[name].trained_on


def test_the_manuals_table_is_current():
    manual = (ROOT / "docs/detectors.md").read_text()
    assert with_current_table(manual) == manual


def test_list_shows_each_variants_card(cli):
    listed = {entry["name"]: entry for entry in json.loads(cli("list", "detectors", "--json")[1])}
    assert [card["variant"] for card in listed["rine"]["cards"]] == ["4class", "2class", "ldm"]
    text = " ".join(cli("list", "detectors")[1].split())
    assert "not for commercial use" in text and "size not known" not in text
    assert "genimage: 1.2 GB; trained on sd_vae; checked with seeded weights" in text
    sizes = [listed[name]["cards"][0]["download_size"] for name in ("univfd", "drct", "safe")]
    assert sizes == ["1.7 GB", "4.2 GB", "about 5.8 MB"]


def test_a_custom_checkpoint_does_not_get_the_authors_training_set():
    own = create_seeded_detector("npr")
    assert own.model_card().trained_on is None and "local file" in own.model_card().caveat
    assert own.model_copy(update={"trained_on": ["sdxl"]}).seen_lineages() == ["sdxl"]
    assert PUBLISHED["npr"]().seen_lineages() == ["gan_progan"]


@needs_shared
def test_a_run_keeps_the_published_input_and_skips_what_it_cannot_get(real_weights, data, run):
    actual = run(
        "prepare: [{use: window, size: 16}]\n"
        "detectors: [{use: ferretnet, variant: s}, {use: safe, optional: true}]",
        limit=6,
    )
    ferretnet, safe = actual.record.rows
    assert (ferretnet.status, safe.status) == ("ok", "skipped")
    assert ferretnet.card.verified == "authors' weights"
    assert ferretnet.input.small_images_are == "padded with black"
    whole = run("detectors: [{use: ferretnet, variant: s}]", cache="other", limit=6)
    assert whole.scores["score"] == actual.scores["score"]


@needs_shared
def test_a_model_directory_stands_alone_and_keeps_its_card(real_weights, monkeypatch, data, run):
    suite = Path("s.yaml")
    suite.write_text("data: data\ndetectors: [{use: ferretnet, as: f, variant: s}]")
    aigc_bench.train(suite, detector="f", out="model", workers=0, limit=12)
    monkeypatch.delenv("AIGC_BENCH_WEIGHTS")
    (detector,) = run(
        "limit: 8\ndetectors: [{model: model}]", data=ROOT / "suites/sampler"
    ).record.rows
    assert detector.status == "ok" and detector.card == load_cards()["ferretnet/s"]


@needs_shared
def test_the_weights_commands(real_weights, cli, monkeypatch):
    status, out, _ = cli("weights", "download", "published", "--detector", "ferretnet-s")
    assert status == 0 and " kB" in out
    status, out, _ = cli("weights", "download", "published", "--detector", "b-free")
    assert status == 1 and "not for commercial use" in out

    shutil.copy(next((SHARED / "weights").rglob("ferretnet-s*.pth")), "copy.pth")
    verify = ("weights", "verify", "ferretnet", "--set", "ferretnet.variant=s")
    status, out, _ = cli(*verify, "--set", "ferretnet.checkpoint=copy.pth")
    assert status == 0 and "4 of 4" in out
    monkeypatch.setattr(PaddedCrop, "__call__", lambda _, image: np.asarray(image)[:256, :256])
    assert cli(*verify)[0] == 1
    assert "no outputs are known" in cli("weights", "verify", "npr")[2]


def test_a_hub_preset_loads_without_printing(capfd):
    detector = create_seeded_detector("sdxl-detector")
    capfd.readouterr()
    setup_detector(detector)
    assert capfd.readouterr() == ("", "")
