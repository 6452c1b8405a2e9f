"""The measured process of `host_overhead.py`. Any release can run it."""

import json
import os
import resource
import sys
import tempfile
import time
from itertools import dropwhile
from statistics import median

import psutil
import torch
from torch.overrides import TorchFunctionMode

import aigc_bench
import aigc_bench_detectors as built_in

BATCHES = []
"""For each batch: its scores, the host's CPU seconds so far, and the memory in use."""


class OperatorTimer(TorchFunctionMode):
    excluded_seconds = 0.0
    results = []
    """Kept until the batch ends, since freeing a tensor is the device's work too."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        start_time = time.thread_time()
        result = function(*arguments, **options or {})
        OperatorTimer.excluded_seconds += time.thread_time() - start_time
        self.results.append(result)
        return result


def measure_memory():
    """Of this process and its workers, with shared pages counted once."""
    start_time, total = time.thread_time(), 0
    OperatorTimer.results.clear()
    for process in (psutil.Process(), *psutil.Process().children()):
        try:
            total += process.memory_full_info().pss
        except psutil.NoSuchProcess:
            continue
    OperatorTimer.excluded_seconds += time.thread_time() - start_time
    return total


class ProbedRigid(built_in.aigc_bench_detectors()["rigid"]):
    declares_all_inputs = True

    def can_be_forked(self):
        return False

    def setup(self, runtime):
        super().setup(runtime)
        self._backbone.embed = lambda inputs: inputs[:, :, ::32, ::32].flatten(1)

    def score(self, batch):
        with OperatorTimer():
            scores = list(map(float, super().score(batch)))
        memory = measure_memory()
        BATCHES.append((scores, time.process_time() - OperatorTimer.excluded_seconds, memory))
        return scores


@aigc_bench.hookimpl
def aigc_bench_detectors():
    return {"probed-rigid": ProbedRigid}


def measure_worker_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    torch.set_num_threads(1)
    for directory, batch_size in map(json.loads, sys.argv[1:]):
        BATCHES.clear()
        worker_seconds = measure_worker_seconds()
        with tempfile.TemporaryDirectory() as cache:
            options = {"cache": cache, "device": "cpu", "precision": "fp32", "workers": 2}
            suite, plugins = os.path.join(directory, "suite.yaml"), [sys.modules[__name__]]
            aigc_bench.score_shard(suite, "1/1", plugins=plugins, batch_size=batch_size, **options)
        # A run first measures the detector's cost on one image.
        timed = dropwhile(lambda batch: len(batch[0]) == 1, BATCHES)
        batches, seconds, memory = zip(*timed, strict=True)
        sizes = list(map(len, batches))
        result = {
            "main_ms": 1000 * (seconds[-1] - seconds[0]) / sum(sizes[1:]),
            "workers_ms": 1000 * (measure_worker_seconds() - worker_seconds) / sum(sizes),
            "peak_gb": max(memory) / 1e9,
            "batch_size": median(sizes),
            "scores": sorted(score for batch in batches for score in batch),
        }
        print(json.dumps(result), flush=True)
