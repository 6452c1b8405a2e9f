import random
import shutil

import pytest

from aigc_bench.data import image_ref
from support import get_scores

MATRIX = "extends: robustness\nsplits: {}\ndetectors: [checksum]"


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (7, 2), (64, 1)])
def test_names_order_batches_and_workers_change_no_pixel_or_draw(data, run, batch_size, workers):
    expected = get_scores(run(MATRIX))
    assert len(set(expected.values())) == 60 * 17
    names = random.Random(0).sample(range(1000, 9999), 60)
    for path, name in zip(sorted(data.rglob("*.png")), names, strict=True):
        path.rename(path.with_stem(str(name)))
    assert (
        get_scores(run(MATRIX, cache="other", batch_size=batch_size, workers=workers)) == expected
    )


def test_the_seed_changes_the_draws(data, run):
    first, second = (get_scores(run(MATRIX, seed=s, conditions=["noise-0.1"])) for s in (0, 1))
    assert all(int(first[key]) != int(second[key]) for key in first)


def test_other_detectors_and_conditions_change_nothing(data, run):
    alone = get_scores(run("conditions: [{use: noise, sigma: 0.1}]\ndetectors: [checksum]"))
    crowded = run(
        "conditions: [scribble, {use: noise, sigma: [0.2, 0.1]}]\n"
        "detectors: [{use: broken, how: vandal}, checksum]",
        cache="other",
    )
    assert alone.items() <= get_scores(crowded).items()


def test_a_file_is_decoded_once(data, run, monkeypatch):
    run(MATRIX, detectors=["wary"], conditions=["clean"])  # Caches the perceptual hashes.
    calls, original = [], image_ref.decode
    monkeypatch.setattr(image_ref, "decode", lambda data: calls.append(1) or original(data))
    run(MATRIX, detectors=["checksum", "smooth"])
    assert len(calls) == 60


def test_an_unreadable_image_is_named_and_shifts_no_score(data, run):
    before = get_scores(run("detectors: [smooth, checksum]"))
    shutil.rmtree("cache")
    (data / "real/7.png").write_bytes((data / "real/7.png").read_bytes()[:900])
    result = run("detectors: [smooth, checksum]", workers=2)
    assert len(get_scores(result)) == 2 * 59 and get_scores(result).items() < before.items()
    assert "real/7.png (damaged or truncated" in result.export("md")
