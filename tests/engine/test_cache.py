import importlib
import os
import sys
from pathlib import Path

import pytest

from aigc_bench.io import cache_directory
from support import PLUGINS, count_computed, get_scores, make_image, save_image, write_text


def test_only_what_is_new_is_computed(data, run):
    first = run()
    assert count_computed(first) == {"smooth": 60}
    again = run()
    assert count_computed(again) == {"smooth": 0} and get_scores(again) == get_scores(first)
    both = "detectors: [{use: smooth, as: renamed}, checksum]"
    assert count_computed(run(both)) == {"renamed": 0, "checksum": 60}
    save_image(make_image(77), data / "real/0.png")
    assert count_computed(run(both)) == {"renamed": 1, "checksum": 1}
    assert count_computed(run(both, settings={"renamed.digits": 1})) == {
        "renamed": 60,
        "checksum": 0,
    }


def test_a_condition_is_keyed_by_its_settings_not_its_name(data, run):
    text = "conditions: [clean, {use: blur, as: soft, sigma: %d}]\ndetectors: [smooth]"
    run(text % 1)
    assert count_computed(run(text % 2)) == {"smooth": 60}


def test_a_file_overwritten_in_place_is_scored_again(data, run, tmp_path, monkeypatch):
    monkeypatch.setattr(cache_directory, "SETTLING_NS", 0)
    text, file = (
        "detectors: [smooth, {use: offset, file: w.txt}]",
        write_text(tmp_path / "w.txt", "1"),
    )
    run(text)
    before = file.stat()
    write_text(file, "2")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert count_computed(run(text)) == {"smooth": 0, "offset": 60}


@pytest.mark.parametrize("edited", ["plugin.py", "toy_helper.py"])
def test_editing_code_scores_again(data, run, tmp_path, edited, monkeypatch):
    monkeypatch.delitem(sys.modules, "toy_helper", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    write_text(tmp_path / "toy_helper.py", "GAIN = 1\n")
    plugin = write_text(tmp_path / "plugin.py", "import toy_helper\n" + PLUGINS.read_text())
    run(plugins=[plugin])
    assert count_computed(run(plugins=[plugin])) == {"smooth": 0}
    write_text(tmp_path / edited, (tmp_path / edited).read_text() + "EDITED = True\n")
    if edited == "toy_helper.py":
        assert count_computed(run(plugins=[plugin])) == {"smooth": 0}, (
            "the old code is still running"
        )
        importlib.reload(sys.modules["toy_helper"])
    assert count_computed(run(plugins=[plugin])) == {"smooth": 60}


def test_a_damaged_part_is_computed_again(data, run):
    expected = get_scores(run())
    for part in Path("cache/scores").rglob("*.parquet"):
        content = bytearray(part.read_bytes())
        content[len(content) // 2] ^= 0xFF
        part.write_bytes(content)
    again = run()
    assert count_computed(again) == {"smooth": 60} and get_scores(again) == expected


def test_a_fit_is_reused_until_what_it_saw_changes(data, run):
    text = "splits: {val: [sdxl_vae], test: [flux1_vae]}\ndetectors: [learner]"
    first = run(text)
    save_image(make_image(78), data / "fake/flux/0.png")
    second = run(text)
    assert count_computed(second) == {"learner": 1}
    assert len(get_scores(first).items() - get_scores(second).items()) == 1
    save_image(make_image(79), data / "fake/adm/0.png")
    assert count_computed(run(text)) == count_computed(first)


def test_a_file_named_by_a_default_is_keyed_by_content(data, run, tmp_path):
    plugin = write_text(
        tmp_path / "p.py", PLUGINS.read_text().replace("file: Path", "file: Path = Path('w')")
    )
    for content in "12":
        write_text(tmp_path / "w", content)
        assert count_computed(run("detectors: [offset]", plugins=[plugin])) == {"offset": 60}
