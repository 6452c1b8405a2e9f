import json
import shutil
from pathlib import Path

import pytest

import aigc_bench
import aigc_bench.sdk
from aigc_bench import InputError
from support import make_dataset, write_text

CLEAN = "path,label,generator\nreal/0.png,real,\nfake/sdxl/0.png,fake,sdxl\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My images, 2027\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label", "Path,LABEL").replace(",real,", ",Real"),
    ],
)
def test_manifests_as_people_save_them(data, check, text):
    expected = check(data=write_text(data / "clean.csv", CLEAN)).data
    assert sum(group.images for group in expected.counts) == 2
    assert check(data=write_text(data / "saved.csv", text)).data == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "real/1.png,1,\n", "line 4: the label is '1'"),
        (CLEAN + "real/1.png,unsure,\n", "line 4: the label is 'unsure'"),
        (CLEAN + "a,b.png,real,x\n", "line 4: more cells"),
        (CLEAN + '"real/1.png,real,\n', "line 4.*quotation"),
        ("a,b\n1,2\n", "no header"),
        ("path,label\n", "no images"),
        (CLEAN + "gone.png,real,\n", r"gone.png \(No such file"),
    ],
)
def test_bad_manifests(data, check, text, message):
    with pytest.raises(InputError, match=rf"m\.csv.*{message}"):
        check(data=write_text(data / "m.csv", text))


ROWS = [("real/0.png", "real"), ("fake/sdxl/0.png", "fake")]
NUMBERS = {"labels": {0: "real", 1: "fake"}}


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", ",file_name,label\n0,real/0.png,0\n1,fake/sdxl/0.png,1\n", NUMBERS),
        ("a.csv", "id;Image Path;Target\n7;real/0.png;0.0\n8;fake/sdxl/0.png;1.0\n", NUMBERS),
        ("a.csv", "image,filename,class\na,real/0.png,real\nb,fake/sdxl/0.png,ai\n", {}),
        ("a.csv", "file,is_real\nreal/0.png,TRUE\nfake/sdxl/0.png,False\n", {}),
        ("a.txt", '"path" "label"\n"1" "real/0.png" "real"\n"2" "fake/sdxl/0.png" "fake"\n', {}),
        ("a.txt", "real/0.png 0\nfake/sdxl/0.png 1", NUMBERS),
        ("a.txt", "My list of images\r\n\r\n./real/0.png\t0\r\nfake\\sdxl\\0.png   1\r\n", NUMBERS),
        ("a.csv", "real/0.png,real\nfake/sdxl/0.png,fake\n", {}),
        ("a.json", json.dumps([{"filename": p, "label": n} for p, n in ROWS], indent=1), {}),
        ("a.json", json.dumps({"v": 1, "images": [{"path": p, "label": n} for p, n in ROWS]}), {}),
        ("a.json", json.dumps(ROWS), {}),
        ("a.json", json.dumps(dict(ROWS)), {}),
        (
            "a.csv",
            "label,jpg,Verdict\nfake,real/0.png,real\nreal,fake/sdxl/0.png,fake\n",
            {"columns": {"path": "jpg", "label": "verdict"}},
        ),
    ],
)
def test_label_files_as_people_have_them(data, name, text, options):
    aigc_bench.index(write_text(data / name, text), out=data / "index.csv", **options)
    rows = [row for _, row in aigc_bench.sdk.read_table(data / "index.csv", ["path", "label"])]
    assert [(row["path"], row["label"]) for row in rows] == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "real/0.png 0\nfake/sdxl/0.png 1\n", "line 1: the label is '0'.*--labels"),
        ("a.txt", "real/0.png real\nfake/sdxl/0.png fake 3\n", "line 2"),
        ("a.csv", "jpg,fold\nreal/0.png,real\n", "'jpg,fold'.*--columns"),
        ("a.csv", "path,class,target\nreal/0.png,real,fake\n", "class or the column target"),
        ("a.json", '[{"path": "real/0.png"', "not valid JSON"),
        ("a.json", '[{"jpg": "real/0.png", "label": "real"}]', "--columns path="),
    ],
)
def test_label_files_that_are_ambiguous_or_invalid(data, name, text, message):
    with pytest.raises(InputError, match=message):
        aigc_bench.index(write_text(data / name, text), out="index.csv")


