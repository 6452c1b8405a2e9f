import _thread
import email.utils
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from PIL import Image

from aigc_bench import Batch, CannotContinue
from aigc_bench.plugins.registry import load_registry
from aigc_bench.sdk import Runtime
from mock_vendor import KEYS, PLUGIN, compute_smoothness
from support import get_scores, make_image, start_cli, wait_until, write_text

SUITE = "conditions: [clean, {use: blur, sigma: 1}]\ndetectors: [vendor]"
SAMPLE_COUNT, VALIDATION_COUNT = 120, 8


@pytest.fixture
def plugin():
    return write_text(Path("vendor.py"), PLUGIN)


@pytest.fixture
def run_vendor(run, data, plugin, vendor):
    def run_with_settings(**settings):
        return run(SUITE, plugins=[plugin], settings={f"vendor.{k}": settings[k] for k in settings})

    return run_with_settings


@pytest.fixture
def estimate_calls(check, plugin):
    return lambda **options: check(SUITE, plugins=[plugin], detectors=[], **options).calls["vendor"]


@pytest.fixture
def assess(vendor, plugin):
    def assess_images(count=1, **settings):
        detector = load_registry([plugin]).detectors["vendor"](**settings)
        detector.setup(Runtime())
        try:
            return detector.assess(Batch.of(map(make_image, range(count))))
        finally:
            detector.close()

    return assess_images


def test_each_sample_is_paid_for_once_despite_failures(run_vendor, vendor, estimate_calls, data):
    vendor.failure_rate = 0.1
    assert estimate_calls().total == SAMPLE_COUNT and not vendor.arrivals
    result = run_vendor()
    assert not result.failed and vendor.statuses[503] > 5
    assert len(vendor.paid) == vendor.paid.total() == SAMPLE_COUNT
    for row in result.scores.to_pylist():
        if row["condition"] == "clean":
            assert row["score"] == compute_smoothness(Image.open(data / row["path"]))


def test_transport_settings_and_keys_cost_only_the_check(
    run_vendor, vendor, estimate_calls, plugin, monkeypatch
):
    first = run_vendor()
    monkeypatch.setenv("VENDOR_KEY", KEYS[1])
    write_text(plugin, PLUGIN.replace("backoff: float = 0.001", "# Fewer.\n    retries: int = 1"))
    assert (estimate_calls().missing, estimate_calls().checks) == (0, VALIDATION_COUNT)
    # A failed check says nothing about the stored scores.
    vendor.script.append((400, {}, "bad luck"))
    again = run_vendor(concurrency=2, timeout=9, requests_per_second=500, budget=99)
    assert len(vendor.arrivals) == SAMPLE_COUNT + VALIDATION_COUNT and get_scores(
        again
    ) == get_scores(first)
    write_text(plugin, PLUGIN.replace('["score"]', '["score"] * 2'))
    assert estimate_calls().missing == SAMPLE_COUNT


def test_a_changed_service_is_queried_again_and_a_dead_one_is_not(run_vendor, vendor):
    first = get_scores(run_vendor())
    vendor.failure_rate = 1
    assert "could not be checked" in run_vendor(retries=0).failed["vendor"]
    assert len(vendor.arrivals) == SAMPLE_COUNT + VALIDATION_COUNT
    vendor.failure_rate, vendor.score = 0, lambda image: -compute_smoothness(image)
    assert get_scores(run_vendor()) == {sample: -score for sample, score in first.items()}


def test_the_budget_caps_calls_and_the_next_run_resumes(run_vendor, vendor, estimate_calls):
    vendor.failure_rate = 0.1
    assert "budget of 70" in estimate_calls(settings={"vendor.budget": 70}).describe("vendor")
    stopped = run_vendor(budget=70)
    assert len(vendor.arrivals) == 70 and "budget of 70" in stopped.failed["vendor"]
    paid, estimate = vendor.paid.total(), estimate_calls()
    assert estimate.missing == SAMPLE_COUNT - paid
    assert not run_vendor().failed
    assert vendor.paid.total() - paid == estimate.total == SAMPLE_COUNT - paid + VALIDATION_COUNT


@pytest.mark.skipif(sys.platform == "win32", reason="it kills a process group")
def test_a_kill_loses_no_response(run_vendor, vendor, data, plugin, estimate_calls):
    def respond_21_times(image):
        with vendor.lock:
            admitted.append(image)
            waits = len(admitted) > 21
        if waits:
            wait_until(lambda: process.poll() is not None)
            raise ConnectionError
        return compute_smoothness(image)

    admitted, vendor.score = [], respond_21_times
    suite = write_text(Path("suite.yaml"), SUITE)
    process = start_cli("run", suite, "--data", data, "--plugin", plugin)
    try:
        # Once all 16 threads wait for a response, arrival has stored its earlier ones.
        wait_until(lambda: len(admitted) == 21 + 16)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    vendor.score = compute_smoothness
    assert estimate_calls().stored == 21
    assert not run_vendor(retries=2).failed
    assert (
        len(vendor.paid) == SAMPLE_COUNT
        and SAMPLE_COUNT < vendor.paid.total() <= SAMPLE_COUNT + VALIDATION_COUNT
    )


