"""One contestant's way to compute one row."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from .rows import Array

OURS = "ours"
#: Ours, in a debug build.
DEBUG = "debug"
RUST_PEERS = ("ndarray", "fused", "faer")
PYTHON_PEERS = ("numpy", "numba", "jax", "torch", "torch.compile")


@dataclass(frozen=True)
class Entrant:
    result: Callable[[], Array]
    #: How long so many calls take, freeing each result included.
    seconds: Callable[[int], float]


def from_python(call: Callable[[], Any]) -> Entrant:
    def seconds(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            call()
        return perf_counter() - start

    return Entrant(lambda: np.asarray(call()), seconds)


def forms_of(owner: object, function: str) -> list[Callable[..., Any]]:
    """`function` itself, and any other forms of it, which are named `function__form`."""
    names = [name for name in dir(owner) if name.split("__")[0] == function]
    return [getattr(owner, name) for name in names]
