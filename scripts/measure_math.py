"""Measures the error of the `f64` math functions, as compiled, against mpmath.

pip install mpmath numpy
python scripts/measure_math.py path/to/tkc [SAMPLES] [--only FUNCTION...]
"""

import argparse
import math
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mpmath import mp

mp.prec = 128
BOUND = 4
HUGE = 1e308


def sigmoid(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


def gelu_tanh(x: Any) -> Any:
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


# Each reference, and the range beyond which its result is constant, infinite or NaN.
FUNCTIONS: dict[str, tuple[Callable[..., Any], float, float]] = {
    "exp": (mp.exp, -746, 709.7),
    "exp2": (lambda x: 2**x, -1076, 1023.9),
    "expm1": (mp.expm1, -50, 709.7),
    "log": (mp.log, 0, HUGE),
    "log2": (lambda x: mp.log(x, 2), 0, HUGE),
    "log10": (mp.log10, 0, HUGE),
    "log1p": (mp.log1p, -1, HUGE),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), 0, HUGE),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), -HUGE, HUGE),
    "sin": (mp.sin, -HUGE, HUGE),
    "cos": (mp.cos, -HUGE, HUGE),
    "tan": (mp.tan, -HUGE, HUGE),
    "asin": (mp.asin, -1, 1),
    "acos": (mp.acos, -1, 1),
    "atan": (mp.atan, -HUGE, HUGE),
    "sinh": (mp.sinh, -710.4, 710.4),
    "cosh": (mp.cosh, -710.4, 710.4),
    "tanh": (mp.tanh, -30, 30),
    "erf": (mp.erf, -7, 7),
    "erfc": (mp.erfc, -7, 28),
    "sigmoid": (sigmoid, -750, 50),
    "silu": (lambda x: x * sigmoid(x), -760, 50),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), -750, 50),
    "gelu": (lambda x: x * mp.ncdf(x), -40, 10),
    "gelu_tanh": (gelu_tanh, -23, 10),
    "pow": (mp.power, 0, HUGE),
    "atan2": (mp.atan2, -HUGE, HUGE),
    "hypot": (mp.hypot, -HUGE, HUGE),
}


def draw(low: float, high: float) -> float:
    """Near 0, evenly spread, or of any magnitude."""
    while True:
        near = random.gauss(0, 2)
        even = random.uniform(max(low, -2e12), min(high, 2e12))
        x = random.choice([near, near, even, near * 2.0 ** random.randint(-1074, 1018)])
        if low < x < high:
            return x


def arguments(name: str, low: float, high: float) -> list[float]:
    x = draw(low, high)
    if name == "pow":
        return [x, draw(-744, 709) / math.log(x)]
    return [x, draw(low, high)] if name in ("atan2", "hypot") else [x]


def run(tkc: str, name: str, rows: list[list[float]]) -> Any:
    columns = ", ".join(f"x[.., {k}]" for k in range(len(rows[0])))
    with tempfile.TemporaryDirectory() as folder:
        source, x, y = (Path(folder, file) for file in ("f.tk", "x.npy", "y.npy"))
        source.write_text(
            f"pub fn main(x: f64[N, K]) -> f64[N] {{ {name}({columns}) }}"
        )
        np.save(x, rows)
        subprocess.run([tkc, "run", str(source), f"x={x}", "-o", str(y)], check=True)
        return np.load(y).tolist()


def ulps(got: float, exact: Any) -> float:
    error = float(abs(got - exact) / math.ulp(float(exact)))
    return math.inf if math.isnan(error) else error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tkc")
    parser.add_argument("samples", type=int, nargs="?", default=50_000)
    parser.add_argument("--only", nargs="+", choices=FUNCTIONS, default=FUNCTIONS)
    options = parser.parse_args()
    random.seed(1)
    for name in options.only:
        reference, low, high = FUNCTIONS[name]
        rows = [arguments(name, low, high) for _ in range(options.samples)]
        error, at = max(
            (ulps(got, reference(*map(mp.mpf, row))), row)
            for got, row in zip(run(options.tkc, name, rows), rows, strict=True)
        )
        print(f"{name}: {error:.3f} ULP at {at}", flush=True)
        if error > BOUND:
            raise SystemExit(f"{name} is past the bound of {BOUND} ULP")


if __name__ == "__main__":
    main()
