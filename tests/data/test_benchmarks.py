"""Each benchmark, as a small copy in its published packaging, from its name to a leaderboard."""

import io
import itertools
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aigc_bench import InputError
from aigc_bench.data.benchmarks import BENCHMARKS
from aigc_bench.data.dataset import load_dataset
from aigc_bench.suite.load import load_data_suite
from support import make_image, write_text

_seeds = itertools.count()
NTIRE = "deepfakesMSU/NTIRE-RobustAIGenDetection-"


def encode_png():
    file = io.BytesIO()
    make_image(next(_seeds)).save(file, "PNG")
    return file.getvalue()


def build_zip(*images, **texts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in {**{name: encode_png() for name in images}, **texts}.items():
            archive.writestr(name, data)
    return file.getvalue()


def build_tar(*images):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name in images:
            entry, data = tarfile.TarInfo(name), encode_png()
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def build_parquet(label, image="image", names=None, **columns):
    images = [
        encode_png() if image == "image_data" else {"bytes": encode_png(), "path": None}
        for _ in label
    ]
    table = pa.table({image: images, "label": label, **columns})
    if names:
        features = {"info": {"features": {"label": {"names": names}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def list_paths(*directories):
    return [
        f"{directory}/{label}/0.png" for directory in directories for label in ("0_real", "1_fake")
    ]


def save_manual_download(name, files):
    for path, data in files.items():
        target = Path("cache/downloads/benchmarks", name, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)


# Each returns its test images as `label generator lineage paired`, and the files that they need.


def create_aigibench(server):
    files = {f"test/{n}.zip": build_zip(*list_paths(n)) for n in ("FLUX1-dev", "BLIP", "SimSwap")}
    files |= {
        f"{s}/{n}.zip": build_zip(*list_paths(n))
        for s in ("train", "val")
        for n in ("car", "sdv1.4")
    }
    server.repositories["HorizonTEL/AIGIBench"] = files
    fakes = ["fake BLIP sd_vae", "fake FLUX1-dev flux1_vae", "fake SimSwap simswap"]
    real_images = ["real BLIP", "real FLUX1-dev", "real SimSwap"]
    return fakes + real_images, ["test/BLIP.zip", "test/FLUX1-dev.zip", "test/SimSwap.zip"]


def create_chameleon(server):
    save_manual_download("chameleon", {"Chameleon.zip": build_zip(*list_paths("Chameleon/test"))})
    return ["fake Chameleon unknown:chameleon", "real Chameleon"], []


def create_cifake(server):
    server.repositories["dragonintelligence/CIFAKE-image-dataset"] = {
        f"data/{split}-00000-of-00001.parquet": build_parquet([0, 0, 1])
        for split in ("train", "test")
    }
    images = [*["fake stable-diffusion-1-4 sd_vae"] * 2, "real"]
    return images, ["data/test-00000-of-00001.parquet"]


def build_community_shard(label, model_name, architecture, split):
    columns = {"model_name": model_name, "architecture": architecture}
    columns |= {"real_source": ["coco"] * len(label), "split": [split] * len(label)}
    return build_parquet(label, "image_data", **columns)


def create_community_forensics_eval(server):
    shard = build_community_shard(
        [1, 0, 1], ["FLUX-dev", "FLUX-dev", "Dalle3"], ["LatDiff", "", "X"], "test"
    )
    name = "data/CompEval-00000-of-00413.parquet"
    server.repositories["OwensLab/CommunityForensics-Eval"] = {name: shard, "README.md": b"Card"}
    return ["fake Dalle3 unknown:dalle", "fake FLUX-dev flux1_vae", "real FLUX-dev"], [name]


def create_community_forensics_small(server):
    models = ["a/dreamy", "b/midjourney-v4-diffusion", "c/ddpm-cats"]
    files = {
        "data/HFCF_small_0.parquet": build_community_shard(
            [1] * 3, models, ["LatDiff"] * 2 + ["PixDiff"], "train"
        ),
        "data/HFCF_small_1.parquet": build_community_shard([0], ["COCO"], ["Real"], "train"),
    }
    server.repositories["OwensLab/CommunityForensics-Small"] = files
    lineages = ["sd_vae", "sd_vae", "pixel_unet"]
    return [*map("fake {} {}".format, models, lineages), "real COCO"], list(files)


def create_forensynths(server):
    server.repositories["sywang/CNNDetection"] = {
        "CNN_synth_testset.zip": build_zip(
            *list_paths("progan/cat", "progan/train", "cyclegan/apple", "imle")
        ),
        "progan_val.zip": build_zip(*list_paths("car", "train")),
        "progan_train.7z.001": b"7z",
    }
    fakes = ["fake cyclegan gan_translation", "fake imle cascaded_refinement"]
    fakes += ["fake progan gan_progan"] * 2
    real_images = ["real cyclegan", "real imle", "real progan", "real progan"]
    return fakes + real_images, ["CNN_synth_testset.zip"]


def create_genimage(server):
    tops = ("ADM/imagenet_ai_0508_adm", "stable_diffusion_v_1_4/imagenet_ai_0419_sdv4")
    paths = itertools.product(tops, ("train", "val"), ("ai/0.png", "nature/0.JPEG"))
    save_manual_download("genimage", {"/".join(path): encode_png() for path in paths})
    fakes = ["fake ADM pixel_unet", "fake stable_diffusion_v_1_4 sd_vae"]
    return [*fakes, "real ADM", "real stable_diffusion_v_1_4"], []


def create_itw_sm(server):
    rows = "file_name,label,target,platform\n0_real/a.jpg,0_real,0,X\n1_fake/b.jpg,1_fake,1,X\n"
    files = {
        "0_real/a.jpg": encode_png(),
        "1_fake/b.jpg": encode_png(),
        "metadata.csv": rows.encode(),
    }
    server.repositories["dkarageo/itw-sm"] = files
    return ["fake unknown:unnamed", "real"], list(files)


def create_ntire_2026(server):
    rows = b"image_name,label,is_distorted\na.jpg,0,1\nb.jpg,1,0\nc.jpg,1,1\n"
    for name, directory in (("test-public", "test_images"), ("val", "val_images")):
        server.repositories[NTIRE + name] = {
            f"{directory}.zip": build_zip(*(f"{directory}/{letter}.jpg" for letter in "abc")),
            directory.replace("images", "labels.csv"): rows,
        }
    labels = {"shard_0/labels.csv": ",image_name,label\n0,a.jpg,0\n1,b.jpg,1\n"}
    shard = build_zip("shard_0/images/a.jpg", "shard_0/images/b.jpg", **labels)
    server.repositories[NTIRE + "train"] = {"shard_0.zip": shard}
    return [*["fake unknown:unnamed"] * 2, "real"], ["test_images.zip", "test_labels.csv"]


def create_openfake(server):
    columns = {"model": ["pexels", "sd-3.5", "imagen-4.0"], "prompt": ["A cat"] * 3}
    server.repositories["ComplexDataLab/OpenFake"] = {
        f"{name}-00000-of-00001.parquet": build_parquet(["real", "fake", "fake"], **columns)
        for name in ("core/test", "core/train", "reddit/test")
    }
    images = ["fake imagen-4.0 unknown:imagen", "fake sd-3.5 sd3_vae", "real pexels"]
    return images, ["core/test-00000-of-00001.parquet"]


def create_rigid_paper(server):
    save_manual_download(
        "rigid-paper", {f"{name}/0.png": encode_png() for name in ("real", "LDM", "MaskGIT")}
    )
    return ["fake LDM vqgan", "fake MaskGIT vqgan", "real"], []


def create_rrdataset(server):
    prefixes = {"original": "", "transfer": "transfer_", "redigital": "redigital_"}
    server.plain["RRDataset_test.tar.gz"] = build_tar(
        *(f"RRDataset_final/{s}/{c}/{prefixes[s]}1.png" for s in prefixes for c in ("real", "ai"))
    )
    server.plain["RRDataset_original_train_val.tar.gz"] = build_tar(
        *(
            f"RRDataset_original_train_val/{split}/{label}/1.png"
            for split in ("train", "val")
            for label in ("real", "ai")
        )
    )
    return ["fake unknown:unnamed"] * 3 + ["real"] * 3, ["RRDataset_test.tar.gz"]


def create_sid_set(server):
    columns = {"img_id": list("abc"), "mask": [None, None, {"bytes": encode_png()}]}
    server.repositories["saberzl/SID_Set"] = {
        f"data/{split}-00000-of-00001.parquet": build_parquet([0, 1, 2], **columns)
        for split in ("train", "validation")
    }
    return ["fake full_synthetic flux1_vae", "real"], ["data/validation-00000-of-00001.parquet"]


def create_so_fake_ood(server):
    columns = {"generator": [None, "inpainter", "recraft-v3"], "filename": ["a.png"] * 3}
    shard = build_parquet([0, 1, 2], names=["REAL", "TAMPERED", "FULL_SYNTHETIC"], **columns)
    name = "data/test_image-00000-of-00046.parquet"
    server.repositories["saberzl/So-Fake-OOD"] = {name: shard}
    return ["fake recraft-v3 unknown:recraft", "real"], [name]


def create_synthbuster(server):
    names = ("firefly", "glide", "stable-diffusion-2", "stable-diffusion-xl")
    server.plain["synthbuster.zip"] = build_zip(*(f"synthbuster/{name}/0.png" for name in names))
    server.plain["real_RAISE_1k.zip"] = build_zip("real_RAISE_1k/0.png")
    lineages = ["unknown:firefly", "pixel_unet", "sd_vae", "sdxl_vae"]
    return [*map("fake {} {}".format, names, lineages), "real real_RAISE_1k"], list(server.plain)


def create_universalfakedetect(server):
    images, files = create_forensynths(server)
    directories = (
        "imagenet/0_real",
        "laion/0_real",
        "guided/1_fake",
        "dalle/1_fake",
        "ldm_200/1_fake",
    )
    archive = build_zip(*(f"diffusion_datasets/{directory}/0.png" for directory in directories))
    server.plain["diffusion_datasets.zip"] = archive
    images += ["fake dalle vqgan", "fake guided pixel_unet", "fake ldm_200 sd_vae"]
    return [*images, "real imagenet guided", "real laion dalle|ldm_200"], [*files, *server.plain]


def create_wildfake(server):
    header = "Generator,Architecture,Weight,Category,IsAdvanced,IsFake,Image_path,Num\n"
    rows = {
        "real_coco": "Real,coco,coco,coco,0,0,./Real/coco/val/0.jpg",
        "mjv5": "D,Midjourney,mjv5,mjv5,1,1,./Diffusion_based/Midjourney/Advanced/mj_v5/0.jpg",
        "lora": "D,SD,SDwithAdaptor,lora,0,1,./Diffusion_based/SD/SDwithAdaptor/lora/0.jpg",
    }
    files = {
        f"label_csv_files/{name}.csv": f"{header}{row},1".encode() for name, row in rows.items()
    }
    files["Images/Real/coco.zip"] = build_zip("coco/val/0.jpg")
    files["Images/Diffusion_based/Midjourney/Advanced/part_1.zip"] = build_zip("0.jpg")
    files["Images/Diffusion_based/SD/SDwithAdaptor.zip"] = build_zip("SDwithAdaptor/lora/0.jpg")
    save_manual_download("wildfake", files)
    return ["fake SDwithAdaptor_lora sd_vae", "fake mjv5 unknown:midjourney", "real coco"], []


def create_wildrf(server):
    directories = ("train", "val", "test/reddit", "test/twitter")
    server.plain["WildRF.zip"] = build_zip(*list_paths(*(f"WildRF/{name}" for name in directories)))
    return ["fake unknown:unnamed"] * 2 + ["real"] * 2, ["WildRF.zip"]


def describe_images(images, columns=("label", "generator", "lineage", "paired")):
    return sorted(" ".join(filter(None, r.values())) for r in images.select(columns).to_pylist())


def load_images(data, for_training=False, **changes):
    suite = load_data_suite(data, [], **changes)
    return load_dataset(suite, Path("cache").absolute(), None, for_training=for_training).images


@pytest.mark.parametrize("name", BENCHMARKS)
def test_from_its_name_to_a_leaderboard(name, server, run):
    expected, files = globals()["create_" + name.replace("-", "_")](server)
    result = run(data=f"bench:{name}")
    assert describe_images(result.scores) == sorted(expected)
    assert set(result.scores["split"].to_pylist()) == {"test"}
    fakes = sum(image.startswith("fake") for image in expected)
    first = result.leaderboard[0]
    assert (first["n_real"], first["n_fake"]) == (len(expected) - fakes, fakes)
    assert sorted(file for file, _ in server.sent) == sorted(files)
    # The second time needs no server.
    server.reset()
    assert describe_images(load_images(f"bench:{name}")) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "fitted_on"),
    [
        ("aigibench", {"ProGAN", "sdv1.4"}),
        ("cifake", {"stable-diffusion-1-4"}),
        ("forensynths", {"progan"}),
        ("genimage", {"stable_diffusion_v_1_4"}),
        ("ntire-2026", {""}),
        ("openfake", {"sd-3.5", "imagen-4.0"}),
        ("rrdataset", {""}),
        ("sid-set", {"full_synthetic"}),
        ("wildrf", {""}),
    ],
)
def test_training_adds_train_and_leaves_test_as_it_is(name, fitted_on, server):
    expected, _ = globals()["create_" + name.replace("-", "_")](server)
    save_manual_download(
        "forensynths", {f"train/{path}": encode_png() for path in list_paths("car", "train")}
    )
    images = load_images(f"bench:{name}", for_training=True).to_pylist()
    test = pa.Table.from_pylist([image for image in images if image["split"] == "test"])
    assert describe_images(test) == sorted(expected)
    fitted = [image for image in images if image["split"] != "test"]
    assert {image["generator"] for image in fitted if image["label"] == "fake"} == fitted_on
    assert {image["label"] for image in fitted} == {"real", "fake"}


def test_a_detector_that_needs_a_fit_downloads_the_train_split(server, check):
    create_cifake(server)
    check(data="bench:cifake", detectors=["learner"])
    assert len(server.sent) == 2


def test_the_test_split_of_sid_set_is_downloaded(server):
    server.plain["test.zip"] = build_zip("test/real/0.png", "test/full_synthetic/0.png")
    assert describe_images(load_images("bench:sid-set/test")) == create_sid_set(server)[0]


def test_tampered_images_are_a_subset(server):
    create_sid_set(server), create_so_fake_ood(server)
    classes = ("real", "full_synthetic", "tampered", "masks")
    server.plain["test.zip"] = build_zip(*(f"test/{name}/0.png" for name in classes))
    for subset, generator, path_end in [
        ("sid-set/tampered", "tampered", "2"),
        ("sid-set/tampered-test", "tampered", "tampered/0.png"),
        ("so-fake-ood/tampered", "inpainter", "1"),
    ]:
        images = load_images(f"bench:{subset}")
        assert describe_images(images) == [f"fake {generator} unknown:{generator}", "real"]
        (fake,) = (row for row in images.to_pylist() if row["label"] == "fake")
        assert fake["path"].endswith(path_end)


def test_subsets_and_copies(server):
    create_forensynths(server)
    create_aigibench(server)
    assert "imle" not in " ".join(describe_images(load_images("bench:ForenSynths/8")))
    assert len(load_images("bench:aigibench/20")) == 4
    assert "test/SimSwap.zip" not in dict(server.sent)
    create_rrdataset(server)
    assert set(load_images("bench:rrdataset")["group"].to_pylist()) == {"real/1", "fake/1"}
    assert len(load_images("bench:rrdataset/transfer")) == 2
    Path("mine.zip").write_bytes(build_zip(*list_paths("test")))
    assert describe_images(load_images("bench:chameleon=mine.zip")) == create_chameleon(server)[0]
    with pytest.raises(InputError, match="unknown subset '9'"):
        load_images("bench:forensynths/9")
    with pytest.raises(InputError, match="Did you mean 'genimage'"):
        load_images("bench:genimg")


def test_split_fractions_never_divide_a_published_test_set(server, check):
    create_synthbuster(server)
    data = check("splits: {train: 0.4, val: 0.2, test: 0.4}", data="bench:synthbuster").data
    assert {group.split for group in data.counts} == {"test"}


def test_fine_tunes_are_one_unconfirmed_lineage(server, check):
    create_community_forensics_small(server)
    leaks = check(data="bench:community-forensics-small").data.leaks
    assert sorted(name.split()[0] for name in leaks.unknown) == ["pixel_unet", "sd_vae"]


def test_what_cannot_be_downloaded_is_described():
    with pytest.raises(InputError, match=r"drive\.google\.com.*Put the files in .*genimage"):
        load_images("bench:genimage")


@pytest.mark.skipif(not shutil.which("zip"), reason="the zip program is absent")
def test_a_split_zip_says_how_to_unpack_it():
    Path("d").mkdir()
    Path("big.png").write_bytes(os.urandom(150_000))
    subprocess.run(["zip", "-q", "-s", "64k", "d/adm.zip", "big.png"], check=True)
    for _ in ("with all parts", "with the first missing"):
        with pytest.raises(InputError, match=r"split zip.*7z x .*adm\.zip"):
            load_images("d")
        Path("d/adm.z01").unlink(missing_ok=True)


def test_another_package_adds_a_benchmark(server, cli):
    server.plain["mine.zip"] = build_zip("cam/0.png", "net/0.png")
    plugin = write_text(
        Path("mine.py"),
        f"""
from aigc_bench import Address, Benchmark, BenchmarkCard, Reading, Subset, hookimpl

class Mine(Benchmark):
    card = BenchmarkCard("2 images", "CC0", "Nobody, 2027", "open", "")
    subsets = {{"all": Subset("all of it", [Address("{server.url}/files/mine.zip")])}}

    @classmethod
    def read_folders(cls, directories):
        known = {{"cam": Reading("real"), "net": Reading("fake", "sdxl")}}
        return [(f, known[f.names[-1]]) for f in directories if f.is_inside("mine")]

@hookimpl
def aigc_bench_sources():
    return {{"bench:mine": Mine}}
""",
    )
    assert describe_images(load_images("bench:mine", plugins=[plugin])) == [
        "fake sdxl sdxl_vae",
        "real",
    ]
    listed = json.loads(cli("list", "benchmarks", "--json", "--plugin", plugin)[1])
    assert len(listed) == len(BENCHMARKS) + 1
    assert all(entry[key] for entry in listed for key in ("size", "licence", "citation", "access"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aigibench", "3 of its 25 generators, and lacks ProGAN"),
        ("chameleon", "2 of its 26,033 test images"),
        ("cifake", "3 of its 20,000 test images"),
        ("community-forensics-eval", "3 of its 51,836 test images"),
        ("forensynths", "3 of its 13 generators, and lacks biggan, crn, deepfake"),
        ("forensynths/8", "2 of its 8 generators"),
        ("genimage", "2 of its 8 generators"),
        ("itw-sm", "2 of its 10,000 test images"),
        ("ntire-2026", "3 of its 2,500 test images"),
        ("rrdataset", "6 of its 51,000 test images"),
        ("sid-set", "3 of its 30,000 test images"),
        ("synthbuster", "4 of its 9 generators"),
        # ldm_200 shares a row of the lineage table with these two, and must not stand in for them.
        ("universalfakedetect", "glide_50_27, ldm_100, ldm_200_cfg."),
        ("wildrf", "2 of its 3 platforms"),
    ],
)
def test_an_incomplete_copy_is_reported(name, expected, server, check):
    globals()["create_" + name.partition("/")[0].replace("-", "_")](server)
    summary = check(data=f"bench:{name}").data.notes[0]
    assert summary.startswith("This is an incomplete copy") and expected in summary


def test_a_complete_copy_may_use_aliases(check):
    names = ["biggan", "cyclegan", "deepfake", "gaugan", "progan", "stargan", "stylegan"]
    Path("copy.zip").write_bytes(build_zip(*list_paths(*names)))
    assert check(data="bench:forensynths/8=copy.zip").data.missing_generators == ["stylegan2"]
    Path("full.zip").write_bytes(build_zip(*list_paths(*names, "StyleGAN2-ADA")))
    data = check(data="bench:forensynths/8=full.zip").data
    assert not data.missing_generators and "the 8 generators" in data.notes[0]
