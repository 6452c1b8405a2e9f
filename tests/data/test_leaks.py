import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import aigc_bench
import aigc_bench.sdk
from aigc_bench.data.dataset import load_dataset
from aigc_bench.data.near_duplicates import HASH_COLUMNS, find_nearby_hashes, group_test_duplicates
from aigc_bench.suite.load import load_data_suite
from support import PLUGINS, make_dataset, make_image, save_image, write_text

FRACTIONS = "splits: {train: 0.4, val: 0.2, test: 0.4}\n"


def write_manifest(rows):
    """Rows of (generator, split, group), where no generator means real."""
    lines = ["path,label,generator,split,group"]
    for index, (generator, split, group) in enumerate(rows):
        save_image(make_image(index), Path(f"data/{index}.png"))
        lines.append(f"{index}.png,{'fake' if generator else 'real'},{generator},{split},{group}")
    write_text(Path("data/manifest.csv"), "\n".join(lines))


def load_images(text):
    suite = load_data_suite(write_text(Path("s.yaml"), "data: data\n" + text), [])
    return load_dataset(suite, Path("cache")).images.to_pylist()


def test_the_dual_tower_specs_own_split_is_leaking(cli):
    entries = [("FLUX.1 Kontext", "train"), ("FLUX.1 dev", "val"), ("FLUX.1 schnell", "test")]
    entries += [("SDXL", "train"), ("SDXL Turbo", "val"), ("", "train"), ("", "val"), ("", "test")]
    write_manifest([(*entry, "") for entry in entries])
    suite = write_text(Path("s.yaml"), "data: data\nsplits: {by: lineage}\ndetectors: [rigid]")
    for command in ("check", "run"):
        status, _, err = cli(command, suite)
        assert status == 2 and "leaking" in err
        assert "flux1_vae (train: FLUX.1 Kontext; val: FLUX.1 dev; test: FLUX.1 schnell)" in err
        assert "sdxl_vae (train: SDXL; val: SDXL Turbo)" in err


def test_an_unknown_decoder_is_never_proven_unseen(data, check):
    assert check(FRACTIONS).data.leaks.outcome == "clean"
    (data / "fake/adm").rename(data / "fake/novel")
    assert check(FRACTIONS).data.leaks.model_dump() == {
        "outcome": "unverified",
        "shared": [],
        "unknown": ["unknown:novel"],
    }
    assert check(FRACTIONS + "lineages: {Novel: pixel_unet}").data.leaks.outcome == "clean"


@pytest.mark.parametrize("name", ["MaskGIT", "flux-1.1-pro", "sdxl-anime", "stable-diffusion"])
def test_clean_needs_confirmed_rows(data, check, name):
    (data / "fake/adm").rename(data / "fake" / name)
    aigc_bench.index(data, out="copy.csv")
    for leaks in (check(FRACTIONS).data.leaks, check(FRACTIONS, data="copy.csv").data.leaks):
        assert leaks.outcome == "unverified" and f"unconfirmed for {name}" in leaks.unknown[0]
    confirmed = f"lineages: {{{name}: {aigc_bench.sdk.get_lineage(name)}}}"
    assert check(FRACTIONS + confirmed).data.leaks.outcome == "clean"


def test_the_datas_own_split_wins_and_fitted_detectors_rank_on_unseen_lineages(run):
    rows = [("", "train", "")] * 20 + [("sd14", "train", "")] * 20
    write_manifest(rows + [(name, "val", "") for name in ("", "sd15", "adm") for _ in range(5)])
    result = run(FRACTIONS + "detectors: [smooth, learner]")
    board = {(row["detector"], row["slice"]): row for row in result.leaderboard}
    assert board["smooth", "all"]["n_fake"] == 10
    standings = {row["detector"]: row["clean_auc"] for row in result.standings}
    assert standings["learner"] == board["learner", "lineage:pixel_unet"]["auc"]
    assert board["learner", "training:seen"]["auc"] == board["learner", "lineage:sd_vae"]["auc"]
    assert "learner (may be guessing, seen 50%)" in result.export("md")


def test_duplicates_across_splits_never_reach_a_fit(check, run):
    write_manifest(
        [
            (g, s, "")
            for g, s in [("", "train"), ("", "test"), ("adm", "train"), ("sdxl", "test")] * 9
        ]
    )
    shutil.copy("data/1.png", "data/0.png")
    save_image(Image.open("data/5.png").resize((80, 64)), Path("data/4.png"))
    data = check().data.model_dump()
    assert data["left_out"][0]["kind"] == "duplicate across splits"
    assert data["left_out"][0]["images"] == [{"path": "0.png", "reason": "a copy of 1.png"}]
    assert data["near_duplicates"]["images"] == [{"path": "4.png", "reason": "like 5.png in test"}]
    model = aigc_bench.train(
        "suite.yaml", detector="learner", data="data", out="m", plugins=[PLUGINS]
    )
    assert len(model.read_seen_images()) == 16


