"""`kmeans` beside scikit-learn."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image

from .contest import Row, difference, our_time, run, timed

STEPS = 10


def row(picture: Path, points: Any, colours: int) -> Row:
    options = [picture, picture.with_stem("result"), f"--colours={colours}"]
    options += ["--double"] * (points.dtype == np.float64)
    start, end = (
        np.loadtxt(run("kmeans", *options, f"--steps={steps}").stdout.splitlines())
        for steps in (3, 4)
    )

    def fit(steps: int, rows: Any = points) -> Any:
        return KMeans(colours, init=start, n_init=1, max_iter=steps, tol=0).fit(rows)

    # The difference of two fits leaves out what comes before the steps and after them.
    few, many = timed(lambda: fit(1)), timed(lambda: fit(1 + STEPS))
    assert fit(1 + STEPS).n_iter_ == 1 + STEPS
    return Row(
        f"a step: {len(points):,} pixels, {colours} colours, `f{8 * points.itemsize}`",
        our_time("kmeans", *options, "--steps=3"),
        {"scikit-learn": lambda: (many() - few()) / STEPS},
        # In f32, scikit-learn's sums are less accurate than ours.
        difference(end, fit(1, points.astype(np.float64)).cluster_centers_, limit=0.01),
    )


def rows(_threads: int, folder: Path) -> Iterator[Row]:
    pixels, picture = load_sample_image("china.jpg"), folder / "photograph.png"
    Image.fromarray(pixels).save(picture)
    for colours, dtype in (16, np.float32), (64, np.float64):
        yield row(picture, pixels.reshape(-1, 3).astype(dtype), colours)
