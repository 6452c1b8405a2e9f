"""A detector that runs as a child process, in an environment of its own.

The child reads the path of a PNG file from each line of stdin. It prints a line of JSON for each,
`{"image": PATH, "score": NUMBER}` or `{"image": PATH, "error": TEXT}`, and may print anything else.
A response may have a `probability` too.
"""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, ClassVar

from pydantic import PositiveFloat

from aigc_bench import Assessment, Batch, CannotContinue, remember_secrets
from aigc_bench.sdk import PluginError, Runtime, find_secrets, redact_text
from aigc_bench_detectors.adapters.external import ExternalDetector, encode_png

MAX_OUTPUT_LINES, MAX_OUTPUT_LINE_LENGTH = 15, 300
MAX_RESPONSE_LENGTH = 100_000
EXIT_TIMEOUT_SECONDS = 3


class CommandDetector(ExternalDetector):
    """Subclass this, and define `command`. The child keeps running for the whole run."""

    never_change_scores: ClassVar[tuple[str, ...]] = ("timeout", "start_timeout")

    timeout: PositiveFloat = 120
    """Seconds that the child may take for one image."""
    start_timeout: PositiveFloat = 900
    """The same for the first image, which waits for the model to load."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if "command" in cls.model_fields:
            raise PluginError(
                f"{cls.__name__} has a setting called 'command', which would let a suite run "
                "code. Make it a method: `def command(self): return [...]`."
            )

    @abstractmethod
    def command(self) -> Sequence[str | Path]:
        """The program and its arguments. No shell reads them."""

    def working_folder(self) -> Path:
        """Where the child starts, such as the root of a research repository."""
        return Path.cwd()

    def weights(self) -> Mapping[str, Path]:
        """The files that the command's arguments name, such as its script and a checkpoint."""
        arguments = self._get_arguments()[1:]
        paths = (self.working_folder() / text.rpartition("=")[2] for text in arguments)
        files = [path for path in paths if os.path.isfile(path)]
        return {f"{number}-{file.name}": file for number, file in enumerate(files)}

    def setup(self, runtime: Runtime) -> None:
        self._child = ChildProcess(self._get_arguments(), self.working_folder())

    def close(self) -> None:
        self._child.close()

    def assess(self, batch: Batch) -> list[Assessment | Exception]:
        predictions: list[Assessment | Exception] = []
        for png in batch.prepared(encode_png):
            setting = "timeout" if self._child.has_responded else "start_timeout"
            try:
                predictions.append(
                    self._child.assess(png.tobytes(), getattr(self, setting), setting)
                )
            except PluginError as error:
                predictions.append(error)
        return predictions

    def _get_arguments(self) -> list[str]:
        if isinstance(command := self.command(), str | Path) or not command:
            raise PluginError('`command` must return a list, such as ["python", "serve.py"].')
        arguments = list(map(os.path.expanduser, command))
        remember_secrets(find_secrets(arguments))
        return arguments


class ChildProcess:
    """A running command, and the last lines that it printed."""

    def __init__(self, command: list[str], directory: Path) -> None:
        # Our PYTHONPATH would shadow the packages of the child's own environment.
        environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        try:
            self._process = subprocess.Popen(
                command,
                cwd=directory,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise PluginError(
                f"`{command[0]}` could not be started ({error.strerror}: "
                f"{error.filename}). Correct the plugin's `command` or `working_folder`."
            ) from None
        self.has_responded = False
        # The arguments may contain secrets, so messages name only the program.
        self._program, self._stop_reason = Path(command[0]).name, ""
        self._temporary_directory, self._sent_count = (
            tempfile.TemporaryDirectory(prefix="aigc-bench-"),
            0,
        )
        self._responses: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._last_lines: deque[str] = deque(maxlen=MAX_OUTPUT_LINES)
        self._readers = [
            threading.Thread(target=self._read_output, args=[pipe], daemon=True)
            for pipe in (self._process.stdout, self._process.stderr)
        ]
        for reader in self._readers:
            reader.start()

    def assess(self, png: bytes, timeout: float, setting: str) -> Assessment:
        if self._stop_reason:
            raise CannotContinue(self._stop_reason)
        self._sent_count += 1
        file = Path(self._temporary_directory.name, f"{self._sent_count:09}.png")
        file.write_bytes(png)
        # If the pipe is broken, waiting for the response reports the cause.
        with suppress(OSError):
            print(file, file=self._process.stdin, flush=True)
        response = self._wait_for_response(str(file), timeout, setting)
        self.has_responded = True
        file.unlink(missing_ok=True)
        if type(response.get("score")) not in (int, float):
            raise PluginError(str(response.get("error") or "its response has no numeric `score`"))
        return Assessment(response["score"], response.get("probability"))

    def close(self) -> None:
        """Closes the child's stdin, which asks it to exit, then kills it and its descendants."""
        self._terminate(EXIT_TIMEOUT_SECONDS)
        self._temporary_directory.cleanup()

    def _wait_for_response(self, image: str, timeout: float, setting: str) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        while True:
            status = self._process.poll()
            with suppress(queue.Empty):
                if (response := self._responses.get(timeout=0.2))["image"] == image:
                    return response
                continue
            if status is not None:
                cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                raise self._abort(f"exited ({cause}).")
            if time.monotonic() > deadline:
                raise self._abort(
                    f"sent no response in {timeout:g} s. If it is only slow, raise `{setting}`."
                )

    def _abort(self, cause: str) -> CannotContinue:
        self._terminate(0)
        lines = "".join(f"\n  {line}" for line in self._last_lines.copy())
        output = f"Its last lines:{lines}" if lines else "It printed nothing."
        self._stop_reason = f"its command `{self._program}` {cause} {output}"
        return CannotContinue(self._stop_reason)

    def _terminate(self, timeout: float) -> None:
        import psutil

        descendants = []
        if self._process.poll() is None:
            with suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        # A launcher such as `conda run` has the model in a child of its own.
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        self._process.kill()
        self._process.wait()
        for reader in self._readers:
            reader.join(1)

    def _read_output(self, pipe: IO[str]) -> None:
        with pipe:
            while line := pipe.readline(MAX_RESPONSE_LENGTH):
                if response := _parse_response(line):
                    self._responses.put(response)
                elif line.strip():
                    # Redact before truncating, which could leave part of a secret.
                    self._last_lines.append(redact_text(line.rstrip())[:MAX_OUTPUT_LINE_LENGTH])


def _parse_response(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(response := json.loads(line), dict) and "image" in response:
            return response
    return None
