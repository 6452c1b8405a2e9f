"""Times a whole Python process, start-up included."""

import os
import subprocess
import sys
import tempfile
import time


def measure(*arguments, status=0):
    """Returns the seconds taken and the peak memory of the largest process in GB (on Linux)."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            _, wait_status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(wait_status) != status:
            output.seek(0)
            raise SystemExit(output.read())
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9
