"""Runs against a mock vendor on loopback: 40 requests a second, 200 ms each, 3% of them failing.

Usage: python benchmarks/service_speed.py [--images N]
One run completes. Another is killed halfway, and resumed with a new key and other retries.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import aigc_bench
from inputs import write_photos, write_suite
from mock_vendor import KEYS, PLUGIN, serve_vendor
from support import start_cli, wait_until

LIMIT, LATENCY, FAILURES = 40, 0.2, 0.03
DETECTORS = f"detectors: [{{use: vendor, requests_per_second: {LIMIT}, backoff: 0.5}}]"


def start_run(directory, vendor, cache, *options, key=KEYS[0]):
    paths = (
        "--plugin",
        directory / "vendor.py",
        "--cache",
        directory / cache,
        "--out",
        directory / "run",
    )
    environment = os.environ | vendor.environment | {"VENDOR_KEY": key}
    return start_cli("run", directory / "suite.yaml", *paths, *options, env=environment)


def finish(process):
    errors = process.communicate()[1]
    if process.returncode:
        raise SystemExit(errors)


def count_calls(directory, cache):
    options = {"plugins": [directory / "vendor.py"], "cache": directory / cache}
    return aigc_bench.check(directory / "suite.yaml", **options).calls["vendor"]


def time_complete_run(directory):
    with serve_vendor(limit=LIMIT, latency=LATENCY, failures=FAILURES) as vendor:
        sample_count, started = count_calls(directory, "whole").total, time.monotonic()
        finish(start_run(directory, vendor, "whole"))
    command, seconds = (
        time.monotonic() - started,
        vendor.arrivals[-1] - vendor.arrivals[0] + LATENCY,
    )
    print(
        f"{sample_count:,} samples in {seconds:.1f} s from the first request to the last response"
    )
    print(f"  ({command:.1f} s for the whole command). Statuses: {dict(vendor.statuses)}")
    for unit, count in (("requests", len(vendor.arrivals)), ("scores", sample_count)):
        print(
            f"  {count / seconds:.1f} {unit} a second, {count / seconds / LIMIT:.1%} of the limit"
        )
    print(f"  Paid for {vendor.paid.total():,} responses about {len(vendor.paid):,} files.")


def measure_resumed_run(directory):
    with serve_vendor(limit=LIMIT, latency=LATENCY, failures=FAILURES) as vendor:
        sample_count, process = (
            count_calls(directory, "killed").total,
            start_run(directory, vendor, "killed"),
        )
        wait_until(lambda: vendor.statuses[200] >= sample_count / 2, 600)
        os.killpg(process.pid, signal.SIGKILL)
        answered = vendor.statuses[200]
        process.communicate()
        time.sleep(2 * LATENCY)
        paid, calls = vendor.paid.total(), count_calls(directory, "killed")
        print(f"Killed after {answered:,} responses, with {paid - answered} more under way.")
        print(f"  check: {calls.describe('vendor')}")
        retries = ("--set", "vendor.retries=8", "--set", "vendor.backoff=0.2")
        finish(start_run(directory, vendor, "killed", *retries, key=KEYS[1]))
    print(f"  The next run paid for {vendor.paid.total() - paid:,} responses.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=120)
    with tempfile.TemporaryDirectory() as directory:
        write_photos(Path(directory, "data"), parser.parse_args().images, (500, 375), "jpg")
        write_suite(Path(directory), DETECTORS)
        Path(directory, "vendor.py").write_text(PLUGIN)
        time_complete_run(Path(directory))
        measure_resumed_run(Path(directory))
