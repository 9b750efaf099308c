"""Independent random streams from one seed."""

import hashlib

import numpy as np


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the generator for one purpose, such as `("design", 2)`, whatever else has been drawn."""
    words = np.frombuffer(hashlib.sha256(repr(tuple(map(str, purpose))).encode()).digest(), dtype="<u4")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words.tolist()))