@pytest.mark.parametrize("empty", ["NA", "NaN", "null", "None"])
def test_missing_values_are_empty(data, check, empty):
    text = "path,label,model,lineage,split,group\nreal/0.png,real,?,?,?,?\n"
    text += "fake/sdxl/0.png,fake,sdxl,?,?,?\nfake/adm/0.png,fake,?,?,?,?\n"
    result = check(data=write_text(data / "m.csv", text.replace("?", empty))).data
    assert [(group.generator, group.lineage) for group in result.counts] == [
        ("sdxl", "sdxl_vae"),
        ("", "unknown:unnamed"),
        ("", ""),
    ]
    assert not result.assignment.groups


def test_an_imagefolder_is_read_through_its_metadata(data, check):
    for split, number in (("test", 0), ("train", 1)):
        Path("d", split).mkdir(parents=True)
        shutil.copy(data / f"real/{number}.png", f"d/{split}/a.png")
        shutil.copy(data / f"fake/adm/{number}.png", f"d/{split}/b.png")
        write_text(
            Path("d", split, "metadata.csv"), "file_name,label,model\na.png,real,\nb.png,fake,adm"
        )
    shutil.copy(data / "real/2.png", "d/test/c.png")
    result = check(data="d").data
    assert [(g.label, g.generator) for g in result.counts if g.split == "test"] == [
        ("fake", "adm"),
        ("real", ""),
    ]
    assert sum(g.images for g in result.counts) == 4 and "test/c.png" in result.notes[0]


def test_metadata_beside_labelled_directories_adds_to_them_and_must_agree(data, check):
    write_text(data / "metadata.csv", "file_name,label,style\nreal/0.png,cat,ink\n")
    assert sum(group.images for group in check("slices: [style]").data.counts) == 60
    write_text(data / "metadata.csv", "file_name,label\nreal/0.png,fake\n")
    with pytest.raises(InputError, match=r"real/0\.png is real by its directory, but fake by"):
        check()


def test_unlisted_images_and_broken_links_are_reported(data, check):
    (data / "fake/unmounted").symlink_to("/not/there")
    assert "fake/unmounted" in check().data.notes[0]
    aigc_bench.index(data, out=data / "manifest.csv")
    shutil.copytree(data / "fake/adm", data / "fake/new")
    unlisted, broken = check().data.notes
    assert "6 in fake/new/, such as" in unlisted and "fake/unmounted" in broken


def test_duplicates_count_once_and_conflicts_are_excluded(data, check):
    shutil.copy(data / "real/0.png", data / "real/copy.png")
    shutil.copy(data / "real/1.png", data / "fake/adm/copy.png")
    excluded = {i.path: group.kind for group in check().data.left_out for i in group.images}
    assert excluded == {
        "real/copy.png": "duplicate",
        "real/1.png": "labelled both ways",
        "fake/adm/copy.png": "labelled both ways",
    }


@pytest.mark.parametrize(("removed", "kept"), [("real", "fake"), ("fake", "real")])
def test_one_class_is_enough(data, check, removed, kept):
    shutil.rmtree(data / removed)
    result = check("splits: {train: 0.4, val: 0.2, test: 0.4}")
    assert {(group.label, group.split) for group in result.data.counts} == {(kept, "test")}
    assert any("AUC needs both classes" in str(block) for block in result.build_document())
    assert aigc_bench.export_views("suite.yaml", data=data, out="views") == 30


def test_one_generator_gives_a_leaderboard_and_no_images_a_message(tmp_path, run):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="found no images"):
        run()
    make_dataset(tmp_path / "data", real_count=6, generators=["sdxl"])
    result = run("extends: robustness\ndetectors: [smooth]", conditions=["clean"])
    assert (result.leaderboard[0]["n_real"], result.leaderboard[0]["n_fake"]) == (6, 6)
    assert "Every image is in test" in " ".join(result.notes)
