"""Directories, archives and shards give one manifest, or an error that names the file."""

import io
import json
import random
import tarfile
import unicodedata
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from aigc_bench import InputError
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.manifest import read_manifest
from aigc_bench.data.sources import Folder, Table, archives

NUMBERED_LABELS = {"0": "real", "1": "fake"}
IMAGE_STRUCT = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def encode_png(seed, side=4):
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def write_directory(root, files):
    for name, data in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(data)


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)


def write_tar(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    mode = "w:gz" if str(path).endswith(".gz") else "w"
    with tarfile.open(path, mode, format=tarfile.GNU_FORMAT) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def write_parquet(path, images, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": pa.array(images, IMAGE_STRUCT), **columns})
    pq.write_table(table, path, row_group_size=3)


def load_manifest(path, **settings):
    kind = Table if Table.recognises(str(path)) else Folder
    return read_manifest([kind(path=str(Path(path).absolute()), **settings)], Path("cache"))


def read_rows(path, **settings):
    """Returns each image's label, generator, split and pairing, by its bytes."""
    rows = load_manifest(path, **settings).images.to_pylist()
    by_content = {
        ImageRef(row["file"], row["member"]).read(): tuple(
            row[name] for name in ("label", "generator", "split", "paired")
        )
        for row in rows
    }
    assert len(by_content) == len(rows)
    return by_content


def generate_tree(rng):
    """Returns the files of a labelled tree with its levels in any order, and their true rows."""
    levels = rng.sample(["label", "generator", "split"], 3)
    generators = rng.sample(["sdxl", "dalle3", "midjourney", "flux", "mine"], 2)
    is_paired = rng.random() < 0.5
    files, expected = {}, {}
    for split in rng.choice([[""], ["train", "test"], ["train", "val", "test"]]):
        kinds = [("fake", name) for name in generators]
        for label, name in kinds + [("real", name) for name in (generators if is_paired else [""])]:
            names = {"label": label, "generator": name, "split": split}
            for _ in range(rng.randint(2, 4)):
                path = "/".join([*filter(None, map(names.get, levels)), f"{len(files)}.png"])
                files[path] = encode_png(len(files))
                generator, paired = (name, "") if label == "fake" else ("", name)
                expected[files[path]] = (label, generator, split, paired)
    return files, expected


def group_into_shards(files, expected, has_records):
    """Makes two shards of each directory. With records, its label leaves the path."""
    shards = defaultdict(list)
    for index, (path, data) in enumerate(files.items()):
        label = expected[data][0]
        parts = [
            part for part in PurePosixPath(path).parent.parts if not has_records or part != label
        ]
        shards[Path(*parts), index % 2].append((index, data, int(label == "fake")))
    return shards.items()


@pytest.mark.parametrize("seed", range(10))
def test_every_container_gives_the_same_manifest(seed):
    rng = random.Random(seed)
    files, expected = generate_tree(rng)
    write_directory("loose", files)
    write_zip("d.zip", files)
    write_tar("d.tar", files)
    write_tar("d.tar.gz", files)
    write_parquet("d.parquet", [{"bytes": data, "path": path} for path, data in files.items()])
    for path in ("loose", "d.zip", "d.tar", "d.tar.gz", "d.parquet"):
        assert read_rows(path) == expected, path
    for has_records in (False, True):
        template = rng.choice(["{}", "{:05}", "shard-{:06}", "data-{:05}-of-00002"])
        tar_root, parquet_root = Path(f"tar-{has_records}"), Path(f"parquet-{has_records}")
        for (directory, number), rows in group_into_shards(files, expected, has_records):
            stem = template.format(number)
            members = {f"{index}.image.png": data for index, data, _ in rows}
            columns = {}
            if has_records:
                members |= {f"{index}.cls": b"%d" % label for index, _, label in rows}
                columns = {"label": [label for *_, label in rows]}
            write_tar(tar_root / directory / f"{stem}.tar", members)
            images = [{"bytes": data} for _, data, _ in rows]
            write_parquet(parquet_root / directory / f"{stem}.parquet", images, **columns)
        for root in (tar_root, parquet_root):
            assert read_rows(root, labels=NUMBERED_LABELS if has_records else {}) == expected, root


@pytest.mark.parametrize("damage", ["flip", "truncate", "zero"])
@pytest.mark.parametrize("name", ["d.zip", "d.tar", "d.tar.gz"])
def test_damage_gives_the_manifest_or_an_error_that_names_the_file(name, damage):
    rng = random.Random(name + damage)
    files, _ = generate_tree(random.Random(1))
    # Zeros within a tar's last record equal its padding, so the last member must span a record.
    files[next(reversed(files))] = encode_png(0, side=64)
    (write_zip if name.endswith(".zip") else write_tar)(name, files)
    columns = ["path", "label", "generator", "split", "paired"]
    expected, data = load_manifest(name).images.select(columns), Path(name).read_bytes()
    error_count = 0
    for index in range(60):
        offset = rng.randrange(len(data))
        flipped = bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :]
        tail = {"flip": flipped, "truncate": b"", "zero": bytes(len(data) - offset)}[damage]
        write_directory(str(index), {name: data[:offset] + tail})
        try:
            assert load_manifest(f"{index}/{name}").images.select(columns) == expected, offset
        except InputError as error:
            assert name in str(error)
            error_count += 1
    assert error_count > 0


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["sdxl-000000", "sdxl-000001"], [("sdxl", "")] * 2),
        (["mine-000", "mine-001"], [("mine", "")] * 2),
        (["dalle3/00003", "dalle3/00004"], [("dalle3", "")] * 2),
        (["mine-test-000000", "mine-train-000000"], [("mine", "test"), ("mine", "train")]),
        (["ldm_100", "ldm_200"], [("ldm_100", ""), ("ldm_200", "")]),
        (["imagen-4-001", "imagen-4-002"], [("imagen-4-001", ""), ("imagen-4-002", "")]),
    ],
)
def test_shard_numbers_are_dropped_and_versions_kept(names, expected):
    write_directory("d", {"real/0.png": encode_png(9)})
    for index, name in enumerate(names):
        write_tar(f"d/fake/{name}.tar", {"0.png": encode_png(index)})
    rows = read_rows("d")
    assert [rows[encode_png(index)][1:3] for index in range(2)] == expected


