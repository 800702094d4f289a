"""Stateless randomness: every draw is a function of (seed, purpose, task, step)."""

import zlib
from typing import Literal, NamedTuple

import numpy as np


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """A generator for draws made once, such as an epoch's order."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *indices])


class Noise(NamedTuple):
    """Random numbers that a step needs: uniform in [0, 1) or standard normal."""

    shape: tuple[int, ...]
    kind: Literal["uniform", "normal"] = "uniform"
