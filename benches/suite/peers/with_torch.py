"""PyTorch, eager and under `torch.compile` with static shapes."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn import functional

from ..entrant import Entrant, forms_of, from_python
from ..rows import Arguments
from .formulas import Formulas, Fusing, Tensor, neighbour_mean, shifted_sum

torch.set_grad_enabled(False)
warnings.filterwarnings("ignore", "Sparse")

#: Calls of one library routine, to which `torch.compile` can only add its overhead.
ROUTINES = {
    "matmul_f32",
    "matmul_f64",
    "matmul_i8",
    "matrix_vector",
    "vector_matrix",
    "chain",
    "histogram",
    "csr_vector",
    "cholesky",
}

#: Rows whose loop stays in Python around a compiled step, since tracing would unroll it.
LOOPS = {"heat", "mandelbrot"}


def pad_edges(image: Tensor) -> Tensor:
    return functional.pad(image[None], (3, 3, 3, 3), mode="replicate")


class Eager(Formulas):
    xp = torch

    def normal_cdf(self, x: Tensor) -> Tensor:
        return 0.5 + 0.5 * torch.erf(x * 0.5**0.5)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return torch.softmax(x, axis)

    def normal(self, count: int, seed: int) -> Tensor:
        return torch.randn(count)

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def reorder(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.permute(axes).contiguous()

    def axpy(self, a: float, x: Tensor, y: Tensor) -> Tensor:
        return torch.add(y, x, alpha=a)

    def bias_gelu(self, x: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(x + bias)

    def layer_norm_rows(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, gain.shape, gain, bias)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels)

    def max_plus(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat([Formulas.max_plus(self, rows, b) for rows in a.split(8)])

    def heat(self, start: Tensor, steps: int) -> Tensor:
        def step(u: Tensor) -> Tensor:
            u[1:-1, 1:-1] = neighbour_mean(u)
            return u

        return self.repeat(steps, step, start.clone())

    def blur(self, image: Tensor, weights: Tensor) -> Tensor:
        return functional.conv2d(pad_edges(image), weights[None, None])[0]

    def matmul_i8(self, a: Tensor, b: Tensor) -> Tensor:
        return torch._int_mm(a, b)

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return torch.addmm(b, x, w).relu_()

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # The fused routine takes only rank 4.
        return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    def conv_3x3(self, x: Tensor, w: Tensor) -> Tensor:
        return functional.conv2d(x, w, padding=1)

    def conv_1x1__routine(self, x: Tensor, w: Tensor) -> Tensor:
        return functional.conv2d(x, w)

    def max_pool__routine(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 2)

    def embedding(self, table: Tensor, ids: Tensor) -> Tensor:
        return functional.embedding(ids, table)

    def csr_vector(self, starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        shape = len(starts) - 1, len(x)
        return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False) @ x


class Compiled(Eager, Fusing):
    def __init__(self) -> None:
        self.step: Callable[[Any], Any] | None = None

    def repeat(self, count: int, step: Callable[[Any], Any], state: Any) -> Any:
        self.step = self.step or torch.compile(step, dynamic=False, fullgraph=True)
        return super().repeat(count, self.step, state)

    def max_plus(self, a: Tensor, b: Tensor) -> Tensor:
        return Formulas.max_plus(self, a, b)

    def blur(self, image: Tensor, weights: Tensor) -> Tensor:
        return shifted_sum(pad_edges(image)[0], weights)


def entrants(contestant: str, function: str, arguments: Arguments) -> list[Entrant]:
    if contestant == "torch":
        forms = forms_of(Eager(), function)
    elif function in ROUTINES:
        forms = []
    else:
        if pick_vec_isa().bit_width() < 256:
            raise RuntimeError("this PyTorch cannot vectorise compiled code; install it from PyPI")
        torch.compiler.reset()
        forms = forms_of(Compiled(), function)
        if function not in LOOPS:
            forms = [torch.compile(form, dynamic=False, fullgraph=True) for form in forms]
    tensors = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return [from_python(partial(form, *tensors)) for form in forms]
