"""Every row's sizes and inputs, which all contestants share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arguments = tuple[Any, ...]
Sizes = tuple[int, ...]

SIZES = ("small", "large")


class Draw:
    """Seeded random arrays."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def f32(self, *shape: int) -> Array:
        return 2 * self.random.random(shape, np.float32) - 1

    def f64(self, *shape: int, low: float = -1, high: float = 1) -> Array:
        return self.random.uniform(low, high, shape)

    def integers(self, dtype: type, low: int, high: int, *shape: int) -> Array:
        values: Array = self.random.integers(low, high, shape, dtype)
        return values


@dataclass(frozen=True)
class Row:
    name: str
    small: Sizes
    large: Sizes
    #: Makes the arguments from a `Draw` and the sizes.
    inputs: Callable[..., Arguments]
    #: The function that every contestant runs, if it is not the row's name.
    kernel: str = ""
    #: For a product, its multiply-adds as a function of the sizes.
    multiply_adds: Callable[[Sizes], int] | None = None
    #: The same mathematics in our language's other styles, as style and kernel.
    forms: dict[str, str] = field(default_factory=dict)
    #: Whether ours also runs on Fortran-order and sliced inputs.
    layouts: bool = False
    #: The relative error allowed, if not the element type's.
    tolerance: float | None = None
    #: The share of elements that may differ, where rounding decides a discrete result.
    outliers: float = 0

    @property
    def function(self) -> str:
        return self.kernel or self.name

    def sizes(self, size: str) -> Sizes:
        return self.small if size == "small" else self.large


def one(d: Draw, *shape: int) -> Arguments:
    return (d.f32(*shape),)


def factors(d: Draw, m: int, k: int, n: int) -> Arguments:
    return d.f32(m, k), d.f32(k, n)


def options(d: Draw, n: int) -> Arguments:
    prices = d.f64(n, low=50, high=150), d.f64(n, low=50, high=150)
    return *prices, d.f64(n, low=0.25, high=5), 0.02, 0.3


def image(d: Draw, *shape: int) -> Arguments:
    channels = shape[-1]
    return d.integers(np.uint8, 0, 256, *shape), 120 + d.f32(channels), (2 + d.f32(channels)) / 120


def network(d: Draw, batch: int, k: int, hidden: int, n: int) -> Arguments:
    return d.f32(batch, k), d.f32(k, hidden), d.f32(hidden), d.f32(hidden, n), d.f32(n)


def convolution(side: int, small: Sizes, large: Sizes) -> Row:
    return Row(
        f"conv_{side}x{side}",
        small,
        large,
        lambda d, n, c, h, w, o: (d.f32(n, c, h, w), d.f32(o, c, side, side)),
        multiply_adds=lambda sizes: side * side * prod(sizes),
    )


def plane(_: Draw, h: int, w: int) -> Arguments:
    return np.linspace(-2, 0.6, w, dtype="f4"), np.linspace(-1.2, 1.2, h, dtype="f4"), 100


def sparse(d: Draw, n: int) -> Arguments:
    starts = np.concatenate([[0], d.integers(np.int32, 1, 40, n).cumsum()]).astype(np.int32)
    count = int(starts[-1])
    return starts, d.integers(np.int32, 0, n, count), d.f32(count), d.f32(n)


def positive_definite(d: Draw, n: int) -> Arguments:
    a = d.f64(n, n)
    return (a + a.T + 2 * n * np.eye(n),)


def styles(prefix: str, *names: str) -> dict[str, str]:
    return {name: f"{prefix}_{name}" for name in names}


def softmax(name: str, small: Sizes, large: Sizes) -> Row:
    return Row(name, small, large, one, kernel="softmax_rows")


def nearest(name: str, small: Sizes, large: Sizes) -> Row:
    return Row(
        name,
        small,
        large,
        lambda d, n, k, j: (d.f32(n, j), d.f32(k, j)),
        kernel="nearest",
        outliers=1e-3,
    )


def matmul(name: str, small: Sizes, large: Sizes) -> Row:
    return Row(name, small, large, factors, kernel="matmul_f32", multiply_adds=prod)


MATRIX = (101, 1003), (10007, 1003)
READ_MATRIX = (151, 1003), (15013, 1003)
PICTURE = (307, 311), (2503, 2609)
SQUARISH = (401, 409), (4001, 4003)
CUBE = (64, 64, 64), (1024, 1024, 1024)

