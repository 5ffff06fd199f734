"""Checks and times one row, with the contestants taking turns. Runs in a worker process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from statistics import median
from time import perf_counter, sleep

import numpy as np

from .entrant import DEBUG, OURS, Entrant
from .results import Result, Timing
from .rows import BY_NAME, Arguments, Array, Draw, Row

MODULES = {
    "numpy": ".peers.with_numpy",
    "numba": ".peers.with_numba",
    "jax": ".peers.with_jax",
    "torch": ".peers.with_torch",
    "torch.compile": ".peers.with_torch",
}
ROUNDS = 3
BATCHES = 4
#: Long enough for the last contestant's threads to stop spinning.
PAUSE = 0.02
#: A peer that is this many times slower than another in the first round gets no more turns.
HOPELESS = 2


def entrants(contestant: str, function: str, arguments: Arguments) -> list[Entrant]:
    module = import_module(MODULES.get(contestant, ".rust"), __package__)
    found: list[Entrant] = module.entrants(contestant, function, arguments)
    return found


@dataclass
class Runner:
    name: str
    is_peer: bool
    entrant: Entrant
    first_call: float
    best: float = float("inf")
    after_pause: list[float] = field(default_factory=list)

    def take_turn(self, seconds: float) -> None:
        sleep(PAUSE)
        latest = self.entrant.seconds(1)
        self.after_pause.append(latest)
        self.best = min(self.best, latest)
        end = perf_counter() + seconds
        # After a call this long, the pause makes no difference.
        while latest < 4 * seconds and perf_counter() < end:
            calls = max(1, int(seconds / BATCHES / latest))
            latest = self.entrant.seconds(calls) / calls
            self.best = min(self.best, latest)

    def timing(self) -> Timing:
        return Timing(self.best, median(self.after_pause), self.first_call)


class Reference:
    """NumPy's result, and how far from it another may be."""

    def __init__(self, row: Row, expected: Array) -> None:
        self.expected, self.outliers = expected, row.outliers
        self.slack: Array | None = None
        if expected.dtype.kind == "f":
            tolerance = row.tolerance or (1e-3 if expected.dtype == np.float32 else 1e-9)
            magnitudes = np.abs(expected)
            self.slack = tolerance * (magnitudes + magnitudes.mean())

    def objection(self, actual: Array) -> str | None:
        if actual.shape != self.expected.shape:
            return f"has shape {actual.shape}, not {self.expected.shape}"
        if actual.ndim > 0 and actual.dtype != self.expected.dtype:
            return f"has type {actual.dtype}, not {self.expected.dtype}"
        if self.slack is None:
            right = actual == self.expected
        else:
            right = np.abs(actual - self.expected) <= self.slack
        wrong = actual.size - np.count_nonzero(right)
        if wrong > self.outliers * actual.size:
            return f"is wrong in {wrong} of {actual.size} elements"
        return None


def sliced(array: Array) -> Array:
    """The same values, as the inside of an array with a border."""
    view: Array = np.pad(array, 3)[(slice(3, -3),) * array.ndim]
    return view


def stepped(array: Array) -> Array:
    return array.repeat(2, axis=-1)[..., ::2]


LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "fortran": np.asfortranarray,
    "sliced": sliced,
    "stepped": stepped,
}


def variants(row: Row, arguments: Arguments) -> list[tuple[str, str, Arguments]]:
    """The name, kernel and arguments of each further way in which ours runs the row."""
    found = [(style, kernel, arguments) for style, kernel in row.forms.items()]
    if row.layouts:
        for name, lay_out in LAYOUTS.items():
            laid_out = tuple(lay_out(a) if np.ndim(a) > 1 else a for a in arguments)
            found.append((name, row.function, laid_out))
    return found


def take_turns(runners: list[Runner], seconds: float) -> None:
    for _ in range(ROUNDS):
        for runner in runners:
            runner.take_turn(seconds / ROUNDS)
        best_peer = min((r.best for r in runners if r.is_peer), default=float("inf"))
        runners = [r for r in runners if r.best < (HOPELESS * best_peer if r.is_peer else 0.5)]


def find_limit(result: Result, row: Row, arguments: Arguments, output: Array) -> None:
    from . import rust

    traffic = output.nbytes + sum(a.nbytes for a in arguments if isinstance(a, np.ndarray))
    result.copy_bandwidth = rust.copy_bandwidth(traffic)
    floors = {"copy": traffic / result.copy_bandwidth}
    if row.multiply_adds:
        result.peak_multiply_adds = rust.peak_multiply_adds()
        rate = result.peak_multiply_adds * 4 / output.itemsize
        floors["peak"] = row.multiply_adds(row.sizes(result.size)) / rate
    result.limit, result.floor = max(floors.items(), key=lambda item: item[1])
    if result.ours:
        allocated = rust.allocated_bytes(row.function, arguments)
        result.temporaries = max(0, allocated - output.nbytes)


def measure(result: Result, peers: list[str], seconds: float) -> Result:
    """Fills in `result`. With no seconds to spend it only checks, which warms the peers' caches."""
    row = BY_NAME[result.row]
    arguments = row.inputs(Draw(), *row.sizes(result.size))
    reference = Reference(row, entrants("numpy", row.function, arguments)[0].result())
    ours = [(OURS, row.function, arguments), *variants(row, arguments)]
    entered = [(name, e) for name, kernel, inputs in ours for e in entrants(OURS, kernel, inputs)]
    others = [DEBUG, *peers] if result.size == "large" else peers
    entered += [(name, e) for name in others for e in entrants(name, row.function, arguments)]

    runners = []
    for name, entrant in entered:
        start = perf_counter()
        try:
            actual = entrant.result()
        except RuntimeError as error:
            result.failures.append(f"{name} raised {str(error).splitlines()[0]!r}")
            continue
        first_call = perf_counter() - start
        if objection := reference.objection(actual):
            result.failures.append(f"{name} {objection}")
        else:
            runners.append(Runner(name, name in peers, entrant, first_call))
    if seconds == 0:
        return result

    take_turns(runners, seconds)
    # Slowest first, so that a peer with several forms is left with its best.
    for runner in sorted(runners, key=lambda runner: -runner.best):
        if runner.name == OURS:
            result.ours = runner.timing()
        else:
            (result.peers if runner.is_peer else result.variants)[runner.name] = runner.timing()
    find_limit(result, row, arguments, reference.expected)
    return result
