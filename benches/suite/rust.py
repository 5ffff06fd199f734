"""Our kernels and the Rust peers, from the module that `benches/ours` builds."""

import numpy as np
import rust_contestants as module

from .entrant import OURS, Entrant
from .rows import Arguments


def entrants(contestant: str, function: str, arguments: Arguments) -> list[Entrant]:
    if function not in module.functions(contestant):
        return []
    return [
        Entrant(
            lambda: np.asarray(module.run(contestant, function, arguments)),
            lambda calls: float(module.run(contestant, function, arguments, calls)),
        )
    ]


def allocated_bytes(function: str, arguments: Arguments) -> int:
    """All that our kernel allocates in one call, its result included, with no scratch in hand."""
    module.release_scratch()
    before = module.allocated_bytes()
    module.run(OURS, function, arguments, 1)
    return int(module.allocated_bytes() - before)


def copy_bandwidth(size: int) -> float:
    memory = np.ones(max(size, 1 << 16), np.uint8)
    return max(float(module.copy_bandwidth(memory)) for _ in range(8))


peak_samples: list[float] = []


def peak_multiply_adds() -> float:
    """The best rate so far in this process: a thread that starts late only lowers a sample."""
    peak_samples.extend(float(module.peak_multiply_adds()) for _ in range(20))
    return max(peak_samples)
