import math

import pytest
import torch

import aigc_bench
from aigc_bench.runtime import cgroups
from aigc_bench.runtime.device import disable_tf32
from support import start_cli, write_text


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"job/step/cpu.max": "max 100000", "job/cpu.max": "150000 100000"}, 2),
        ({"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_cpu_quota_is_read_from_any_ancestor_cgroup(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        write_text(tmp_path / name, text)
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "OWN_CGROUPS", write_text(tmp_path / "own", "0::/job/step"))
    assert cgroups.read_cpu_quota.__wrapped__() == expected


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_tf32_is_disabled_whatever_a_plugin_has_set(monkeypatch, precision):
    conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    with disable_tf32():
        conv.fp32_precision = matmul.fp32_precision = precision
        with disable_tf32():
            assert (conv.fp32_precision, matmul.fp32_precision) == ("ieee", "ieee")
            assert not torch.backends.cudnn.allow_tf32 and not matmul.allow_tf32
        assert (conv.fp32_precision, matmul.fp32_precision) == (precision, precision)


def test_a_fit_runs_without_tf32(data, run, monkeypatch):
    import toy_plugins

    def fit(self, data):
        self.level = float(torch.backends.cudnn.conv.fp32_precision != "ieee")

    monkeypatch.setattr(toy_plugins.Learner, "fit", fit)
    run("splits: {by: group}\ndetectors: [learner]", plugins=[toy_plugins])
    assert next(data.parent.glob("cache/fits/*/level.json")).read_text() == "0.0"


def test_a_cached_run_without_a_gpu_driver_does_not_import_torch(
    data, run, tiny_backbone, monkeypatch
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    precision = run(
        f"detectors: [{{use: rigid, backbone: {tiny_backbone()}}}]", device="cpu"
    ).record.precision
    before = (
        "import sys; sys.modules['aigc_bench.runtime.device']._has_gpu_driver = lambda: False; "
        "import atexit; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); "
        "main = lambda: sys.modules['aigc_bench.cli'].main(sys.argv[1:])"
    )
    arguments = "run", "suite.yaml", "--data", data, "--out", "out"
    with start_cli(*arguments, before=before) as process:
        log = process.communicate()[1]
    assert "computed 0" in log and log.split()[-1] == "False"
    assert aigc_bench.open_run("out").record.precision == precision
