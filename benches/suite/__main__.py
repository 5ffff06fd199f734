"""Runs the CPU benchmark. A run of everything also refreshes docs/performance.md."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from fnmatch import fnmatchcase
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from . import publish, report, setup
from .entrant import PYTHON_PEERS, RUST_PEERS
from .measure import measure
from .results import Build, Result, Run, TinyCall
from .rows import BY_NAME, SIZES

PEERS = [*RUST_PEERS, *PYTHON_PEERS]
PEER_GROUPS = {"rust": RUST_PEERS, "python": PYTHON_PEERS, "none": ()}
ALL_THREADS = sorted({1, len(setup.CORES)})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run", description=__doc__, epilog="rows: " + " ".join(BY_NAME)
    )
    add = parser.add_argument
    add("--rows", nargs="+", default=["*"], metavar="PATTERN", help="names, or globs: 'softmax*'")
    add(
        "--peers",
        nargs="+",
        default=PEERS,
        choices=[*PEERS, *PEER_GROUPS],
        metavar="PEER",
        help="any of %(choices)s",
    )
    add("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    add("--threads", nargs="+", default=ALL_THREADS, type=int, metavar="N", help="default: 1, all")
    add("--avx2", action="store_true", help="hold every contestant to AVX2, and leave out faer")
    add(
        "--seconds",
        type=float,
        default=0.09,
        help="for each measurement (default: %(default)s); 0 only checks the results",
    )
    add("--cold", action="store_true", help="empty the peers' compile caches first")
    add("--publish", action="store_true", help="refresh docs/performance.md even from a part")
    options = parser.parse_args()

    for pattern in options.rows:
        if not any(fnmatchcase(name, pattern) for name in BY_NAME):
            parser.error(f"no row matches {pattern!r}; --help lists them")
    if not all(1 <= count <= len(setup.CORES) for count in options.threads):
        parser.error(f"--threads takes numbers from 1 to {len(setup.CORES)}")
    if not options.seconds >= 0:
        parser.error("--seconds cannot be negative")
    options.rows = [name for name in BY_NAME if any(fnmatchcase(name, p) for p in options.rows)]
    chosen = {peer for name in options.peers for peer in PEER_GROUPS.get(name, [name])}
    options.publish |= (options.rows, chosen, options.sizes, options.threads) == (
        list(BY_NAME),
        set(PEERS),
        list(SIZES),
        ALL_THREADS,
    )
    # faer picks its instructions at run time, and has no switch.
    options.peers = [
        peer for peer in PEERS if peer in chosen and not (options.avx2 and peer == "faer")
    ]
    return options


def measure_rows(options: argparse.Namespace, threads: int) -> Iterator[Result]:
    """Measures in a process of its own, since most libraries fix their thread count on loading."""
    setup.use_threads(threads)
    pending = [Result(row, size, threads) for row, size in product(options.rows, options.sizes)]
    while pending:
        with ProcessPoolExecutor(1, get_context("spawn")) as worker:
            while pending:
                result = pending.pop(0)
                try:
                    yield worker.submit(measure, result, options.peers, options.seconds).result()
                except BrokenExecutor:
                    result.failures.append("the process crashed")
                    yield result
                    break


def printed_cells(*command: Path | str) -> list[list[str]]:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [line.split("\t") for line in output.splitlines()]


def measure_tiny_calls() -> list[TinyCall]:
    lines = printed_cells(setup.RELEASE / "tiny")
    return [TinyCall(name, [float(time) for time in times]) for name, *times in lines]


def measure_builds(rows: list[str]) -> dict[str, Build]:
    lines = printed_cells(setup.DEBUG / "builds", *(BY_NAME[row].function for row in rows))
    return {name: Build(float(seconds), int(size)) for name, seconds, size in lines}


def main() -> int:
    options = parse_options()
    setup.install(options.peers)
    setup.build(options.avx2)
    setup.prepare_environment(options.avx2, options.cold)

    builds = measure_builds(options.rows) if options.seconds > 0 else {}
    run = Run(options.peers, options.avx2, options.cold, measure_tiny_calls(), builds)
    for threads in options.threads:
        for result in measure_rows(options, threads):
            print(report.progress(result), flush=True)
            run.results.append(result)

    if options.seconds > 0:
        print(*report.headlines(run), sep="\n")
        print("Wrote", publish.write_report(run))
        if options.publish:
            print("Refreshed", publish.refresh_manual(run))
    return int(any(result.failures for result in run.results))


if __name__ == "__main__":
    sys.exit(main())
