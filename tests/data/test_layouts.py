"""A small copy of each published layout."""

import io
import itertools
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aigc_bench
from aigc_bench.data.dataset import get_image_refs, load_dataset
from aigc_bench.suite.load import load_data_suite
from support import make_image, save_image, write_text

_seeds = itertools.count()


def write_images(*paths, size=(40, 32)):
    for path in paths:
        save_image(make_image(next(_seeds), size), Path("d", path))


def encode_png():
    file = io.BytesIO()
    make_image(next(_seeds)).save(file, "PNG")
    return file.getvalue()


def load(path="d", **changes):
    return load_dataset(load_data_suite(path, [], **changes), Path("cache"))


def read_rows(path="d", **changes):
    """Returns each image as `label generator lineage split paired`, without what is empty."""
    columns = ["label", "generator", "lineage", "split", "paired"]
    rows = load(path, **changes).images.select(columns).to_pylist()
    # Part of a dataset's train serves as val.
    return sorted(" ".join(filter(None, row.values())).replace(" val", " train") for row in rows)


def write_genimage():
    for top in ("ADM/imagenet_ai_0508_adm", "stable_diffusion_v_1_4"):
        write_images(*(f"{top}/{s}/{c}/0.png" for s in ("train", "val") for c in ("ai", "nature")))
    return [
        f"{kind}{split}{paired}"
        for kind, paired in [
            ("fake ADM pixel_unet ", ""),
            ("fake stable_diffusion_v_1_4 sd_vae ", ""),
            ("real ", " ADM"),
            ("real ", " stable_diffusion_v_1_4"),
        ]
        for split in ("test", "train")
    ]


def write_foren_synths():
    for top in ("test/progan/cat", "test/progan/train", "test/biggan", "train/car", "train/train"):
        write_images(f"{top}/0_real/0.png", f"{top}/1_fake/0.png")
    return [
        *("fake biggan gan_biggan test", "fake progan gan_progan test"),
        *("real test biggan", "real test progan"),
        *("fake progan gan_progan test", "real test progan"),
        *["fake progan gan_progan train", "real train progan"] * 2,
    ]


def write_universal_fake_detect():
    write_images(*(f"diffusion_datasets/{name}/0_real/0.png" for name in ("imagenet", "laion")))
    write_images(
        *(f"diffusion_datasets/{name}/1_fake/0.png" for name in ("guided", "ldm_200", "dalle"))
    )
    return [
        *("fake dalle vqgan test", "fake guided pixel_unet test", "fake ldm_200 sd_vae test"),
        *("real imagenet test guided", "real laion test dalle|ldm_200"),
    ]


def write_synthbuster():
    write_images(
        "synthbuster/dalle2/0.png", "synthbuster/stable-diffusion-xl/0.png", "real_RAISE_1k/0.tif"
    )
    return [
        *("fake dalle2 unknown:dalle test", "fake stable-diffusion-xl sdxl_vae test"),
        "real real_RAISE_1k test",
    ]


def write_cifake():
    write_images(
        *(f"{s}/{c}/0.jpg" for s in ("train", "test") for c in ("REAL", "FAKE")), size=(32, 32)
    )
    return [
        f"{k} {s}" for k in ("fake stable-diffusion-1-4 sd_vae", "real") for s in ("test", "train")
    ]


def write_chameleon():
    write_images("Chameleon/test/0_real/0.jpg", "Chameleon/test/1_fake/0.jpg")
    return ["fake Chameleon unknown:chameleon test", "real test Chameleon"]


def write_wildfake():
    header = "Generator,Architecture,Weight,Category,IsAdvanced,IsFake,Image_path,Num\n"
    for subset, cells, path in [
        ("real_wukong", "Real,wukong,wukong,wukong,0,0", "Real/wukong/0.jpg"),
        (
            "dalle3",
            "Diffusion_based,DALLE,DALLE,DALLE,1,1",
            "Diffusion_based/DALLE/Advanced/x/0.png",
        ),
        (
            "sdxl",
            "Diffusion_based,SD,originalSD,x,1,1",
            "Diffusion_based/SD/originalSD/Advanced/0.png",
        ),
        ("GigaGAN", "GAN_based,GigaGAN,GigaGAN,x,1,1", "GAN_based/Advanced/GigaGAN/0.png"),
    ]:
        write_images(f"Images/{path}")
        write_text(Path(f"d/label_csv_files/{subset}.csv"), f"{header}{cells},./{path},1\n")
    write_text(
        Path("d/label_csv_files/ddim.csv"), header + "D,DDIM,DDIM,x,0,1,./not/downloaded.png,1\n"
    )
    return [
        *("fake GigaGAN gan_gigagan test", "fake dalle3 unknown:dalle test"),
        *("fake sdxl sdxl_vae test", "real wukong test"),
    ]


