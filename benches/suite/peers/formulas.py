"""The rows that NumPy, JAX and PyTorch spell alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

#: An array of whichever library is in use.
Tensor = Any


def neighbour_mean(u: Tensor) -> Tensor:
    return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def box_sum(x: Tensor) -> Tensor:
    rows = x[:-2] + x[1:-1] + x[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def shifted_sum(padded: Tensor, weights: Tensor) -> Tensor:
    h, w = padded.shape[0] - 6, padded.shape[1] - 6
    return sum(weights[r, s] * padded[r : r + h, s : s + w] for r in range(7) for s in range(7))


class Formulas(ABC):
    #: The library's NumPy-like namespace.
    xp: Any

    @abstractmethod
    def normal_cdf(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def softmax(self, x: Tensor, axis: int) -> Tensor: ...

    @abstractmethod
    def normal(self, count: int, seed: int) -> Tensor: ...

    def relu(self, x: Tensor) -> Tensor:
        return self.xp.maximum(x, 0)

    def reorder(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """A row-major copy, with its axes permuted."""
        return self.xp.transpose(x, axes).copy()

    def repeat(self, count: int, step: Callable[[Any], Any], state: Any) -> Any:
        for _ in range(count):
            state = step(state)
        return state

    def axpy(self, a: float, x: Tensor, y: Tensor) -> Tensor:
        return a * x + y

    def bias_gelu(self, x: Tensor, bias: Tensor) -> Tensor:
        y = x + bias
        return y * self.normal_cdf(y)

    def black_scholes(
        self, spot: Tensor, strike: Tensor, years: Tensor, rate: float, volatility: float
    ) -> Tensor:
        spread = volatility * self.xp.sqrt(years)
        d = (self.xp.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
        discounted = strike * self.xp.exp(-rate * years)
        return spot * self.normal_cdf(d) - discounted * self.normal_cdf(d - spread)

    def image_to_chw(self, image: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return (self.reorder(image, (2, 0, 1)) - centre[:, None, None]) * scale[:, None, None]

    def add_transposed(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b.T

    def permute(self, x: Tensor) -> Tensor:
        return self.reorder(x, (0, 2, 3, 1))

    def softmax_rows(self, x: Tensor) -> Tensor:
        return self.softmax(x, 1)

    def softmax_columns(self, x: Tensor) -> Tensor:
        return self.softmax(x, 0)

    def layer_norm_rows(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        centred = x - x.mean(axis=1, keepdims=True)
        variance = (centred * centred).mean(axis=1, keepdims=True)
        return centred * (1 / self.xp.sqrt(variance + 1e-5)) * gain + bias

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        top = logits.max(axis=1)
        totals = self.xp.exp(logits - top[:, None]).sum(axis=1)
        return (self.xp.log(totals) + top - logits[self.xp.arange(len(labels)), labels]).mean()

    def column_variance(self, x: Tensor) -> Tensor:
        return self.xp.var(x, axis=0, correction=0)

    def cumsum_rows(self, x: Tensor) -> Tensor:
        return x.cumsum(1)

    def cumsum_columns(self, x: Tensor) -> Tensor:
        return x.cumsum(0)

    def nearest(self, points: Tensor, centres: Tensor) -> Tensor:
        """Expanding the square loses digits, but is the usual trick, and makes it a product."""
        return ((centres * centres).sum(1) + points @ (-2 * centres.T)).argmin(1)

    def nbody(self, position: Tensor, mass: Tensor) -> Tensor:
        dx, dy, dz = (x[None] - x[:, None] for x in self.reorder(position, (1, 0)))
        r2 = dx * dx + dy * dy + dz * dz + 0.01
        pull = mass / (r2 * self.xp.sqrt(r2))
        return self.xp.stack([(d * pull).sum(1) for d in (dx, dy, dz)], 1)

    def density(self, at: Tensor, samples: Tensor, width: float) -> Tensor:
        weights = self.xp.exp((at[:, None] - samples) ** 2 * (-0.5 / width**2))
        return weights.mean(1) / (width * math.sqrt(math.tau))

    def max_plus(self, a: Tensor, b: Tensor) -> Tensor:
        return self.xp.amax(a[:, :, None] + b, 1)

    def harris(self, image: Tensor) -> Tensor:
        across, down = image[:, 2:] - image[:, :-2], image[2:] - image[:-2]
        gx = across[:-2] + 2 * across[1:-1] + across[2:]
        gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
        xx, yy, xy = box_sum(gx * gx), box_sum(gy * gy), box_sum(gx * gy)
        return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2

    def matmul_f32(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    matmul_f64 = matrix_vector = vector_matrix = batched_4x4 = matmul_f32

    def chain(self, a: Tensor, b: Tensor, v: Tensor) -> Tensor:
        return a @ (b @ v)

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self.relu(x @ w + b)

    def two_layers(self, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
        return self.dense(x, w1, b1) @ w2 + b2

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.softmax((q / math.sqrt(q.shape[2])) @ k.mT, 2) @ v

    def conv_1x1(self, x: Tensor, w: Tensor) -> Tensor:
        n, c, height, width = x.shape
        return (w[:, :, 0, 0] @ x.reshape(n, c, -1)).reshape(n, -1, height, width)

    def max_pool(self, x: Tensor) -> Tensor:
        rows = self.xp.maximum(x[:, :, :-1:2], x[:, :, 1::2])
        return self.xp.maximum(rows[..., :-1:2], rows[..., 1::2])

    def mandelbrot(self, re: Tensor, im: Tensor, limit: int) -> Tensor:
        def step(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            x, y, steps = state
            xx, yy = x * x, y * y
            return xx - yy + re, 2 * x * y + im[:, None], steps + (xx + yy <= 4)

        shape = len(im), len(re)
        start = tuple(self.xp.zeros(shape, dtype=t) for t in (re.dtype, re.dtype, self.xp.int32))
        return self.repeat(limit, step, start)[2]

    def histogram(self, keys: Tensor, bins: int) -> Tensor:
        return self.xp.bincount(keys, minlength=bins)

    def embedding(self, table: Tensor, ids: Tensor) -> Tensor:
        return table[ids]

    def cholesky(self, a: Tensor) -> Tensor:
        return self.xp.linalg.cholesky(a)

    def monte_carlo(self, paths: int, seed: int) -> Tensor:
        return self.relu(100 * self.xp.exp(0.03 + 0.2 * self.normal(paths, seed)) - 100).mean()


class Fusing(Formulas):
    """Further forms, worth trying where a compiler can fuse a broadcast into its reduction."""

    def nearest__broadcast(self, points: Tensor, centres: Tensor) -> Tensor:
        return ((points[:, None] - centres) ** 2).sum(2).argmin(1)

    def batched_4x4__broadcast(self, a: Tensor, b: Tensor) -> Tensor:
        return sum(a[:, :, k, None] * b[:, None, k] for k in range(4))
