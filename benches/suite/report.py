"""A run's tables."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

from . import setup, text
from .entrant import DEBUG
from .results import Result, Run, Timing
from .rows import BY_NAME
from .text import ABSENT, duration, table, times

#: A ratio below this is a loss.
PAR = 0.95

AGAINST_RUST = ("softmax_10", "softmax_1000", "layer_norm", "nearest_3", "nearest_64", "matmul_odd")
COMPUTE_BOUND = (
    "black_scholes",
    "nearest_64",
    "nbody",
    "density",
    "matmul_odd",
    "attention",
    "mandelbrot",
)
FUSED = (
    "nearest_3",
    "nearest_64",
    "nbody",
    "density",
    "max_plus",
    "harris",
    "heat",
    "two_layers",
    "attention",
)


def label(result: Result) -> list[str]:
    sizes = BY_NAME[result.row].sizes(result.size)
    return [f"`{result.row}`", "×".join(map(str, sizes))]


def time_of(timing: Timing | None) -> str:
    return duration(timing.back_to_back) if timing else ABSENT


def ratio_cell(ratio: float | None) -> str:
    return f"**{times(ratio)}**" if ratio is not None and ratio < PAR else times(ratio)


def share_of_limit(result: Result) -> str:
    return f"{result.floor / result.ours.back_to_back:.0%} of {result.limit}" if result.ours else ""


def mean_ratio(ratios: Iterable[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio is not None]
    return times(geometric_mean(known) if known else None)


def progress(result: Result) -> str:
    parts = [f"{result.row:16} {result.size} {result.threads:2}"]
    if result.ours:
        parts.append(f"{time_of(result.ours):>8} {share_of_limit(result):>12}")
    if result.fastest:
        peer = f"{result.fastest} {time_of(result.peers[result.fastest])}"
        parts.append(f"{times(result.ratio):>6} {peer:22}")
    parts += [f"{name} {time_of(timing)}" for name, timing in sorted(result.variants.items())]
    return "  ".join([*parts, *(f"FAILED: {failure}" for failure in result.failures)]).rstrip()


def headlines(run: Run) -> Iterator[str]:
    for threads in run.thread_counts:
        results = run.on(threads)
        if ratios := [result.ratio for result in results if result.ratio]:
            yield (
                f"- On {text.threads(threads)}, the geometric mean is **{mean_ratio(ratios)}** the"
                f" fastest peer, and {mean_ratio(r.ratio_after_pause for r in results)} after a"
                f" pause. Of {len(ratios)} measurements, {sum(r >= 2 for r in ratios)} reach 2× and"
                f" {sum(r < PAR for r in ratios)} fall below {PAR}×; the worst is"
                f" {times(min(ratios))}."
            )
    for result in run.results:
        for failure in result.failures:
            place = f"`{result.row}`, {result.size}, on {text.threads(result.threads)}"
            yield f"- **Failed**, and so left out: {place}: {failure}."


def machine(run: Run) -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    caches = Path("/sys/devices/system/cpu/cpu0/cache")
    sizes = [path.read_text().strip() for path in sorted(caches.glob("index[23]/size"))]
    rustc = subprocess.run(["rustc", "-V"], check=True, stdout=subprocess.PIPE, text=True).stdout
    software = [
        " ".join(rustc.split()[:2]),
        *(f"{name} {version(name)}" for name in setup.packages(run.peers)),
    ]
    rows = [
        ["Processor", f"{cpu}, {os.cpu_count()} cores; L2 and L3: {', '.join(sizes)}"],
        ["Instructions", "Held to AVX2" if run.avx2 else "All that the processor has"],
        ["Software", ", ".join(software)],
    ]
    for threads in run.thread_counts:
        results = run.on(threads)
        limits = [
            f"copy, {size}: {median(rates) / 1e9:.0f} GB/s"
            for size in ("small", "large")
            if (
                rates := [r.copy_bandwidth for r in results if r.size == size and r.limit == "copy"]
            )
        ]
        if peak := max((r.peak_multiply_adds for r in results), default=0):
            limits.append(f"peak: {peak / 1e9:.0f}·10⁹ `f32` multiply-adds a second")
        rows.append([f"Limits on {text.threads(threads)}", "; ".join(limits)])
    return table(["Machine", ""], rows)


def against_fastest(results: list[Result]) -> str:
    return table(
        ["Row", "Sizes", "Ours", "Fastest peer", "Its time", "Ratio", "After a pause", "Limit"],
        (
            [
                *label(r),
                time_of(r.ours),
                r.fastest or ABSENT,
                time_of(r.peers.get(r.fastest or "")),
                ratio_cell(r.ratio),
                times(r.ratio_after_pause),
                share_of_limit(r),
            ]
            for r in results
        ),
    )


def against_each(run: Run) -> str:
    return table(
        ["Threads", *run.peers],
        (
            [str(n), *(mean_ratio(r.ratio_to(peer) for r in run.on(n)) for peer in run.peers)]
            for n in run.thread_counts
        ),
    )


def every_time(run: Run) -> str:
    return table(
        ["Row", "Sizes", "Threads", "ours", *run.peers],
        (
            [
                *label(r),
                str(r.threads),
                time_of(r.ours),
                *(time_of(r.peers.get(p)) for p in run.peers),
            ]
            for r in run.results
        ),
    )


def against_rust(run: Run) -> str:
    return table(
        ["Row", "Sizes", "Threads", "Ours", "Over ndarray", "Over fused Rust", "Over faer"],
        (
            [
                *label(r),
                str(r.threads),
                time_of(r.ours),
                *(ratio_cell(r.ratio_to(p)) for p in ("ndarray", "fused", "faer")),
            ]
            for row in AGAINST_RUST
            for r in run.results
            if r.row == row
        ),
    )


def scaling(run: Run) -> str:
    fewest, most = run.thread_counts[0], run.thread_counts[-1]
    before = {r.row: r.ours for r in run.on(fewest) if r.size == "large"}
    return table(
        ["Row", "Sizes", text.threads(fewest), text.threads(most), "Gain"],
        (
            [
                *label(r),
                time_of(slow),
                time_of(r.ours),
                times(slow.back_to_back / r.ours.back_to_back),
            ]
            for r in run.on(most)
            if r.row in COMPUTE_BOUND
            and r.size == "large"
            and r.ours
            and (slow := before.get(r.row))
        ),
    )


def variants(run: Run, names: list[str]) -> str:
    def cell(result: Result, name: str) -> str:
        if result.ours is None or name not in result.variants:
            return ABSENT
        return times(result.variants[name].back_to_back / result.ours.back_to_back)

    return table(
        ["Row", "Sizes", "Threads", *(name.capitalize() for name in names)],
        (
            [*label(r), str(r.threads), *(cell(r, name) for name in names)]
            for r in run.results
            if r.variants.keys() & set(names)
        ),
    )


def temporaries(run: Run) -> str:
    results = run.on(run.thread_counts[-1])
    return table(
        ["Row", "Sizes", "Allocated"],
        (
            [*label(r), text.amount(r.temporaries)]
            for r in results
            if r.row in FUSED and r.size == "large"
        ),
    )


def tiny_calls(run: Run) -> str:
    return table(
        ["Kernel", "`f::into`", "Inlined plain Rust", "`f`", "The same Rust, into a new `Vec`"],
        ([call.name, *map(duration, call.seconds)] for call in run.tiny_calls),
    )


def debug_builds(run: Run) -> str:
    def cells(threads: int) -> Iterator[list[str]]:
        ratios = {
            r.row: r.variants[DEBUG].back_to_back / r.ours.back_to_back
            for r in run.on(threads)
            if r.ours and DEBUG in r.variants
        }
        if ratios:
            worst = max(ratios, key=ratios.__getitem__)
            yield [str(threads), mean_ratio(ratios.values()), f"{times(ratios[worst])} (`{worst}`)"]

    return table(
        ["Threads", "Geometric mean", "Worst"], (row for n in run.thread_counts for row in cells(n))
    )


def compile_times(run: Run) -> str:
    # numba compiles once for all sizes and threads, so only a kernel's very first result counts.
    firsts = {BY_NAME[r.row].function: r for r in reversed(run.results)}
    peers = [peer for peer in ("numba", "jax", "torch.compile") if peer in run.peers]
    columns: list[tuple[Callable[[float], str], dict[str, float]]] = [
        (text.amount, {name: build.code_bytes for name, build in run.builds.items()}),
        (duration, {name: build.seconds for name, build in run.builds.items()}),
        (duration, {name: r.ours.first_call for name, r in firsts.items() if r.ours}),
        *(
            (duration, {name: r.peers[p].first_call for name, r in firsts.items() if p in r.peers})
            for p in peers
        ),
    ]
    medians = [show(median(c.values())) if c else ABSENT for show, c in columns]
    rows = (
        [f"`{name}`", *(show(c[name]) if name in c else ABSENT for show, c in columns)]
        for name in reversed(firsts)
    )
    header = ["Kernel", "Our code", "Compiling it", "Our first call", *peers]
    return table(header, [["Median", *medians], *rows])


def summary(run: Run) -> list[str]:
    """The blocks that tell the outcome in brief."""
    return [
        "\n".join(headlines(run)),
        machine(run),
        "The geometric mean against each peer, over the rows that it runs:",
        against_each(run),
    ]


def details(run: Run) -> list[str]:
    blocks = []
    for threads in run.thread_counts:
        blocks += [f"### On {text.threads(threads)}", against_fastest(run.on(threads))]
    blocks += ["### Against Rust", against_rust(run)]
    if len(run.thread_counts) > 1:
        blocks += ["### Gain from threads", scaling(run)]
    caches = "empty" if run.cold else "as earlier runs left them; `--cold` empties them"
    return [
        *blocks,
        "### Temporaries",
        "All the memory that one call asks for besides its result, starting with no scratch.",
        temporaries(run),
        "### Tiny calls",
        tiny_calls(run),
        "### Other ways to write a row",
        "Time as a multiple of the row's own kernel, so lower is better.",
        variants(run, ["broadcast", "indices", "loops"]),
        "### Other layouts",
        (
            "Time as a multiple of that on row-major inputs, so lower is better. Sliced inputs lie"
            " inside a border, and stepped ones take every second column."
        ),
        variants(run, ["fortran", "sliced", "stepped"]),
        "### Debug builds",
        "Time on the large sizes as a multiple of that in a release build.",
        debug_builds(run),
        "### Compile times and first calls",
        (
            "Ours are compiled with the crate, here one at a time and with no cache, for three"
            " instruction sets in parallel. The peers compile during their first call; their caches"
            f" were {caches}."
        ),
        compile_times(run),
    ]
