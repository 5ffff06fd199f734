"""Our kernels and the Rust peers, from the module that `benches/ours` builds."""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np

from . import setup
from .entrant import DEBUG, OURS, Entrant
from .rows import Arguments


def load(folder: Path) -> ModuleType:
    spec = spec_from_file_location("rust_contestants", folder / "librust_contestants.so")
    assert spec and spec.loader
    loaded = module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


module, debug_module = load(setup.RELEASE), load(setup.DEBUG)


def entrants(contestant: str, function: str, arguments: Arguments) -> list[Entrant]:
    run, name = (debug_module.run, OURS) if contestant == DEBUG else (module.run, contestant)
    if function not in module.functions(name):
        return []
    return [
        Entrant(
            lambda: np.asarray(run(name, function, arguments)),
            lambda calls: float(run(name, function, arguments, calls)),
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
