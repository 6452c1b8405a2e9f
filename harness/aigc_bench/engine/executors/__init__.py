"""Implementations of `Executor`. A shard runs either of them on a part of the plan."""