def write_sid_set():
    write_images(
        *(f"validation/{name}/0.png" for name in ("real", "full_synthetic", "tampered", "masks"))
    )
    return ["fake full_synthetic flux1_vae test", "real test"]


def write_sid_set_parquet():
    images = [{"bytes": encode_png(), "path": None} for _ in range(3)]
    Path("d/data").mkdir(parents=True)
    table = pa.table(
        {"img_id": list("abc"), "mask": images[::-1], "image": images, "label": [0, 1, 2]}
    )
    pq.write_table(table, "d/data/validation-00000-of-00001.parquet", row_group_size=2)
    return ["fake full_synthetic flux1_vae test", "real test"]


def write_community_forensics():
    Path("d").mkdir()
    columns = {
        "image_data": [encode_png(), encode_png()],
        "model_name": ["FLUX-dev"] * 2,
        "label": [1, 0],
    }
    columns |= {"real_source": ["coco"] * 2, "split": ["CompEval"] * 2, "resolution": [[4, 3]] * 2}
    pq.write_table(pa.table(columns), "d/0.parquet")
    return ["fake FLUX-dev flux1_vae test", "real test FLUX-dev"]


def write_ntire():
    write_images(
        "shard_0/images/a.jpg",
        "shard_0/images/b.jpg",
        "val_images/val_images/a.jpg",
        "val_images_hard/a.jpg",
    )
    write_text(Path("d/shard_0/labels.csv"), ",image_name,label\n0,a.jpg,0\n1,b.jpg,1\n")
    header = "image_name,label,is_distorted,distortions,distortion_scales\n"
    write_text(Path("d/val_labels.csv"), header + "a.jpg,1,1,\"['jpeg', 'blur']\",[1]\n")
    write_text(Path("d/val_hard_labels.csv"), header + "a.jpg,0,0,[],[]\n")
    return [f"{kind} {s}" for kind in ("fake unknown:unnamed", "real") for s in ("test", "train")]


def write_rigid_paper():
    write_images(
        "ImageNet/ADM-G/0.png",
        "ImageNet/LDM/0.png",
        "ImageNet/DiT-XL-2/0.png",
        "ImageNet/real/0.png",
    )
    return [
        "fake ADM-G pixel_unet test",
        "fake DiT-XL-2 sd_vae test",
        "fake LDM vqgan test",
        "real test",
    ]


def write_guided_diffusion_batches():
    Path("d").mkdir()
    for name in (
        "VIRTUAL_lsun_bedroom256",
        "admnet_dropout_lsun_bedroom",
        "biggan_deep_trunc1_imagenet256",
    ):
        np.savez(f"d/{name}.npz", np.stack([make_image(next(_seeds))]), np.array([7]))
    return ["fake ADM pixel_unet test", "fake biggan gan_biggan test", "real lsun_bedroom test"]


def write_generic_tree():
    write_images(
        "banner.png", "Real/0.JPG", "AI_generated/mine/cats/0.png", "AI_generated/SD 1.5/0.png"
    )
    for junk in ("Real/._0.jpg", "Real/.DS_Store", "Real/Thumbs.db", "__MACOSX/0.png"):
        write_text(Path("d", junk), "junk")
    return ["fake SD 1.5 sd_vae test", "fake mine unknown:mine test", "real test"]


