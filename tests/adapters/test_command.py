import sys
from pathlib import Path

import psutil
import pytest
from PIL import Image

from aigc_bench.plugins.scaffold import TEMPLATES
from aigc_bench.sdk import PluginError
from aigc_bench_detectors import CommandDetector
from aigc_bench_detectors.adapters.external import encode_png
from support import count_computed, make_image, wait_until, write_text

SERVE = (TEMPLATES / "serve.txt").read_text()


class Script(CommandDetector):
    declares_all_inputs = True

    def command(self):
        return [sys.executable, "-S", "serve.py"]


@pytest.fixture
def run_script(run, data):
    def run_with_body(*lines, **settings):
        body = "".join(f"{line}\n    " for line in lines) + "return -os.path"
        script = SERVE.replace("return -os.path", body)
        write_text(Path("serve.py"), f"import subprocess, time\nseen = []\n{script}")
        return run(detectors=["smooth", {"child": Script(**settings)}])

    return run_with_body


def test_one_child_scores_all_samples_whatever_it_prints(run_script):
    body = ("print('loading...', end='')", "print(os.getpid(), path, file=open('log', 'a'))")
    result = run_script(*body)
    pids, paths = zip(*map(str.split, Path("log").read_text().splitlines()), strict=True)
    assert not result.failed and len(paths) == 60 and len(set(pids)) == 1
    assert all(Path(path).stem.isdecimal() for path in paths)
    assert not psutil.pid_exists(int(pids[0])) and not Path(paths[0]).parent.exists()
    assert count_computed(run_script(*body, timeout=7))["child"] == 0
    assert count_computed(run_script(*body, "pass"))["child"] == 60


def test_the_file_has_the_same_pixels_and_no_metadata():
    image = make_image(0)
    image.info["icc_profile"] = b"a camera's profile"
    Path("sample.png").write_bytes(encode_png(image).tobytes())
    with Image.open("sample.png") as sent:
        assert sent.tobytes() == image.tobytes() and not sent.info


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("os._exit(3)", "exit status 3"),
        ("os.kill(os.getpid(), 9)", "Killed"),
        ("time.sleep(600)", "no response in 2 s"),
    ],
)
def test_a_crash_or_hang_fails_one_detector_and_shows_its_last_lines(run_script, fault, expected):
    print_error = "sys.stderr.write('CUDA went away\\n')"
    result = run_script(
        "seen.append(path)", f"if len(seen) > 20: {print_error}; {fault}", timeout=2
    )
    assert list(result.failed) == ["child"] and count_computed(result) == {
        "smooth": 60,
        "child": 20,
    }
    assert expected in result.failed["child"] and "CUDA went away" in result.failed["child"]


def test_a_hung_launcher_is_killed_with_its_children(run_script):
    start = "inner = subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(600)'])"
    run_script(start, "print(inner.pid, file=open('pid', 'w'))", "inner.wait()", start_timeout=2)
    pid = int(Path("pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie", 10)


@pytest.mark.parametrize("fault", ["raise ValueError('odd')", "return float('nan')"])
def test_one_bad_image_costs_only_its_own_score(run_script, fault):
    result = run_script("seen.append(path)", f"if len(seen) == 5: {fault}")
    assert (
        count_computed(result)["child"] == 59
        and "could not score 1 image" in result.failed["child"]
    )


def test_a_missing_program_is_named(run, data):
    class Missing(CommandDetector):
        def command(self):
            return ["./no-such-python", "serve.py"]

    assert "no-such-python" in run(detectors=[Missing()]).failed["missing"]


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_command_is_never_a_setting():
    with pytest.raises(PluginError, match="let a suite run code"):

        class Open(CommandDetector):
            command: list[str] = ["python"]
