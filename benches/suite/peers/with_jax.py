"""JAX, with each row under one `jit` and its arrays already on the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..entrant import Entrant, forms_of, from_python
from ..rows import Arguments
from .formulas import Fusing, Tensor, neighbour_mean, shifted_sum

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class Jax(Fusing):
    xp = jnp

    def normal_cdf(self, x: Tensor) -> Tensor:
        return 0.5 + 0.5 * lax.erf(x * 0.5**0.5)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return jax.nn.softmax(x, axis)

    def normal(self, count: int, seed: int) -> Tensor:
        return jax.random.normal(jax.random.key(seed), (count,), jnp.float32)

    def repeat(self, count: int, step: Callable[[Any], Any], state: Any) -> Any:
        return lax.fori_loop(0, count, lambda _, state: step(state), state)

    def heat(self, start: Tensor, steps: int) -> Tensor:
        return self.repeat(steps, lambda u: u.at[1:-1, 1:-1].set(neighbour_mean(u)), start)

    def blur(self, image: Tensor, weights: Tensor) -> Tensor:
        return shifted_sum(jnp.pad(image, 3, mode="edge"), weights)

    def matmul_i8(self, a: Tensor, b: Tensor) -> Tensor:
        return jnp.matmul(a, b, preferred_element_type=jnp.int32)

    def conv_3x3(self, x: Tensor, w: Tensor) -> Tensor:
        return lax.conv(x, w, (1, 1), "SAME")

    def histogram(self, keys: Tensor, bins: int) -> Tensor:
        return jnp.bincount(keys, length=bins)

    def csr_vector(self, starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        count = len(starts) - 1
        rows = jnp.repeat(jnp.arange(count), jnp.diff(starts), total_repeat_length=len(values))
        return jax.ops.segment_sum(values * x[columns], rows, count, indices_are_sorted=True)

    def cholesky(self, a: Tensor) -> Tensor:
        return jnp.linalg.cholesky(a, symmetrize_input=False)

    def monte_carlo(self, paths: int, seed: int) -> Tensor:
        # The barrier keeps XLA from working out the answer while it compiles.
        return super().monte_carlo(paths, lax.optimization_barrier(seed))


def entrants(_: str, function: str, arguments: Arguments) -> list[Entrant]:
    placed = [jnp.array(a) if isinstance(a, np.ndarray) else a for a in arguments]
    static = [index for index, a in enumerate(arguments) if isinstance(a, int)]

    def entrant(form: Callable[..., Tensor]) -> Entrant:
        compiled = jax.jit(form, static_argnums=static)
        return from_python(lambda: compiled(*placed).block_until_ready())

    return [entrant(form) for form in forms_of(Jax(), function)]
