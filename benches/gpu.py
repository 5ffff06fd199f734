"""Times the rows of runtime/benches/cuda.rs beside PyTorch, and prints a Markdown table.

    scripts/with-mlir cargo bench -p tensor-kernel --features cuda --bench cuda | python benches/gpu.py

Our figures are read to their end first, so the two sides never share the GPU.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

Tensor = Any
Row = tuple[Callable[..., Tensor], list[list[int]]]

SHORTEST_BATCH = 0.01
SAMPLES = 9
DTYPES = {"bf16": torch.bfloat16, "f64": torch.float64}


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    return ((points[:, None] - centres) ** 2).sum(2).argmin(1)


def nbody(position: Tensor, mass: Tensor) -> Tensor:
    d = position[None] - position[:, None]
    r2 = (d**2).sum(2) + 0.01
    return (d * (mass / (r2 * r2.sqrt()))[..., None]).sum(1)


def heat(u: Tensor, steps: int) -> Tensor:
    u = u.clone()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def row(kind: str, n: list[int]) -> Row:
    """PyTorch's form of a kind of row, and the shapes of its arguments for the sizes in its name."""
    rows: dict[str, Callable[[], Row]] = {
        "launch": lambda: (lambda x: x.clone(), [n]),
        "copy": lambda: (lambda x: x.clone(), [n]),
        "rms_norm": lambda: (lambda x, g: functional.rms_norm(x, g.shape, g, 1e-5), [n, n[1:]]),
        "softmax": lambda: (lambda x: x.softmax(1), [n]),
        "softmax_axis_0": lambda: (lambda x: x.softmax(0), [n]),
        "bias_gelu": lambda: (lambda x, b: functional.gelu(x + b), [n, n[1:]]),
        "cumsum": lambda: (lambda x: x.cumsum(1), [n]),
        "nearest": lambda: (nearest, [[n[0], n[2]], n[1:]]),
        "nbody": lambda: (nbody, [[n[0], 3], n]),
        "heat": lambda: (lambda u: heat(u, n[2]), [n[:2]]),
        "product": lambda: (lambda a, b: a @ b, [n[:2], n[1:]]),
        "products": lambda: (lambda a, b: a @ b, [n, n]),
        "attention": lambda: (
            lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
            [n, n, n],
        ),
        "causal": lambda: (
            lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
            [n, n, n],
        ),
        "linear": lambda: (
            lambda x, w, b: functional.linear(x, w, b),
            [n[:2], [n[2], n[1]], n[2:]],
        ),
        "conv2d": lambda: (
            lambda x, w: functional.conv2d(x, w, padding=1),
            [n, [n[1], n[1], 3, 3]],
        ),
        "var_axis_0": lambda: (lambda x: x.var(0, correction=0), [n]),
        "transpose": lambda: (lambda x: x.t().contiguous(), [n]),
        "histogram": lambda: (lambda x: (32 * x + 128).clamp(0, 255).histc(256, 0, 256), [n]),
        "sort": lambda: (lambda x: x.sort(1).values, [n]),
    }
    return rows[kind]()


def microseconds(call: Callable[[], Tensor]) -> float:
    """The median time of one call, measured as our side measures it."""
    call()
    torch.cuda.synchronize()
    batch = 1
    times: list[float] = []
    while len(times) < SAMPLES:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        if elapsed < SHORTEST_BATCH:
            batch *= 2
        else:
            times.append(elapsed / batch)
    return statistics.median(times) * 1e6


def main() -> None:
    ours = [line.split() for line in sys.stdin.readlines()]
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Row | Sizes | Ours | Eager | `torch.compile` | Ratio |\n|---|---|--:|--:|--:|--:|")
    for kind, sizes, own in ours:
        stem, _, suffix = kind.rpartition("_")
        dtype = DTYPES.get(suffix, torch.float32)
        numbers = [int(size) for size in sizes.split("x")]
        function, shapes = row(stem if suffix in DTYPES else kind, numbers)
        arguments = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
        torch.compiler.reset()
        forms = [function, torch.compile(function, dynamic=False)]
        eager, compiled = (microseconds(partial(form, *arguments)) for form in forms)
        ratio = min(eager, compiled) / float(own)
        figures = f"{float(own):.1f} | {eager:.1f} | {compiled:.1f} | {ratio:.2f}"
        print(f"| {kind} | {sizes.replace('x', '×')} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
