"""Each row's ratio to its fastest peer, on a logarithmic axis."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from . import text
from .results import Run

MARKERS = {"small": ("o", "#0072b2"), "large": ("s", "#d55e00")}


def draw(run: Run, path: Path) -> None:
    rows = list(dict.fromkeys(result.row for result in run.results))
    counts = run.thread_counts
    figure = Figure((2 + 3.5 * len(counts), 1.5 + 0.22 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    ratios = [0.6, 2.5, *(result.ratio for result in run.results if result.ratio)]
    left, right = min(ratios) / 1.2, max(ratios) * 1.2
    for panel, threads in zip(panels, counts, strict=True):
        panel.axvspan(left, 1, color="#eeeeee", zorder=0)
        panel.axvline(1, color="black", linewidth=1)
        for size, (marker, colour) in MARKERS.items():
            results = [r for r in run.on(threads) if r.size == size and r.ratio]
            places = [rows.index(r.row) for r in results]
            panel.scatter(
                [r.ratio for r in results], places, 22, colour, marker=marker, label=size, zorder=3
            )
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:.2g}×"))
        panel.set_yticks(range(len(rows)), rows, fontsize=9)
        panel.set(title=text.threads(threads), xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
        panel.grid(color="#dddddd", linewidth=0.5)
    figure.supxlabel("The fastest peer's time over ours; losses are shaded", fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None})
