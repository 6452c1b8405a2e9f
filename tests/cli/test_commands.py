import json
import logging
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from aigc_bench.cli import _needs_supervisor
from aigc_bench.io.log import logger
from support import PLUGINS, ROOT, SAMPLER, make_image, save_image, write_text


def test_the_documented_plugin_runs_as_written(tmp_path, cli):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]
    plugin = write_text(tmp_path / "flatness.py", code)
    status, out, err = cli(
        "run", "robustness", "--plugin", plugin, "--detector", "flatness", "--details"
    )
    assert status == 0
    words = " ".join(out.split())
    for expected in ("flatness", "200 px window", "--data", "jpeg-10"):
        assert expected in words
    assert max(map(len, out.splitlines())) <= 80
    assert "/s" in err and "left" in err and "\x1b" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.yaml"], "no such suite"),
        (["robustness", "--data", "nowhere"], "nowhere does not exist"),
        (["robustness", "--detector", "rigd"], "Did you mean 'rigid'"),
        (["robustness", "--condition", "jpeg"], "jpeg-90"),
        (["robustness", "--set", "rigid-resnet50.noise=-1"], "at least 0"),
        (["robustness", "--set", "noise"], "DETECTOR.key=value"),
        (["robustness", "--device", "tpu"], "no 'tpu'"),
        (["robustness", "--precision", "int4"], "auto, bf16, fp32"),
        (["robustness", "--plugin", "gone.py"], "no such Python file"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    status, out, err = cli("run", *arguments)
    assert (status, out) == (2, "") and message in err


def test_a_failed_detector_exits_1_after_the_others(cli):
    options = ["--detector", "broken", "--detector", "smooth", "--set", "broken.how=nan"]
    status, out, _ = cli("run", "robustness", "--plugin", PLUGINS, "--condition", "clean", *options)
    assert status == 1 and "smooth" in out and "broken failed" in out


def test_list_as_json(cli):
    _, out, _ = cli("list", "detectors", "--json")
    rigid = next(entry for entry in json.loads(out) if entry["name"] == "rigid")
    assert rigid["settings"]["noise"]["default"] == 0.05


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["check", "robustness-large"]])
def test_light_commands_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "aigc_bench", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.search(r"\| +pluggy$", imports, re.M) and not re.search(r"\| +torch$", imports, re.M)


def test_the_documented_suite_degradation_and_source_work(tmp_path, cli):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)
    plugins = [
        x
        for n, code in enumerate(examples)
        for x in ("--plugin", write_text(tmp_path / f"{n}.py", code))
    ]
    for number in range(4):
        save_image(
            make_image(number), tmp_path / f"photos/{('cam', 'gen')[number % 2]}_{number}.jpg"
        )
    text = "data: {use: by-prefix, path: photos}\nconditions: [posterize]\ndetectors: [flatness]"
    assert (
        "2 real and 2 generated" in cli("run", write_text(tmp_path / "s.yaml", text), *plugins)[1]
    )
    suite = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/suites.md").read_text(), re.S)[1]
    assert "repost" in cli("check", write_text(tmp_path / "s.yaml", suite), "--data", SAMPLER)[1]


def test_export_keeps_scores_that_were_filled_in(data, cli):
    command = ("export", "robustness", "--data", data, "--condition", "clean", "--out", "v")
    assert cli(*command)[0] == cli(*command)[0] == 0
    names = Path("v/names.csv")
    names.write_text(filled := names.read_text().replace(",\n", ",0.5\n", 1))
    assert cli(*command)[0] == 2 and names.read_text() == filled


def test_the_version(cli):
    assert cli("--version")[:2] == (0, f"aigc-bench {version('aigc-bench')}\n")


def test_a_repeated_seed_is_refused(cli):
    status, _, message = cli("run", "robustness", "--seed", 0, "--seed=1")
    assert status == 2 and "--seeds" in message


@pytest.mark.parametrize("position", [0, 1, 2, 5])
def test_quiet_is_accepted_at_any_position(data, cli, position):
    arguments = ["data", "index", data, "--out", "a.csv"]
    arguments.insert(position, "-q")
    assert cli(*arguments) == (0, "", "") and logger.level == logging.INFO
    assert "Listed 60 images" in cli("data", "index", data, "--out", "b.csv")[2]


def test_errors_are_logged_when_quiet_and_have_a_traceback_when_verbose(cli):
    quiet, verbose = (cli("check", "missing.yaml", flag)[2] for flag in ("-q", "--verbose"))
    assert quiet.startswith("error: missing.yaml") and "Traceback" not in quiet
    assert "Traceback" in verbose and verbose.endswith(quiet)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-q run s.yaml", True),
        ("train s.yaml --data ray", True),
        ("run s.yaml --executor ray", False),
        ("-v run s.yaml --executor=ray", False),
        ("report run", False),
    ],
)
def test_only_local_scoring_commands_are_supervised(arguments, expected):
    assert _needs_supervisor(arguments.split()) == expected
