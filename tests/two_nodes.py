"""Runs a two-node Ray cluster on loopback until its input closes, and prints its address."""

import os
import sys

from aigc_bench.engine.executors.ray_cluster import NO_HTTP, PRIVATE

os.environ |= PRIVATE | NO_HTTP

from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
