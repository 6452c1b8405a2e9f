from pathlib import Path

import psutil
import pytest

import aigc_bench
import aigc_bench.sdk
from aigc_bench import InputError
from aigc_bench.sdk import PluginError
from support import (
    PLUGINS,
    count_computed,
    get_scores,
    make_dataset,
    make_image,
    save_image,
    start_cli,
    wait_until,
    write_text,
)


@pytest.mark.parametrize(
    ("how", "reason"),
    [("raise", "out of luck"), ("nan", "returned nan for"), ("count", "one number")],
)
def test_a_failure_fails_its_own_detector_and_leaves_no_score(data, run, how, reason):
    result = run(f"detectors: [{{use: broken, how: {how}}}, smooth]")
    assert reason in result.failed["broken"]
    assert set(result.scores["detector"].to_pylist()) == {"smooth"}


def test_a_failing_degradation_is_named_without_a_traceback(data, run):
    with pytest.raises(PluginError) as raised:
        run("conditions: [{use: scribble, fail: true}]\ndetectors: [smooth]", workers=2)
    assert str(raised.value) == "the degradation 'scribble' failed: ValueError: no ink"


def test_many_unreadable_images_stop_the_run(data, run):
    for name in ("0.png", "1.png"):
        (data / "real" / name).write_bytes((data / "real" / name).read_bytes()[:900])
    with pytest.raises(InputError, match="2 of 30 real images cannot be read"):
        run()


def test_empty_and_truncated_files_count_together(data, run):
    (data / "real/0.png").write_bytes(b"")
    assert len(run().scores) == 59
    (data / "real/1.png").write_bytes((data / "real/1.png").read_bytes()[:900])
    with pytest.raises(InputError, match="over 5%"):
        run()


def test_one_unscorable_image_leaves_its_detector_partial_and_unranked(data, run):
    save_image(make_image(9, (50, 32)), data / "fake/adm/wide.png")
    result = run("detectors: [{use: broken, how: wide}, smooth]")
    assert "fake/adm/wide.png (ZeroDivisionError" in result.failed["broken"]
    assert [standing["detector"] for standing in result.standings] == ["smooth"]
    assert "broken (partial)" in result.export("md") and len(result.scores) == 60 + 61


def test_a_plugin_that_does_not_import_fails_only_its_detector(data, cli, tmp_path):
    suite = write_text(tmp_path / "s.yaml", "data: data\ndetectors: [{use: mine, gain: 2}, smooth]")
    plugins = [
        "--plugin",
        write_text(tmp_path / "mine.py", "import not_installed"),
        "--plugin",
        PLUGINS,
    ]
    status, out, _ = cli("run", suite, *plugins)
    assert (
        status == 1
        and "smooth" in out
        and "No module named 'not_installed'" in " ".join(out.split())
    )
    assert cli("check", suite, *plugins)[0] == 2


def write_faulty_plugin(tmp_path, body):
    """The toy plugins, in which `broken` runs this statement once it has scored 30 samples."""
    text = f"""{PLUGINS.read_text()}
import ctypes, os, time
def score(self, batch):
    self.sample_count = getattr(self, "sample_count", 0) + len(batch)
    print("scoring", file=open("calls.log", "a"))
    if self.sample_count > 30:
        {body}
    return batch.seeds
Broken.score = score
"""
    return write_text(tmp_path / "p.py", text)


def test_a_detector_that_keeps_failing_is_abandoned(tmp_path, run):
    make_dataset(tmp_path / "data", real_count=150, images_per_generator=30)
    plugin = write_faulty_plugin(tmp_path, "raise RuntimeError('device-side assert')")
    result = run("detectors: [{use: broken, how: x}, smooth]", plugins=[plugin])
    assert (
        "32 times in a row" in result.failed["broken"] and "device-side" in result.failed["broken"]
    )
    assert (
        len(Path("calls.log").read_text().split()) < 60 and count_computed(result)["smooth"] == 300
    )


@pytest.mark.parametrize("crash", ["ctypes.string_at(0)", "os._exit(0)"])
def test_a_crash_names_its_detector_and_the_others_finish(data, tmp_path, crash):
    write_text(
        tmp_path / "s.yaml", "data: data\ndetectors: [smooth, {use: broken, how: x}, checksum]"
    )
    with start_cli(
        "run", "s.yaml", "--plugin", write_faulty_plugin(tmp_path, crash), "--out", "out"
    ) as process:
        assert "broken crashed the process" in process.communicate()[1] and process.returncode == 1
    result = aigc_bench.open_run("out")
    assert list(result.failed) == ["broken"] and len(result.scores) == 120


def test_no_process_outlives_a_killed_command(data, tmp_path):
    write_text(tmp_path / "s.yaml", "data: data\ndetectors: [{use: broken, how: x}]")
    plugin = write_faulty_plugin(tmp_path, "open('waiting', 'w'); time.sleep(100)")
    with start_cli(
        "run", "s.yaml", "--plugin", plugin, "--workers", 2, "--batch-size", 2
    ) as process:
        wait_until(Path("waiting").exists)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        # The pipe closes only once every process that holds it has ended.
        process.communicate(timeout=30)
    assert len(descendants) == 3


def test_what_a_plugin_prints_goes_to_stderr(data, tmp_path, run, capfd):
    run(
        "detectors: [{use: broken, how: x}]",
        plugins=[write_faulty_plugin(tmp_path, "print('A'); os.write(1, b'B')")],
    )
    out, err = capfd.readouterr()
    assert not out and "A" in err and "B" in err


def test_a_run_in_which_no_detector_finished_replaces_no_good_one(data, run):
    good = get_scores(run(out="out"))
    failed = run("detectors: [{use: broken, how: raise}, metadata-only]", out="out")
    assert failed.folder.name == "out-failed-001" and list(failed.failed) == ["broken"]
    assert get_scores(aigc_bench.open_run("out")) == good


def test_save_without_load_is_refused(data, run, tmp_path):
    plugin = write_text(tmp_path / "p.py", PLUGINS.read_text().replace("def load", "def lode"))
    with pytest.raises(InputError, match="learner has `save` but no `load`"):
        run("splits: {by: lineage}\ndetectors: [learner]", plugins=[plugin])


def test_a_setting_may_not_hide_a_method():
    with pytest.raises(PluginError, match=r"setting called 'weights'.*Rename"):

        class Hides(aigc_bench.Detector):
            weights: str = "best.pth"

    class Harmless(aigc_bench.Detector):
        fit: str = "crop"

    assert "fit" in Harmless.model_fields


def test_an_unusable_gpu_is_named_with_the_cause(monkeypatch, capsys):
    import torch

    def raise_no_kernel(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_no_kernel)
    assert aigc_bench.sdk.choose_runtime().device == "cpu"
    assert "running on the CPU, because torch" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"no kernel image is available\. Install"):
        aigc_bench.sdk.choose_runtime("cuda")