@given(st.lists(st.tuples(st.integers(0, 3), st.sets(st.integers(0, 63), max_size=6)), min_size=2))
def test_the_hash_search_equals_comparing_all_pairs(specs):
    bases = np.random.default_rng(0).integers(0, 2**63, 4).tolist()
    hashes = [bases[base] ^ sum(1 << bit for bit in bits) for base, bits in specs]
    queries, candidates = hashes[::2], hashes[1::2]
    for value, index in zip(
        queries,
        find_nearby_hashes(*(np.array(x, np.uint64) for x in (queries, candidates))),
        strict=True,
    ):
        close = [i for i, other in enumerate(candidates) if (value ^ other).bit_count() <= 4]
        assert index in close if close else index == -1


@pytest.mark.parametrize("rule", [FRACTIONS, "splits: {by: group}"])
def test_groups_stay_whole_and_conflicts_are_counted(check, rule):
    write_manifest([(name, "", f"g{n}") for n in range(20) for name in ("", "sd15", "sdxl", "adm")])
    kept = load_images(rule)
    assert len({(image["group"], image["split"]) for image in kept}) == 20
    assert len({image["split"] for image in kept}) == 3
    dropped = [(group.label, group.count) for group in check(rule).data.left_out]
    assert (len(kept), dropped) == ((40, [("fake", 40)]) if rule == FRACTIONS else (80, []))


def test_by_group_is_marked_as_seen(data, run):
    assert "learner (seen 100%)" in run("splits: {by: group}\ndetectors: [learner]").export("md")


def test_a_pinned_split_moves_nothing(data, run):
    run(FRACTIONS + "detectors: [smooth]", out="first")
    before = {image["path"]: image["split"] for image in load_images(FRACTIONS)}
    for index in range(40):
        save_image(make_image(7000 + index), data / f"fake/progan/{index}.png")
    after = {
        image["path"]: image["split"] for image in load_images("seed: 5\nsplits: {from: first}")
    }
    assert before.items() < after.items() and after["fake/progan/0.png"] == "test"


def test_leave_one_out(tmp_path, cli):
    make_dataset(tmp_path / "data", generators=("sd15", "ldm", "flux", "adm"))
    suite = write_text(Path("s.yaml"), "data: data\ndetectors: [learner]")
    status, out, _ = cli("run", suite, "--leave-one-out", "--out", "o", "--plugin", PLUGINS)
    assert status == 0 and "mean" in out
    for lineage, fakes in {"sd_vae": "12", "flux1_vae": "6", "pixel_unet": "6"}.items():
        assert (
            next(csv.DictReader(Path("o", lineage, "leaderboard.csv").read_text().splitlines()))[
                "n_fake"
            ]
            == fakes
        )
        seen = aigc_bench.open_run(Path("o", lineage)).record.rows[0].seen_lineages
        assert len(seen) == 2 and lineage not in seen


@pytest.mark.parametrize("transform", [ImageOps.mirror, ImageOps.flip])
def test_mirrored_copies_are_near_duplicates(transform, check, run):
    write_manifest(
        [("", "train", ""), ("", "test", ""), ("adm", "train", ""), ("sdxl", "test", "")] * 9
    )
    options = {"detector": "learner", "data": "data", "out": "m", "plugins": [PLUGINS]}
    assert check(detectors=["learner"]).data.near_duplicates.count == 0
    aigc_bench.train("suite.yaml", **options)
    save_image(transform(Image.open("data/4.png")), Path("data/5.png"))
    (duplicate,) = check().data.near_duplicates.images
    assert (duplicate.path, duplicate.reason) == ("4.png", "like 5.png in test")
    assert run("detectors: [{model: m}]").record.rows[0].seen_test_images == 1


def test_copies_within_test_share_a_group_and_flat_images_do_not():
    for index in range(6):
        image = make_image(index, (96, 96), roughness=5)
        for quality in (60, 75, 90):
            save_image(image, Path(f"data/real/{index}_{quality}.jpg"), quality=quality)
        save_image(ImageOps.mirror(image), Path(f"data/real/{index}_mirrored.png"))
        save_image(Image.new("L", (40, 40), 40 * index), Path(f"data/fake/flat{index}.png"))
    dataset = load_dataset(load_data_suite("data", []), Path("cache")).find_near_duplicates(0)
    groups = {(row["path"][:6], row["group"]) for row in dataset.images.to_pylist()}
    assert len(groups) == len({group for _, group in groups}) == 7 and ("fake/f", "") in groups


def build_hash_table(hashes, groups):
    columns = dict.fromkeys(HASH_COLUMNS, pa.array(hashes, pa.uint64()))
    columns |= {"label": ["real"] * len(hashes), "split": ["test"] * len(hashes), "group": groups}
    return pa.table({"sha256": [f"{index:064x}" for index in range(len(hashes))], **columns})


def test_a_chain_of_similar_images_is_not_one_group():
    # Neighbours differ in 4 bits, and the two ends in 60.
    hashes = [0x5555555555555555 ^ (2 ** (4 * index) - 1) for index in range(16)]
    groups = group_test_duplicates(build_hash_table(hashes, [""] * 16))["group"].to_pylist()
    assert max(map(groups.count, set(groups) - {""})) <= 5


def test_a_near_duplicate_merges_whole_groups():
    hashes = np.random.default_rng(0).integers(0, 2**63, 5)[[0, 1, 1, 2, 3, 4]]
    table = group_test_duplicates(build_hash_table(hashes, ["a", "a", "b", "b", "c", ""]))
    groups = table["group"].to_pylist()
    assert len(set(groups[:4])) == 1 and groups[4:] == ["c", ""]
