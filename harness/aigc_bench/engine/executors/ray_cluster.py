"""Joins the user's Ray cluster, or starts a private one here, and divides it into workers."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from aigc_bench.io.errors import InputError

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what makes Ray listen on loopback alone, on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# Even without statistics, Ray queries cloud metadata services. This proxy blocks those requests.
NO_HTTP = {"http_proxy": "http://127.0.0.1:0", "no_proxy": "", "NO_PROXY": ""}
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
MAX_CORES_PER_CPU_WORKER = 8
"""More cores are better used by another worker."""


class WorkerShape(NamedTuple):
    device: str
    workers: int
    cpus: int


def compute_worker_shape(nodes: Sequence[Mapping[str, float]], device: str) -> WorkerShape:
    """One worker a GPU, with an equal fraction of its node's cores. Without GPUs, CPUs alone."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError("--device: with Ray it is auto, cpu or cuda, since Ray assigns the GPUs.")
    counts = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    with_gpus = [(cpus, gpus) for cpus, gpus in counts if gpus]
    if with_gpus and device != "cpu":
        core_count = min(cpus // gpus for cpus, gpus in with_gpus)
        return WorkerShape("cuda", sum(gpus for _, gpus in with_gpus), core_count)
    cores = [cpus for cpus, _ in counts if cpus]
    if device == "cuda" or not cores:
        kind = "GPU" if device == "cuda" else "CPU"
        raise InputError(f"--executor ray: the cluster has no {kind}. Add a node that has one.")
    core_count = min(*cores, MAX_CORES_PER_CPU_WORKER)
    return WorkerShape("cpu", sum(cpus // core_count for cpus in cores), core_count)


@contextmanager
def connect_to_ray() -> Iterator[Any]:
    """Yields the `ray` module. A connection that the caller made is used, and left open."""
    try:
        import ray
    except ImportError:
        raise InputError('--executor ray needs an extra: run pip install ".[ray]"') from None
    if ray.is_initialized():
        yield ray
        return
    try:
        if address := os.environ.get("RAY_ADDRESS"):
            _join_cluster(ray, address)
        else:
            _start_private_cluster(ray)
        yield ray
    finally:
        ray.shutdown()


def _join_cluster(ray: Any, address: str) -> None:
    connection_error = InputError(
        f"RAY_ADDRESS: no Ray cluster responds at '{address}'. Give the head's HOST:PORT, or unset "
        "the variable to use this machine."
    )
    host, _, port = address.rpartition(":")
    is_private = False
    if port.isdecimal() and "/" not in host:
        # Ray itself would keep trying for many minutes.
        if not _is_listening(host, port):
            raise connection_error
        # Ray swaps a loopback address for the outer one, where a private cluster does not listen.
        is_private = host in LOOPBACK and not _is_listening(ray.util.get_node_ip_address(), port)
    try:
        with _restrict_to_loopback() if is_private else nullcontext():
            ray.init(address, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise connection_error from error


def _is_listening(host: str, port: str) -> bool:
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10):
            return True
    except (OSError, OverflowError):
        return False


def _start_private_cluster(ray: Any) -> None:
    worker_variables = {name: os.environ.get(name, "") for name in NO_HTTP}
    with _restrict_to_loopback():
        ray.init(
            "local",
            include_dashboard=False,
            # Only lists of files travel, never pixels.
            object_store_memory=200 * 2**20,
            runtime_env={"env_vars": worker_variables},
            **_QUIET,
        )


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    from ray._private import ray_constants

    previous = {name: os.environ.get(name) for name in PRIVATE | NO_HTTP}
    os.environ |= PRIVATE | NO_HTTP
    # Ray read this variable on import, which the caller's script may have done long before.
    is_cluster_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = is_cluster_enabled
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