def test_a_sample_with_two_images_needs_a_choice():
    members = {"a.image.png": encode_png(0), "a.mask.png": encode_png(1), "a.cls": b"fake"}
    write_tar("d/0.tar", members)
    with pytest.raises(InputError, match=r"a\.image\.png or a\.mask\.png.*--columns path="):
        read_rows("d")
    assert read_rows("d", columns={"path": "image.png"}) == {encode_png(0): ("fake", "", "", "")}


def test_a_records_label_is_a_subject_or_must_agree_with_its_directory():
    write_tar("d/real/0.tar", {"a.png": encode_png(0), "a.cls": b"417"})
    write_tar("d/sdxl/0.tar", {"a.png": encode_png(1), "a.cls": b"1"})
    with pytest.raises(InputError, match=r"sdxl/0\.tar/a\.png: the label is '1'"):
        read_rows("d")
    assert [row[:2] for row in read_rows("d", labels={"1": "fake"}).values()] == [
        ("real", ""),
        ("fake", "sdxl"),
    ]
    with pytest.raises(InputError, match="real by its directory, but fake by its record"):
        read_rows("d", labels={"1": "fake", "417": "fake"})


def test_hub_shard_names_give_only_the_split():
    write_parquet("d/real/test-00000-of-00001.parquet", [{"bytes": encode_png(0)}])
    write_parquet("d/fake/train-00000-of-00001-3fa9.parquet", [{"bytes": encode_png(1)}])
    assert list(read_rows("d").values()) == [("fake", "", "train", ""), ("real", "", "test", "")]


def test_a_subject_in_metadata_never_makes_generated_images_real():
    files = {"real/0.png": encode_png(0), "sdxl/0.png": encode_png(1)}
    write_directory("d", files | {"metadata.csv": b"file_name,label\nsdxl/0.png,nature\n"})
    with pytest.raises(InputError, match="fake by its directory, but real by its record"):
        read_rows("d")


def test_arbitrary_shard_names_are_not_generators():
    for index, name in enumerate(["first_test", "second_train"]):
        write_parquet(f"d/{name}.parquet", [{"bytes": encode_png(index)}], label=["fake"])
    assert list(read_rows("d").values()) == [("fake", "", "test", ""), ("fake", "", "train", "")]