def test_ctrl_c_keeps_the_responses_in_flight(run_vendor, vendor, estimate_calls, request):
    def interrupt_once(image):
        if len(vendor.arrivals) >= 30 and first.acquire(blocking=False):
            _thread.interrupt_main()
            time.sleep(0.5)
        return compute_smoothness(image)

    first, vendor.score, vendor.latency = threading.Lock(), interrupt_once, 0.1
    # A background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        run_vendor(concurrency=4)
    assert 30 <= estimate_calls().stored == len(vendor.arrivals) < SAMPLE_COUNT


def test_a_notebook_s_class_keeps_its_scores_in_a_new_kernel(run, check, data, vendor):
    def define_in_cell(cell, code=PLUGIN, **settings):
        exec(compile(code, cell, "exec"), notebook := {"__name__": "__main__"})
        return {"detectors": {"vendor": notebook["Vendor"](**settings)}}

    run(**define_in_cell("kernel-1/cell.py"))
    assert check(**define_in_cell("kernel-2/cell.py", retries=1)).calls["vendor"].missing == 0
    edited = PLUGIN.replace('"score"', '"other"')
    assert check(**define_in_cell("kernel-2/cell.py", edited)).calls["vendor"].missing == 60


def test_a_dead_service_is_aborted(run_vendor, vendor):
    vendor.failure_rate = 1
    assert "times in a row" in run_vendor(retries=0, concurrency=2).failed["vendor"]
    assert len(vendor.arrivals) < 40


def test_a_wrong_key_stops_the_detector_and_is_not_shown(run_vendor, vendor, monkeypatch, capfd):
    monkeypatch.setenv("VENDOR_KEY", "wrong-secret-key")
    result = run_vendor(concurrency=2)
    assert "401" in result.failed["vendor"] and len(vendor.arrivals) <= 2
    assert "wrong-secret" not in (result.folder / "run.json").read_text() + capfd.readouterr().err
    monkeypatch.delenv("VENDOR_KEY")
    assert "variable VENDOR_KEY" in run_vendor().failed["vendor"]


def test_requests_keep_under_the_limit(assess, vendor):
    started = time.monotonic()
    assess(21, requests_per_second=50)
    assert vendor.arrivals[-1] - started >= 19 / 50


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(assess, vendor, as_date):
    def build_header():
        return email.utils.formatdate(time.time() + 2, usegmt=True) if as_date else "0.5"

    started = time.monotonic()
    vendor.script.append((429, {"Retry-After": build_header()}, ""))
    assert assess()[0].score == compute_smoothness(make_image(0))
    assert vendor.arrivals[1] - started >= 0.5


def test_several_429s_pause_all_requests(assess, vendor):
    vendor.script.extend([(429, {"Retry-After": "2"}, "")] * 5)
    assess(12, requests_per_second=20)
    assert sum(arrival - vendor.arrivals[0] < 2 for arrival in vendor.arrivals) < 12


@pytest.mark.parametrize(
    ("reply", "expected", "is_fatal"),
    [
        ((413, {}, "too large"), "413: too large", False),
        ((200, {}, '{"other": 1}'), "KeyError", False),
        ((200, {}, '{"score": null}'), "TypeError", False),
        ((307, {"Location": "/elsewhere"}, ""), "Redirects", True),
        ((429, {"Retry-After": "86400"}, ""), "Run it later", True),
    ],
)
def test_a_permanent_failure_is_not_retried(assess, vendor, reply, expected, is_fatal):
    vendor.script.append(reply)
    (error,) = assess()
    assert expected in str(error) and isinstance(error, CannotContinue) == is_fatal
    assert len(vendor.arrivals) == 1


def test_a_timeout_is_retried(assess, vendor):
    vendor.latency = 1
    assert "no complete response arrived in 0.05 s" in str(assess(timeout=0.05, retries=2)[0])
    wait_until(lambda: len(vendor.arrivals) == 3)


def test_check_counts_calls_with_no_torch_and_no_key(data, plugin):
    code = (
        "import sys, aigc_bench\n"
        f"result = aigc_bench.check('suite.yaml', data={str(data)!r}, plugins=['vendor.py'])\n"
        "print(result.build_document(), 'torch' in sys.modules)"
    )
    write_text(Path("suite.yaml"), SUITE)
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert f"vendor would make {SAMPLE_COUNT} calls" in out and out.endswith("False\n")


def test_the_timeout_bounds_the_whole_response(assess, vendor):
    vendor.byte_delay = 0.1
    vendor.script.append((200, {}, " " * 600 + '{"score": 1}'))
    assert "no complete response arrived in 0.5 s" in str(assess(timeout=0.5, retries=0)[0])


def test_netrc_does_not_replace_the_key(assess, vendor, plugin, monkeypatch):
    monkeypatch.setenv("NETRC", str(write_text(Path("netrc"), "default login me password mine")))
    write_text(plugin, PLUGIN.replace('"X-Key": key', '"Authorization": f"Bearer {key}"'))
    assert assess()[0].score and vendor.authorization == f"Bearer {KEYS[0]}"