DIRECTORY_LAYOUTS = [
    write_genimage,
    write_foren_synths,
    write_universal_fake_detect,
    write_synthbuster,
    write_cifake,
    write_chameleon,
    write_wildfake,
]
DIRECTORY_LAYOUTS += [write_sid_set, write_ntire, write_rigid_paper, write_generic_tree]
LAYOUTS = [
    *DIRECTORY_LAYOUTS,
    write_sid_set_parquet,
    write_community_forensics,
    write_guided_diffusion_batches,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_its_index(layout):
    expected = sorted(layout())
    assert read_rows() == expected
    for out in ("index/m.csv", "index/m.parquet"):
        aigc_bench.index("d", out=out)
        assert read_rows(out) == expected


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("layout", DIRECTORY_LAYOUTS)
def test_layout_inside_an_archive(layout, kind):
    expected = sorted(layout())
    fingerprint = load().compute_fingerprint()
    archive = shutil.make_archive("download", kind, "d")
    shutil.rmtree("d")
    assert read_rows(archive) == expected and load(archive).compute_fingerprint() == fingerprint


def test_progans_train_category_is_not_a_split():
    write_foren_synths()
    assert {row.split()[-1] for row in read_rows("d/test") if row.startswith("fake")} == {"test"}
    assert len(load("d/test").images["split"].unique()) == 1


def test_one_generators_directory_keeps_its_name():
    write_genimage()
    expected = ["fake ADM pixel_unet test", "real test ADM"]
    assert read_rows("d/ADM/imagenet_ai_0508_adm/val") == expected


@pytest.mark.parametrize("write_npz", [np.savez, np.savez_compressed])
def test_npz_pixels_are_exact(write_npz):
    pixels = np.stack([make_image(seed) for seed in range(3)])
    write_npz("iddpm_imagenet64.npz", pixels)
    images = load("iddpm_imagenet64.npz").images.sort_by("path")
    assert np.array_equal([ref.decode() for ref in get_image_refs(images)], pixels)


def test_bare_numbers_need_a_mapping_or_metadata(cli):
    table = pa.table(
        {
            "image": [{"bytes": encode_png()}, {"bytes": encode_png()}, {"bytes": encode_png()}],
            "label": [0, 0, 1],
        }
    )
    pq.write_table(table, "bare.parquet")
    status, _, err = cli("data", "audit", "bare.parquet")
    assert status == 2 and "--labels" in err
    assert (
        "2 real and 1 generated"
        in cli("data", "audit", "bare.parquet", "--labels", "0=real,1=fake")[1]
    )
    features = {"info": {"features": {"label": {"names": ["FAKE", "REAL"]}}}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), "named.parquet"
    )
    assert "1 real and 2 generated" in cli("data", "audit", "named.parquet")[1]


def test_directory_order_never_gives_labels():
    write_images("0/a.png", "1/a.png", "1/b.png")
    with pytest.raises(aigc_bench.InputError, match="no directory name says"):
        read_rows()
    assert [row[:4] for row in read_rows(labels={0: "fake", 1: "real"})] == ["fake", "real", "real"]


def test_a_third_class_is_reported_and_joins_only_on_request(cli):
    write_sid_set()
    assert "1 tampered" in " ".join(cli("data", "audit", "d")[1].split())
    assert len(read_rows(labels={"tampered": "fake"})) == 3


def test_webdataset_shards():
    with tarfile.open("shard-000.tar", "w") as archive:
        for name, data in [
            *(("a.png", encode_png()), ("a.json", b'{"label": "fake", "generator": "sdxl"}')),
            *(("b.png", encode_png()), ("b.cls", b"real\n")),
        ]:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    assert read_rows("shard-000.tar") == ["fake sdxl sdxl_vae test", "real test"]


def test_sources_combine_and_can_be_plugins(run):
    write_images("renders/0.png", "camera/0.png", "listed/0.png")
    write_text(
        Path("d/listed/m.jsonl"), '{"Path": "0.png", "label": "FAKE", "generator": "adm"}\n\n'
    )
    plugin = write_text(
        Path("mine.py"),
        "from aigc_bench import Source, hookimpl\n"
        "class Camera(Source):\n"
        "    def records(self, cache): return [{'path': '0.png', 'label': 'real'}]\n"
        "@hookimpl\n"
        "def aigc_bench_sources(): return {'camera': Camera}\n",
    )
    suite = write_text(
        Path("s.yaml"),
        "lineages: {My Model: SD-VAE}\n"
        "data: [{path: d/renders, label: fake, generator: my_model}, d/listed/m.jsonl,"
        " {use: camera, path: d/camera}]",
    )
    assert read_rows(suite, plugins=[plugin]) == [
        "fake adm pixel_unet test",
        "fake my_model sd_vae test",
        "real test",
    ]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.npz", "a.parquet"])
def test_a_damaged_container_is_named(name):
    with pytest.raises(aigc_bench.InputError, match=rf"{name}.*Download it again"):
        read_rows(write_text(Path(name), "not one" * 200))