@pytest.mark.parametrize("path", ["d", "d/test.parquet"])
def test_parquet_structs_may_refer_to_files(path):
    write_directory("d", {"images/0.png": encode_png(0), "images/1.png": encode_png(1)})
    images = [{"path": "images/0.png"}, {"path": str(Path("d/images/1.png").absolute())}]
    images += [{"bytes": encode_png(seed), "path": "0.png"} for seed in (2, 3)]
    labels = ["real", "fake"] * 2
    write_parquet("d/test.parquet", images, label=labels)
    assert read_rows(path) == {encode_png(i): (labels[i], "", "test", "") for i in range(4)}
    assert not load_manifest(path).notes


def test_tar_links_are_resolved_and_nested_archives_reported():
    write_tar("d.tar", {"real/0.png": encode_png(0), "fake/flux.zip": b"PK"})
    with tarfile.open("d.tar", "a") as archive:
        for name, kind, target in [
            ("real/1.png", tarfile.LNKTYPE, "real/0.png"),
            ("real/2.png", tarfile.SYMTYPE, "0.png"),
        ]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    manifest = load_manifest("d.tar")
    rows = manifest.images.to_pylist()
    assert [ImageRef(row["file"], row["member"]).read() for row in rows] == [encode_png(0)] * 3
    assert "d.tar/fake/flux.zip" in manifest.notes[0]


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**10, 8, 8, 3), "limit"), ((10**10, 0, 0, 3), "limit"), ((2, 8, 8, 3), "incomplete")],
)
def test_an_npz_header_must_match_its_data(shape, message):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    write_zip("adm.npz", {"arr_0.npy": stream.getvalue() + bytes(192)})
    with pytest.raises(InputError, match=rf"adm\.npz.*{message}"):
        load_manifest("adm.npz")


@pytest.mark.parametrize("name", ["d.zip", "d.tar.gz", "d.npz"])
def test_expansion_is_limited(name, monkeypatch):
    monkeypatch.setattr(archives, "MIN_EXPANSION_LIMIT_BYTES", 2**20)
    np.savez_compressed("d.npz", np.zeros((100, 100, 100, 3), np.uint8))
    write_tar("d.tar.gz", {"real/0.png": bytes(2**22)})
    with zipfile.ZipFile("d.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("real/0.png", bytes(2**22))
    with pytest.raises(InputError, match=f"{name}.*limit of 100 times"):
        load_manifest(name)
    assert not list(Path("cache").glob("unpacked/*"))


def test_zip_names_are_utf8_without_the_flag():
    write_zip("d.zip", {"fake/cafXX/0.png": encode_png(0), "real/0.png": encode_png(1)})
    Path("d.zip").write_bytes(Path("d.zip").read_bytes().replace(b"cafXX", "café".encode()))
    assert read_rows("d.zip")[encode_png(0)] == ("fake", "café", "", "")


@pytest.mark.parametrize("label_file", ["manifest.csv", "metadata.csv"])
@pytest.mark.parametrize(("stored", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_names_match_across_unicode_forms(stored, listed, label_file):
    files = {unicodedata.normalize(stored, f"été/한{i}.png"): encode_png(i) for i in range(2)}
    text = unicodedata.normalize(listed, "path,label\nété/한0.png,real\nété/한1.png,fake\n")
    write_directory("d", files | {label_file: text.encode()})
    write_zip("packed.zip", files | {label_file: text.encode()})
    for path in ("d", "packed.zip", f"d/{label_file}"):
        rows = read_rows(path)
        assert [rows[encode_png(index)][0] for index in range(2)] == ["real", "fake"]
        assert not load_manifest(path).notes


def test_a_generator_has_one_spelling_without_control_characters():
    names = ["sdxl", "SDXL", "Cafe\u0301", "café", "a\x1b[2J"]
    rows = [{"path": f"{i}.png", "label": "fake", "generator": n} for i, n in enumerate(names)]
    rows += [{"path": "5.png", "label": "real", "generator": "Sdxl"}]
    rows += [{"path": "6.png", "label": "real", "paired": "CAFÉ|sdxl"}]
    Path("m.json").write_text(json.dumps(rows))
    images = load_manifest("m.json").images
    assert images["generator"].to_pylist() == ["SDXL", "SDXL", "Café", "Café", r"a\x1b[2J", "", ""]
    assert images["paired"].to_pylist()[-2:] == ["SDXL", "Café|SDXL"]
