"""Where randomness comes from: the seed, the epoch, and the utterance."""

import hashlib
from typing import Any

import numpy as np

Sample = dict[str, Any]


def random_stream(*parts: object) -> np.random.Generator:
    """A generator fixed by all its parts. They are hashed, since sums of seeds coincide."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def sample_random(sample: Sample, purpose: str) -> np.random.Generator:
    """A generator fixed by the seed, the epoch and the utterance, where the sample has them."""
    if "__seed__" not in sample:
        return np.random.default_rng()
    return random_stream(sample["__seed__"], sample["__key__"], purpose)
