"""Named random streams. Streams with different names are unrelated, whatever their seeds."""

import hashlib

import numpy as np


def stream_key(seed: int, *name: str | int) -> int:
    """A 63-bit key for the stream `name` of `seed`, the same on every machine."""
    digest = hashlib.blake2b("/".join(map(str, (seed, *name))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stream(seed: int, *name: str | int) -> np.random.Generator:
    return np.random.default_rng(stream_key(seed, *name))
