"""Loops for numba, with `parallel` and `fastmath`. It would hand large products to NumPy's BLAS."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import prange

from ..entrant import Entrant, forms_of, from_python
from ..rows import Arguments, Array

# A bare float literal is an `f64` in numba, and would widen a whole loop.
f32 = np.float32

#: How many private accumulators a reduction across rows is split among.
SHARES = 8


def jit(function: Callable[..., Any], parallel: bool = True) -> Callable[..., Any]:
    options = {"fastmath": True, "error_model": "numpy", "cache": True}
    compiled: Callable[..., Any] = numba.njit(parallel=parallel, **options)(function)
    return compiled


def serial(function: Callable[..., Any]) -> Callable[..., Any]:
    return jit(function, parallel=False)


@serial
def peak(x: Array) -> Any:
    top = x[0]
    for j in range(len(x)):
        top = max(top, x[j])
    return top


@serial
def total(x: Array) -> Any:
    result = f32(0)
    for j in range(len(x)):
        result += x[j]
    return result


@serial
def share(count: int, index: int) -> tuple[int, int]:
    return count * index // SHARES, count * (index + 1) // SHARES


@serial
def normal_cdf(x: float) -> float:
    return 0.5 + 0.5 * math.erf(x * math.sqrt(0.5))


@jit
def axpy(a: float, x: Array, y: Array) -> Array:
    return f32(a) * x + y


@jit
def bias_gelu(x: Array, bias: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        for j in range(len(bias)):
            v = x[i, j] + bias[j]
            y[i, j] = f32(0.5) * v * (f32(1) + math.erf(v * f32(math.sqrt(0.5))))
    return y


@jit
def black_scholes(
    spot: Array, strike: Array, years: Array, rate: float, volatility: float
) -> Array:
    y = np.empty_like(spot)
    for i in prange(len(y)):
        spread = volatility * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        y[i] = spot[i] * normal_cdf(d) - discounted * normal_cdf(d - spread)
    return y


@jit
def image_to_chw(image: Array, centre: Array, scale: Array) -> Array:
    height, width, channels = image.shape
    y = np.empty((channels, height, width), f32)
    for i in prange(height):
        for c in range(channels):
            for j in range(width):
                y[c, i, j] = (f32(image[i, j, c]) - centre[c]) * scale[c]
    return y


@jit
def add_transposed(a: Array, b: Array) -> Array:
    y = np.empty_like(a)
    for i in prange(len(a)):
        for j in range(len(b)):
            y[i, j] = a[i, j] + b[j, i]
    return y


@jit
def permute(x: Array) -> Array:
    images, channels, height, width = x.shape
    y = np.empty((images, height, width, channels), f32)
    for n in prange(images):
        for i in range(height):
            for j in range(width):
                for c in range(channels):
                    y[n, i, j, c] = x[n, c, i, j]
    return y


@jit
def softmax_rows(x: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        top, weight = peak(x[i]), f32(0)
        for j in range(x.shape[1]):
            y[i, j] = math.exp(x[i, j] - top)
            weight += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= weight
    return y


@jit
def softmax_columns(x: Array) -> Array:
    m, n = x.shape
    y, tops, weights = np.empty_like(x), x[0].copy(), np.zeros((SHARES, n), f32)
    for i in range(m):
        for j in range(n):
            tops[j] = max(tops[j], x[i, j])
    for s in prange(SHARES):
        for i in range(*share(m, s)):
            for j in range(n):
                y[i, j] = math.exp(x[i, j] - tops[j])
                weights[s, j] += y[i, j]
    scales = f32(1) / weights.sum(axis=0)
    for i in prange(m):
        for j in range(n):
            y[i, j] *= scales[j]
    return y


@jit
def layer_norm_rows(x: Array, gain: Array, bias: Array) -> Array:
    m, n = x.shape
    y = np.empty_like(x)
    for i in prange(m):
        mean, squares = total(x[i]) / f32(n), f32(0)
        for j in range(n):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = f32(1 / math.sqrt(squares / n + 1e-5))
        for j in range(n):
            y[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return y


@jit
def cross_entropy(logits: Array, labels: Array) -> Any:
    loss = 0.0
    for b in prange(len(labels)):
        top, weight = peak(logits[b]), f32(0)
        for c in range(logits.shape[1]):
            weight += math.exp(logits[b, c] - top)
        loss += math.log(weight) + top - logits[b, labels[b]]
    return loss / len(labels)


@jit
def column_variance(x: Array) -> Any:
    m, n = x.shape
    sums, squares = np.zeros((SHARES, n), f32), np.zeros((SHARES, n), f32)
    for s in prange(SHARES):
        for i in range(*share(m, s)):
            for j in range(n):
                sums[s, j] += x[i, j]
    means = sums.sum(axis=0) / f32(m)
    for s in prange(SHARES):
        for i in range(*share(m, s)):
            for j in range(n):
                squares[s, j] += (x[i, j] - means[j]) * (x[i, j] - means[j])
    return squares.sum(axis=0) / f32(m)


@jit
def cumsum_rows(x: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        running = f32(0)
        for j in range(x.shape[1]):
            running += x[i, j]
            y[i, j] = running
    return y


@serial
def cumsum_columns(x: Array) -> Array:
    y, running = np.empty_like(x), np.zeros(x.shape[1], f32)
    for i in range(len(x)):
        for j in range(len(running)):
            running[j] += x[i, j]
            y[i, j] = running[j]
    return y


@jit
def nearest(points: Array, centres: Array) -> Array:
    best = np.empty(len(points), np.int64)
    for n in prange(len(points)):
        least, which = f32(3e38), 0
        for k in range(len(centres)):
            d = f32(0)
            for j in range(points.shape[1]):
                d += (points[n, j] - centres[k, j]) * (points[n, j] - centres[k, j])
            if d < least:
                least, which = d, k
        best[n] = which
    return best


@jit
def nbody(position: Array, mass: Array) -> Array:
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    acceleration = np.empty_like(position)
    for i in prange(len(mass)):
        ax, ay, az = f32(0), f32(0), f32(0)
        for j in range(len(mass)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            r2 = dx * dx + dy * dy + dz * dz + f32(0.01)
            pull = mass[j] / (r2 * math.sqrt(r2))
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az
    return acceleration


@jit
def density(at: Array, samples: Array, width: float) -> Array:
    y = np.empty_like(at)
    for i in prange(len(at)):
        weight = 0.0
        for j in range(len(samples)):
            weight += math.exp(-0.5 * ((at[i] - samples[j]) / width) ** 2)
        y[i] = weight / (len(samples) * width * math.sqrt(2 * math.pi))
    return y


@jit
def max_plus(a: Array, b: Array) -> Array:
    c = np.full((len(a), b.shape[1]), -3e38, f32)
    for i in prange(len(a)):
        for k in range(len(b)):
            left = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] = max(c[i, j], left + b[k, j])
    return c


@jit
def heat_step(u: Array, y: Array) -> None:
    for i in prange(len(u) - 2):
        for j in range(u.shape[1] - 2):
            y[i + 1, j + 1] = 0.25 * (u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j])


@serial
def heat(start: Array, steps: int) -> Array:
    u, following = start.copy(), start.copy()
    for _ in range(steps):
        heat_step(u, following)
        u, following = following, u
    return u


@jit
def blur(image: Array, weights: Array) -> Array:
    height, width = image.shape
    y = np.zeros_like(image)
    for i in prange(height):
        for r in range(7):
            source = image[min(max(i + r - 3, 0), height - 1)]
            for j in range(width - 6):
                inside = f32(0)
                for s in range(7):
                    inside += weights[r, s] * source[j + s]
                y[i, j + 3] += inside
            for j in (0, 1, 2, width - 3, width - 2, width - 1):
                for s in range(7):
                    y[i, j] += weights[r, s] * source[min(max(j + s - 3, 0), width - 1)]
    return y


@jit
def harris(image: Array) -> Array:
    height, width = image.shape
    gx, gy = np.empty((height - 2, width - 2), f32), np.empty((height - 2, width - 2), f32)
    for i in prange(height - 2):
        a, b, c = image[i], image[i + 1], image[i + 2]
        for j in range(width - 2):
            gx[i, j] = a[j + 2] - a[j] + f32(2) * (b[j + 2] - b[j]) + c[j + 2] - c[j]
            gy[i, j] = c[j] - a[j] + f32(2) * (c[j + 1] - a[j + 1]) + c[j + 2] - a[j + 2]
    y = np.empty((height - 4, width - 4), f32)
    for i in prange(height - 4):
        for j in range(width - 4):
            xx, yy, xy = f32(0), f32(0), f32(0)
            for r in range(3):
                for s in range(3):
                    p, q = gx[i + r, j + s], gy[i + r, j + s]
                    xx, yy, xy = xx + p * p, yy + q * q, xy + p * q
            y[i, j] = xx * yy - xy * xy - f32(0.04) * (xx + yy) * (xx + yy)
    return y


@jit
def batched_4x4(a: Array, b: Array) -> Array:
    left, right = a.reshape(-1), b.reshape(-1)
    c = np.empty_like(left)
    for n in prange(len(a)):
        for i in range(4):
            for j in range(4):
                element = f32(0)
                for k in range(4):
                    element += left[16 * n + 4 * i + k] * right[16 * n + 4 * k + j]
                c[16 * n + 4 * i + j] = element
    return c.reshape(a.shape)


@jit
def matmul_i8(a: Array, b: Array) -> Array:
    c = np.zeros((len(a), b.shape[1]), np.int32)
    for i in prange(len(a)):
        for k in range(len(b)):
            left = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] += left * b[k, j]
    return c


@jit
def max_pool(x: Array) -> Array:
    images, channels, height, width = x.shape
    y = np.empty((images, channels, height // 2, width // 2), f32)
    for n in prange(images):
        for c in range(channels):
            for i in range(height // 2):
                a, b = x[n, c, 2 * i], x[n, c, 2 * i + 1]
                for j in range(width // 2):
                    y[n, c, i, j] = max(a[2 * j], a[2 * j + 1], b[2 * j], b[2 * j + 1])
    return y


@jit
def mandelbrot(re: Array, im: Array, limit: int) -> Array:
    counts = np.empty((len(im), len(re)), np.int32)
    for i in prange(len(im)):
        for j in range(len(re)):
            x, y, steps = f32(0), f32(0), 0
            while steps < limit and x * x + y * y <= f32(4):
                x, y = x * x - y * y + re[j], f32(2) * x * y + im[i]
                steps += 1
            counts[i, j] = steps
    return counts


@jit
def histogram(keys: Array, bins: int) -> Any:
    counts = np.zeros((SHARES, bins), np.int64)
    for s in prange(SHARES):
        first, end = share(len(keys), s)
        for key in keys[first:end]:
            counts[s, np.uint32(key)] += 1
    return counts.sum(axis=0)


@jit
def embedding(table: Array, ids: Array) -> Array:
    y = np.empty((len(ids), table.shape[1]), f32)
    for i in prange(len(ids)):
        source = table[ids[i]]
        for j in range(len(source)):
            y[i, j] = source[j]
    return y


@jit
def csr_vector(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1, f32)
    for r in prange(len(y)):
        element = f32(0)
        # Unsigned indices spare numba its test for negative ones.
        for p in range(np.uint32(starts[r]), np.uint32(starts[r + 1])):
            element += values[p] * x[np.uint32(columns[p])]
        y[r] = element
    return y


@jit
def monte_carlo(paths: int, seed: int) -> float:
    payoffs = 0.0
    for _ in prange(paths):
        payoffs += max(100 * math.exp(0.03 + 0.2 * np.random.standard_normal()) - 100, 0)
    return payoffs / paths


def entrants(_: str, function: str, arguments: Arguments) -> list[Entrant]:
    forms = forms_of(sys.modules[__name__], function)
    return [from_python(partial(form, *arguments)) for form in forms]
