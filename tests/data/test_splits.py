from collections import Counter
from pathlib import Path

import pytest

import aigc_bench
import aigc_bench.sdk
from aigc_bench import InputError
from aigc_bench.data.lineages import get_lineage, load_lineage_table, resolve_lineage
from aigc_bench.data.names import normalise_name
from aigc_bench.report.data_record import count_images, list_lineages
from support import PLUGINS, make_dataset, make_image, save_image, write_text

FRACTIONS = "splits: {train: 0.4, val: 0.2, test: 0.4}"


@pytest.mark.parametrize(
    ("name", "lineage"),
    [
        ("SD 1.5", "sd_vae"),
        ("ldm", "sd_vae"),
        ("DiT", "sd_vae"),
        ("flux_1-SCHNELL", "flux1_vae"),
        ("z-image", "flux1_vae"),
        ("DALL-E 3", "unknown:dalle"),
        ("Novel", "unknown:novel"),
        ("sd-turbo", "sd_vae"),
        ("stabilityai/stable-diffusion-3.5-medium", "sd3_vae"),
        ("stable-diffusion-4", "unknown:stable-diffusion-4"),
        ("hidream-i1-full", "flux1_vae"),
        ("flux-3", "unknown:flux-3"),
        ("imagen-4.0", "unknown:imagen"),
        ("imagenet", "unknown:imagenet"),
        ("MidjourneyV7", "unknown:midjourney"),
        ("recraft-v3", "unknown:recraft"),
        ("lora", "unknown:lora"),
        ("controlnet", "unknown:controlnet"),
        ("dalle", "unknown:dalle"),
        ("Kandinsky 2.0", "kandinsky2_kl"),
        ("kandinsky-2-2-decoder", "movq"),
        ("StyleGAN3", "gan_stylegan"),
        ("illustrious", "sdxl_vae"),
        ("Hidream", "flux1_vae"),
        ("hidream-o1", "unknown:hidream-o1"),
        ("wan-video-2.5", "wan_qwen_vae"),
        ("sd-xl-v1.0-vae-fix", "sdxl_vae"),
        ("kvikontent_midjourney_v6", "sd_vae"),
        ("ADMG-ADMU", "pixel_unet"),
        ("admnet-dropout", "pixel_unet"),
        ("iDDPM-DDIM", "pixel_unet"),
        ("Consistency-set2", "pixel_unet"),
        ("DiT-XL-2-guided", "sd_vae"),
        ("Diff-ProjGAN", "gan_projected"),
        ("Unleash-Trans", "vqgan"),
        ("CAFE\u0301", "unknown:caf\u00e9"),
    ],
)
def test_names_resolve(name, lineage):
    assert get_lineage(name) == lineage


def test_lineages_in_older_records_follow_the_table():
    names = ["unknown:dalle3", "unknown:sd-turbo", "unknown:novel", "flux1_vae"]
    assert list(map(resolve_lineage, names)) == ["unknown:dalle", "sd_vae", *names[2:]]


def test_no_name_has_two_lineages():
    pairs = {
        (normalise_name(name), row["lineage"])
        for row in load_lineage_table()
        for name in filter(None, [row["generator"], *row["aliases"].split("|")])
    }
    assert max(Counter(name for name, _ in pairs).values()) == 1


def test_a_lineage_stays_in_one_split_whatever_the_seed(tmp_path, check):
    names = ("sd15", "ldm", "dit", "flux", "chroma", "sdxl", "adm", "glide", "biggan", "novel")
    make_dataset(tmp_path / "data", real_count=100, images_per_generator=3, generators=names)
    tests = set()
    for seed in range(8):
        data = check(FRACTIONS, seed=seed).data
        assigned = [list_lineages(data, split) for split in ("train", "val", "test")]
        assert all(assigned) and sum(map(len, assigned)) == 6
        assert 9 <= count_images(data, split="test", label="fake") <= 15
        assert 25 <= count_images(data, split="test", label="real") <= 55
        tests.add(tuple(assigned[2]))
    assert len(tests) > 2


def test_lineages_can_be_named(data, check):
    record = check("splits: {by: lineage, val: [SDXL-VAE], test: [flux1_vae]}").data
    assert list_lineages(record, "val") + list_lineages(record, "test") == ["sdxl_vae", "flux1_vae"]
    assert len(list_lineages(record, "train")) == 3
    with pytest.raises(InputError, match="Did you mean 'flux1_vae'"):
        check("splits: {test: [flux_vae]}")


def test_too_few_lineages_make_everything_test_and_skip_training(tmp_path, run):
    make_dataset(
        tmp_path / "data", real_count=5, images_per_generator=2, generators=("sd15", "ldm", "flux")
    )
    result = run(f"{FRACTIONS}\ndetectors: [smooth, learner]")
    assert count_images(result.record.data, split="test") == 11
    learner = result.record.rows[1]
    assert learner.status == "skipped" and "the data has 2" in learner.reason
    assert not result.failed


def test_the_default_suite_keeps_its_split_from_release_to_release():
    """Otherwise no leaderboard of it would compare with an earlier one."""
    data = aigc_bench.check("robustness", near_duplicates=False).data
    assert list_lineages(data, "test") == ["flux1_vae", "unknown:dalle"]
    assert [count_images(data, split=split) for split in ("train", "val")] == [35, 21]


@pytest.mark.parametrize("rule", [FRACTIONS, "", "splits: {by: group}", "splits: {test: [sd_vae]}"])
def test_a_source_declared_as_val_changes_no_other_split(data, rule):
    for index in range(9):
        save_image(make_image(9000 + index), Path(f"traffic/{index}.png"))
    sizes = []
    for extra in ("", ", {path: traffic, label: real, split: val}"):
        text = f"data: [{{path: data}}{extra}]\n{rule}\ndetectors: [smooth]"
        record = aigc_bench.check(write_text(Path("s.yaml"), text), plugins=[PLUGINS]).data
        sizes.append([count_images(record, split=split) for split in ("train", "val", "test")])
    assert sizes[1] == [sizes[0][0], sizes[0][1] + 9, sizes[0][2]]


def test_declared_train_and_val_are_not_renamed_or_carved():
    make_dataset(Path("a"), real_count=10, images_per_generator=10, generators=("sd15",))
    for index in range(4):
        save_image(make_image(9000 + index), Path(f"b/{('real', 'fake')[index % 2]}/{index}.png"))
    text = "data: [{path: a, split: train}, {path: b, split: val}]"
    record = aigc_bench.audit(write_text(Path("s.yaml"), text)).data
    assert [count_images(record, split=split) for split in ("train", "val", "test")] == [20, 4, 0]
