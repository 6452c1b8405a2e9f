import hashlib
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import aigc_bench.sdk
from aigc_bench import Detector
from aigc_bench.data.sampling import compute_oversampling, sample_stratified
from support import make_dataset, make_image, make_plugin, save_image, write_text


def build_images(sizes):
    """`sizes` is keyed by (label, generator, paired)."""
    keys = [key for key, size in sizes.items() for _ in range(size)]
    return pa.Table.from_pylist(
        [
            dict(zip(("label", "generator", "paired"), key, strict=True), split="test", lineage="")
            | {"sha256": hashlib.sha256(bytes(index)).hexdigest()}
            for index, key in enumerate(keys)
        ]
    )


def count_strata(images):
    return Counter((row["label"], row["generator"], row["paired"]) for row in images.to_pylist())


@pytest.mark.parametrize("seed", range(10))
def test_samples_are_nested_and_keep_every_stratum(seed):
    rng = np.random.default_rng(seed)
    keys = [key for name in "abcdef" for key in (("fake", name, ""), ("real", "", name))]
    sizes = {key: int(rng.choice([1, 2, 7, 400])) for key in keys}
    images, previous = build_images(sizes), set()
    for limit in (1, 12, 30, 200):
        sample = sample_stratified(images, limit, seed, keep_all_strata=True)
        assert count_strata(sample).keys() == sizes.keys()
        assert len(sample) == min(max(limit, 12), len(images))
        assert previous <= (previous := set(sample["sha256"].to_pylist()))
    assert len(sample_stratified(images, 3, seed)) == 3


def test_a_small_stratum_reaches_the_minimum_and_its_excess_is_measured():
    images = build_images({("real", "", ""): 1000, ("fake", "a", ""): 990, ("fake", "b", ""): 10})
    sample = sample_stratified(images, 200, 0)
    assert list(count_strata(sample).values()) == [100, 95, 5]
    assert compute_oversampling(images, sample) == pytest.approx(0.05 - 0.01)


def test_a_raised_limit_is_reported(data, check):
    record = check(limit=2).data
    assert sum(count.images for count in record.counts) == 6
    assert "limit=2 was raised to 6" in record.notes[-1]


def test_limits_are_nested_and_in_proportion(data, run):
    previous = set()
    for limit in (10, 20, 41):
        scores = run(limit=limit).scores.to_pydict()
        assert previous < set(scores["path"]) and len(scores["path"]) == limit
        assert abs(scores["label"].count("real") - limit / 2) <= 1
        sizes = Counter(filter(None, scores["generator"])).values()
        assert max(sizes) - min(sizes) <= 2
        previous = set(scores["path"])


def test_a_limit_keeps_photos_with_their_matched_fakes(data, run):
    real_files, fake_files = (
        aigc_bench.sdk.list_image_files(data / label) for label in ("real", "fake")
    )
    lines = [
        f"{file},{label},{'adm' * (label == 'fake')},test,photo{index},window"
        for index, files in enumerate(zip(real_files, fake_files, strict=False))
        for file, label in zip(files, ("real", "fake"), strict=True)
    ]
    manifest = write_text(
        data / "list.csv", "\n".join(["path,label,generator,split,group,pair", *lines])
    )
    previous = set()
    for limit in (6, 20):
        scores = run(data=manifest, limit=limit).scores.to_pydict()
        assert list(Counter(scores["group"]).values()) == [2] * (limit // 2)
        assert previous < set(scores["path"])
        previous = set(scores["path"])


class Partial(Detector):
    def score(self, batch):
        return [x if (x := image.float().mean().item()) < 130 else np.nan for image in batch.images]


def test_a_margin_is_claimed_only_for_detectors_that_reached_it(tmp_path, run):
    make_dataset(tmp_path / "data", real_count=200, images_per_generator=200, generators=("sdxl",))
    save_image(make_image(1, roughness=18), tmp_path / "data/fake/flux/0.png")
    plugins = make_plugin(partial=Partial)
    stop = run("detectors: [partial]", margin=0.2, plugins=plugins).record.early_stop
    assert not stop.is_reached and stop.detectors == []
    result = run("detectors: [smooth]", margin=0.2)
    stop = result.record.early_stop
    assert stop.is_reached and stop.detectors == ["smooth"] and stop.images < stop.of_images
    assert "flux" in result.scores["generator"].to_pylist()
