"""`fluid` beside numba and JAX."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np

from .contest import Row, difference, our_time, run, timed

# A bare float literal is an `f64` in numba, and would widen the whole loop.
f32 = np.float32
DX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
DY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
OPPOSITE = (0, 3, 4, 1, 2, 7, 8, 5, 6)
SPEED, REYNOLDS = 0.1, 150


def collide(a: Any, rate: Any) -> tuple[Any, ...]:
    """Nine values after a collision, written out so that both compilers make vectors of them."""
    density = a[0] + a[1] + a[2] + a[3] + a[4] + a[5] + a[6] + a[7] + a[8]
    u = (a[1] - a[3] + a[5] - a[6] - a[7] + a[8]) / density
    v = (a[2] - a[4] + a[5] + a[6] - a[7] - a[8]) / density
    rest = f32(1) - f32(1.5) * (u * u + v * v)

    def relax(old: Any, weight: float, along: Any) -> Any:
        target = f32(weight) * density * (rest + f32(3) * along + f32(4.5) * along * along)
        return old + (target - old) * rate

    return (
        relax(a[0], 4 / 9, f32(0)),
        relax(a[1], 1 / 9, u),
        relax(a[2], 1 / 9, v),
        relax(a[3], 1 / 9, -u),
        relax(a[4], 1 / 9, -v),
        relax(a[5], 1 / 36, u + v),
        relax(a[6], 1 / 36, v - u),
        relax(a[7], 1 / 36, -u - v),
        relax(a[8], 1 / 36, u - v),
    )


def jit(function: Callable[..., Any], **options: object) -> Callable[..., Any]:
    compiled: Callable[..., Any] = numba.njit(fastmath=True, error_model="numpy", **options)(
        function
    )
    return compiled


collide_cell = jit(collide, forceinline=True)


def step_in_loops(f: Any, g: Any, solid: Any, rate: Any) -> None:
    for row in numba.prange(solid.shape[0] - 2):
        for x in range(solid.shape[1] - 2):
            a = (
                *(f[0, row + 1, x + 1], f[1, row + 1, x], f[2, row, x + 1]),
                *(f[3, row + 1, x + 2], f[4, row + 2, x + 1], f[5, row, x]),
                *(f[6, row, x + 2], f[7, row + 2, x + 2], f[8, row + 2, x]),
            )
            b = collide_cell(a, rate)
            if solid[row + 1, x + 1]:
                b = (a[0], a[3], a[4], a[1], a[2], a[7], a[8], a[5], a[6])
            for q in range(9):
                g[q, row + 1, x + 1] = b[q]


numba_step = jit(step_in_loops, parallel=True)


def with_numba(start: Any, solid: Any, rate: Any, steps: int) -> Any:
    f, g = start.copy(), start.copy()
    for _ in range(steps):
        numba_step(f, g, solid, rate)
        f, g = g, f
    return f


def in_arrays(start: Any, solid: Any, rate: Any, steps: int) -> Any:
    h, w = solid.shape

    def step(_: int, f: Any) -> Any:
        a = [f[q][1 - DY[q] : h - 1 - DY[q], 1 - DX[q] : w - 1 - DX[q]] for q in range(9)]
        b = collide(a, rate)
        inside = (jnp.where(solid[1:-1, 1:-1], a[OPPOSITE[q]], b[q]) for q in range(9))
        return [f[q].at[1:-1, 1:-1].set(plane) for q, plane in enumerate(inside)]

    return jnp.stack(jax.lax.fori_loop(0, steps, step, list(start)))


jax_steps = jax.jit(in_arrays, static_argnums=3)


def row(folder: Path, height: int, width: int, steps: int) -> Row:
    y, x = np.indices((height, width), f32)
    radius = f32(height) / 15
    solid = np.hypot(y - f32(0.48) * height, x - f32(0.2) * width) < radius
    along = 3 * SPEED * np.array(DX)
    cell = np.array([16] + [4] * 4 + [1] * 4) / 36 * (1 + along + along**2 / 2 - 1.5 * SPEED**2)
    start = np.tile(cell.astype(f32)[:, None, None], (height, width))
    rate = f32(1 / (3 * SPEED * 2 * radius / REYNOLDS + 0.5))

    options = [folder / "flow.png", f"--height={height}", f"--width={width}", f"--steps={steps}"]
    run("fluid", *options, f"--reynolds={REYNOLDS}", "--field", folder / "field")
    ours = np.fromfile(folder / "field", f32).reshape(start.shape)
    loops = partial(with_numba, start, solid, rate, steps)
    arrays = partial(jax_steps, jnp.asarray(start), jnp.asarray(solid), rate, steps)
    return Row(
        f"{steps} steps of {width}×{height}",
        our_time("fluid", *options),
        {"numba": timed(loops), "JAX": timed(lambda: arrays().block_until_ready())},
        difference(ours, loops(), arrays(), limit=1e-5),
    )


def rows(_threads: int, folder: Path) -> Iterator[Row]:
    yield row(folder, 300, 1000, 100)
    yield row(folder, 1000, 2000, 30)
