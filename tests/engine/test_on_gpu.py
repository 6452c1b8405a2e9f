"""`make gpu-check` does more, with every built-in detector at its real size."""

import pytest

import aigc_bench
from aigc_bench.engine import plan
from support import count_computed, get_scores, start_cli, write_text

pytestmark = pytest.mark.gpu
SUITE = "conditions: [clean, flip]\ndetectors: [checksum, {use: rigid, backbone: tiny}]"


@pytest.mark.parametrize("min_samples", [0, 10**9])
def test_a_gpu_gives_the_scores_of_the_cpu(data, run, tiny_backbone, monkeypatch, min_samples):
    tiny_backbone()
    monkeypatch.setitem(plan.MIN_SAMPLES_TO_COMPILE, "cuda", min_samples)
    on_cpu, on_gpu = (run(SUITE, device=d, precision="fp32", workers=2) for d in ("cpu", "cuda"))
    assert get_scores(on_gpu) == pytest.approx(get_scores(on_cpu), rel=0.01)
    assert count_computed(on_gpu) == count_computed(on_cpu)
    assert on_gpu.record.rows[0].devices[0].startswith("cuda (")
    assert set(
        count_computed(run(SUITE, device="cuda", precision="fp32", batch_size=7)).values()
    ) == {0}


STICKY_PLUGIN = """
import torch
from aigc_bench import Detector, hookimpl

class Healthy(Detector):
    def score(self, batch):
        return torch.tensor(batch.seeds, dtype=torch.float64, device="cuda")

class Faulty(Detector):
    declares_all_inputs = True

    def score(self, batch):
        indices = torch.full((len(batch),), 7, device="cuda")
        return torch.zeros(1, device="cuda")[indices]

@hookimpl
def aigc_bench_detectors():
    return {"healthy": Healthy, "faulty": Faulty}
"""


def test_a_device_side_assertion_fails_only_its_detector(data, tmp_path):
    write_text(tmp_path / "s.yaml", "data: data\ndetectors: [faulty, healthy]")
    plugin = write_text(tmp_path / "plugin.py", STICKY_PLUGIN)
    with start_cli("run", "s.yaml", "--plugin", plugin, "--out", "out") as process:
        message = process.communicate()[1]
    assert "faulty crashed the process (a CUDA error)" in message and "Traceback" not in message
    result = aigc_bench.open_run("out")
    assert list(result.failed) == ["faulty"] and len(result.scores) == 60
