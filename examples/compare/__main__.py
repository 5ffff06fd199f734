"""Measures each example beside its peers, and checks its output against theirs."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from .contest import print_rows

EXAMPLES = ["embed", "classify", "fluid", "kmeans"]


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser("examples/compare/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXAMPLES, default=EXAMPLES)
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(cores)}))
    parser.add_argument("--rounds", type=int, default=2, help="turns that each contestant takes")
    options = parser.parse_args()

    print("| Work | Threads | Ours, ms | Peers, ms | Ratio | Difference |")
    print("|---|--:|--:|---|--:|--:|", flush=True)
    os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_DISABLE_PROGRESS_BARS="1")
    for threads in options.threads:
        # Libraries count the cores once, so each count gets a new process.
        os.sched_setaffinity(0, cores[:threads])
        os.environ.update({f"{name}_NUM_THREADS": str(threads) for name in ("RAYON", "OMP")})
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(print_rows, options.only, threads, options.rounds).result()


if __name__ == "__main__":
    main()
