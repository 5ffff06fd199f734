"""NumPy, with SciPy where it has the routine. Its results are the reference for all the others."""

from functools import partial

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from ..entrant import Entrant, forms_of, from_python
from ..rows import Arguments
from .formulas import Formulas, Tensor, neighbour_mean


class NumPy(Formulas):
    xp = np

    def normal_cdf(self, x: Tensor) -> Tensor:
        return scipy.special.ndtr(x)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        y = x - x.max(axis, keepdims=True)
        np.exp(y, out=y)
        y *= 1 / y.sum(axis, keepdims=True)
        return y

    def normal(self, count: int, seed: int) -> Tensor:
        return np.random.default_rng(seed).standard_normal(count, np.float32)

    def max_plus(self, a: Tensor, b: Tensor) -> Tensor:
        return np.stack([(row[:, None] + b).max(0) for row in a])

    def heat(self, start: Tensor, steps: int) -> Tensor:
        u = start.copy()
        for _ in range(steps):
            u[1:-1, 1:-1] = neighbour_mean(u)
        return u

    def blur(self, image: Tensor, weights: Tensor) -> Tensor:
        return scipy.ndimage.correlate(image, weights, mode="nearest")

    def matmul_i8(self, a: Tensor, b: Tensor) -> Tensor:
        # NumPy has no fast integer product, and this one is exact.
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int32)

    def conv_3x3(self, x: Tensor, w: Tensor) -> Tensor:
        n, _, height, width = x.shape
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        patches = sliding_window_view(padded, (height, width), (2, 3))
        y = w.reshape(len(w), -1) @ patches.reshape(n, -1, height * width)
        return y.reshape(n, -1, height, width)

    def mandelbrot(self, re: Tensor, im: Tensor, limit: int) -> Tensor:
        with np.errstate(over="ignore", invalid="ignore"):
            return super().mandelbrot(re, im, limit)

    def embedding(self, table: Tensor, ids: Tensor) -> Tensor:
        return table.take(ids, axis=0)

    def csr_vector(self, starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return scipy.sparse.csr_array((values, columns, starts), (len(starts) - 1, len(x))) @ x


def entrants(_: str, function: str, arguments: Arguments) -> list[Entrant]:
    return [from_python(partial(form, *arguments)) for form in forms_of(NumPy(), function)]
