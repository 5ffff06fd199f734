"""Runs our programs and the peers in turns, and prints the rows of the table."""

import importlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"

#: Takes one turn, and gives its best time in milliseconds.
Contestant = Callable[[], float]


@dataclass
class Row:
    work: str
    ours: Contestant
    peers: dict[str, Contestant]
    #: The largest between a number of ours and a peer's, if the work has results of its own.
    difference: float | None = None


def run(program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(part) for part in (PROGRAMS / program, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{program} failed:\n{done.stderr}")
    return done


def our_time(program: str, *arguments: object, part: int = 0) -> Contestant:
    return lambda: float(
        re.findall(r"best (\S+) ms", run(program, "--time", *arguments).stderr)[part]
    )


def timed(work: Callable[[], object]) -> Contestant:
    """Repeats `work` as the programs' `--time` does."""

    def turn() -> float:
        work()
        times: list[float] = []
        while len(times) < 3 or sum(times) < 0.5:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return 1000 * min(times)

    return turn


def difference(ours: Any, *theirs: Any, limit: float) -> float:
    for other in theirs:
        np.testing.assert_allclose(ours, other, rtol=0, atol=limit, equal_nan=False)
    return max(float(np.abs(np.subtract(ours, other)).max()) for other in theirs)


def onnx_session(path: str | Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def after_a_pause(contestant: Contestant) -> float:
    # The threads of the one before spin for a while.
    time.sleep(0.1)
    return contestant()


def print_row(example: str, row: Row, threads: int, rounds: int) -> None:
    turns = [list(map(after_a_pause, [row.ours, *row.peers.values()])) for _ in range(rounds)]
    ours, *theirs = np.min(turns, axis=0)
    peers = ", ".join(f"{name} {best:.2f}" for name, best in zip(row.peers, theirs, strict=True))
    shown = "" if row.difference is None else f"{row.difference:.0e}"
    cells = f"{threads} | {ours:.2f} | {peers} | {min(theirs) / ours:.2f} | {shown}"
    print(f"| `{example}`, {row.work} | {cells} |", flush=True)


def print_rows(examples: list[str], threads: int, rounds: int) -> None:
    for example in examples:
        with tempfile.TemporaryDirectory() as folder:
            for row in importlib.import_module(f"compare.{example}").rows(threads, Path(folder)):
                print_row(example, row, threads, rounds)
