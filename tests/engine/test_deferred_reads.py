"""Scores that stay on the device for one batch, and errors that make a GPU unusable."""

import pytest
import torch

from aigc_bench import Detector
from aigc_bench.engine import scoring_pass
from aigc_bench.runtime import supervisor
from support import get_scores, make_plugin

EVENTS = []


class RecordingRead:
    """Stands in for a CUDA device, on which every batch takes 0.5 s per sample."""

    def __init__(self, device):
        pass

    def start(self, scores, length):
        self.scores = scores
        return isinstance(scores, torch.Tensor)

    def wait(self):
        EVENTS.append("wait")
        return self.scores.tolist(), 0.5 * len(self.scores)


class OnDevice(Detector):
    nan_modulus: int = 2**32

    def score(self, batch):
        EVENTS.append("launch")
        seeds = torch.tensor(batch.seeds, dtype=torch.float64)
        return seeds.where(seeds % self.nan_modulus != 0, torch.nan)


class OnHost(Detector):
    def score(self, batch):
        EVENTS.append("host")
        return [-seed for seed in batch.seeds]


PLUGINS = make_plugin(device=OnDevice, host=OnHost)


@pytest.fixture
def defer_reads(monkeypatch):
    def patch():
        EVENTS.clear()
        monkeypatch.setattr(scoring_pass, "DeferredRead", RecordingRead)

    return patch


def test_the_next_batch_is_launched_before_the_scores_are_read(data, run, defer_reads):
    text = "conditions: [clean, flip]\ndetectors: [device]"
    expected = get_scores(run(text, plugins=PLUGINS))
    defer_reads()
    result = run(text, plugins=PLUGINS)
    assert get_scores(result) == expected
    assert EVENTS[-16:] == ["launch"] + ["launch", "wait"] * 7 + ["wait"]
    assert result.record.rows[0].seconds_per_view == pytest.approx(0.5)


def test_a_synchronous_detector_never_waits_for_the_device(data, run, defer_reads):
    defer_reads()
    run("detectors: [device, host]", plugins=PLUGINS)
    assert EVENTS[-12:] == ["launch", "wait", "host"] * 4


def test_a_deferred_nan_is_no_score(data, run, defer_reads):
    text = "detectors: [{use: device, nan_modulus: 7}, host]"
    expected = run(text, plugins=PLUGINS)
    defer_reads()
    actual = run(text, plugins=PLUGINS)
    assert "finite" in actual.failed["device"] and get_scores(actual) == get_scores(expected)


@pytest.mark.parametrize("error_type", [ValueError, SystemExit])
def test_a_deferred_assessment_error_fails_only_its_detector(data, run, defer_reads, error_type):
    class Faulty(OnDevice):
        def assess_scores(self, scores):
            if any(score % 7 == 0 for score in scores):
                raise error_type("a multiple of 7")
            return super().assess_scores(scores)

    plugins = make_plugin(faulty=Faulty, host=OnHost)
    expected = run("detectors: [faulty, host]", plugins=plugins)
    defer_reads()
    actual = run("detectors: [faulty, host]", plugins=plugins)
    assert list(actual.failed) == ["faulty"] and "a multiple of 7" in actual.failed["faulty"]
    assert "wait" in EVENTS and get_scores(actual) == get_scores(expected)


def test_a_sticky_cuda_error_stops_a_python_run_and_fails_no_image(data, run, monkeypatch):
    class Faulty(Detector):
        def score(self, batch):
            monkeypatch.setattr(supervisor, "find_sticky_cuda_error", lambda: "illegal access")
            raise RuntimeError("CUDA error")

    with pytest.raises(supervisor.DeviceLostError, match="'faulty' was running: illegal access"):
        run("detectors: [faulty, host]", plugins=make_plugin(faulty=Faulty, host=OnHost))
