"""Digests of JSON values, and random seeds derived from them."""

import hashlib
import json

import numpy as np


def compute_digest(*parts: object) -> str:
    """The SHA-256 of JSON-serialisable values, the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def derive_seed(*key: object) -> int:
    """A 32-bit seed, which every random library accepts, that depends on the key alone."""
    return int(compute_digest(*key)[:8], 16)


def create_keyed_rng(*key: object) -> np.random.Generator:
    """A random generator that depends on the key alone."""
    return np.random.default_rng(int(compute_digest(*key), 16))