ROWS = [
    Row("axpy", (60013,), (8000009,), lambda d, n: (2.5, d.f32(n), d.f32(n))),
    Row(
        "bias_gelu",
        *MATRIX,
        lambda d, m, n: (3 * d.f32(m, n), d.f32(n)),
        forms=styles("bias_gelu", "indices", "loops"),
        layouts=True,
    ),
    Row("black_scholes", (20011,), (2000003,), options),
    Row("image_to_chw", (211, 223, 3), (2161, 2411, 3), image),
    Row("add_transposed", (251, 263), (2503, 2609), lambda d, m, n: (d.f32(m, n), d.f32(n, m))),
    Row("permute", (3, 37, 29, 31), (23, 67, 79, 83), one),
    softmax("softmax_10", (10007, 10), (1000003, 10)),
    replace(
        softmax("softmax_1000", (101, 1000), (10007, 1000)),
        forms=styles("softmax", "broadcast", "indices", "loops"),
        layouts=True,
    ),
    softmax("softmax_long", (1, 100003), (11, 1000003)),
    Row("softmax_columns", *MATRIX, one),
    Row(
        "layer_norm",
        *MATRIX,
        lambda d, m, n: (d.f32(m, n), d.f32(n), d.f32(n)),
        kernel="layer_norm_rows",
        layouts=True,
    ),
    Row(
        "cross_entropy", *READ_MATRIX, lambda d, b, c: (d.f32(b, c), d.integers(np.int64, 0, c, b))
    ),
    Row("column_variance", *READ_MATRIX, one, layouts=True),
    Row("cumsum_rows", *MATRIX, one),
    Row("cumsum_columns", *MATRIX, one),
    nearest("nearest_3", (5003, 61, 3), (200003, 101, 3)),
    replace(
        nearest("nearest_64", (1009, 61, 64), (10007, 101, 64)),
        forms=styles("nearest", "broadcast", "loops"),
        layouts=True,
    ),
    Row("nbody", (307,), (3001,), lambda d, n: (d.f32(n, 3), 1 + d.f32(n))),
    Row("density", (211, 503), (2003, 5003), lambda d, m, n: (d.f64(m), d.f64(n), 0.3)),
    Row("max_plus", (101, 103, 107), (401, 409, 419), factors),
    Row(
        "heat",
        (151, 157),
        (1511, 1523),
        lambda d, h, w: (d.f64(h, w), 50),
        forms=styles("heat", "indices", "loops"),
    ),
    Row(
        "blur",
        *PICTURE,
        lambda d, h, w: (d.f32(h, w), (1 + d.f32(7, 7)) / 49),
        multiply_adds=lambda sizes: 49 * prod(sizes),
        layouts=True,
    ),
    Row("harris", *PICTURE, one),
    matmul("matmul_f32", *CUBE),
    Row("matmul_f64", *CUBE, lambda d, m, k, n: (d.f64(m, k), d.f64(k, n)), multiply_adds=prod),
    replace(
        matmul("matmul_odd", (203, 197, 211), (1001, 999, 1003)),
        forms=styles("matmul", "broadcast", "indices", "loops"),
        layouts=True,
    ),
    matmul("matmul_shallow", (250, 37, 249), (1000, 37, 999)),
    matmul("matmul_few_rows", (8, 401, 409), (8, 4096, 4096)),
    Row("matrix_vector", *SQUARISH, lambda d, m, n: (d.f32(m, n), d.f32(n))),
    Row("vector_matrix", *SQUARISH, lambda d, m, n: (d.f32(m), d.f32(m, n))),
    Row("batched_4x4", (3001,), (400009,), lambda d, b: (d.f32(b, 4, 4), d.f32(b, 4, 4))),
    Row(
        "chain",
        (251, 257, 263),
        (3001, 3011, 3019),
        lambda d, m, k, n: (*factors(d, m, k, n), d.f32(n)),
    ),
    Row(
        "matmul_i8",
        (203, 197, 211),
        (601, 607, 613),
        lambda d, m, k, n: (
            d.integers(np.int8, -128, 128, m, k),
            d.integers(np.int8, -128, 128, k, n),
        ),
    ),
    Row(
        "dense",
        (101, 203, 211),
        (1009, 787, 1021),
        lambda d, b, k, n: (*factors(d, b, k, n), d.f32(n)),
        multiply_adds=prod,
    ),
    Row(
        "two_layers",
        (101, 197, 211, 10),
        (2003, 787, 509, 10),
        network,
        multiply_adds=lambda s: s[0] * s[2] * (s[1] + s[3]),
    ),
    Row(
        "attention",
        (3, 131, 64),
        (8, 1024, 64),
        lambda d, *shape: (d.f32(*shape), d.f32(*shape), d.f32(*shape)),
        multiply_adds=lambda sizes: 2 * sizes[1] * prod(sizes),
    ),
    convolution(3, (1, 19, 29, 31, 37), (4, 67, 57, 59, 61)),
    convolution(1, (1, 61, 29, 31, 67), (8, 131, 57, 59, 127)),
    Row("max_pool", (2, 19, 61, 67), (17, 67, 113, 115), one),
    Row("mandelbrot", (101, 131), (503, 701), plane, outliers=0.01),
    Row(
        "histogram",
        (150001, 1000),
        (16000057, 1000),
        lambda d, n, bins: (d.integers(np.int32, 0, bins, n), bins),
    ),
    Row(
        "embedding",
        (1009, 67, 1511),
        (100003, 131, 100019),
        lambda d, v, width, n: (d.f32(v, width), d.integers(np.int64, 0, v, n)),
    ),
    Row("csr_vector", (3001,), (400009,), sparse),
    Row("cholesky", (151,), (1009,), positive_definite, multiply_adds=lambda s: s[0] ** 3 // 6),
    # Each contestant has its own generator. This is five standard errors of a small difference.
    Row("monte_carlo", (50021,), (5000011,), lambda _, paths: (paths, 7), tolerance=0.022),
]

BY_NAME = {row.name: row for row in ROWS}
