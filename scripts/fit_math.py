"""Writes the polynomials and split constants of the math library.

    pip install mpmath numpy
    python scripts/fit_math.py > frontend/library/math/fitted.tk

Each polynomial minimises the largest weighted error on a grid (Lawson iteration). Its
coefficients are rounded lowest first, and the rest are fitted again after each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpmath import mp

mp.prec = 256
Real = Any
Function = Callable[[Real], Real]
BITS = {"f32": 24, "f64": 53}
GRID = 600
#: From this degree on, waiting for each step costs more than one more multiplication.
LONG = 12
LN2 = mp.log(2)


@dataclass
class Fit:
    """A function to approximate; `weight` defaults to making the error relative."""

    name: str
    formula: str
    function: Function
    interval: tuple[Real, Real]
    degrees: dict[str, int]
    leading: tuple[float, ...] = ()
    weight: Function | None = None


def rounded(value: Real, bits: int, rounding: str = "n") -> Real:
    return mp.fadd(value, 0, prec=bits, rounding=rounding)


def literal(value: Real, width: str) -> str:
    digits = 9 if width == "f32" else 17
    return str(mp.nstr(value, digits, min_fixed=-4)).replace("e+", "e")


def minimax(basis: Any, target: Any) -> Any:
    """The c that minimises the largest of |basis @ c - target|."""
    orthogonal, triangle = np.linalg.qr(basis)
    emphasis = np.ones(GRID)
    for _ in range(60):
        weighted = orthogonal.T * emphasis
        solution = np.linalg.solve(weighted @ orthogonal, weighted @ target)
        error = abs(orthogonal @ solution - target)
        emphasis = emphasis * error / max(emphasis * error) + 1e-9
    return np.linalg.solve(triangle, solution)


def horner(name: str, variable: str, coefficients: list[str]) -> list[str]:
    """Statements that leave a polynomial's value in `name`."""
    first, second, *others = reversed(coefficients)
    steps = [f"fma({variable}, {first}, {second})"]
    steps += [f"fma({name}, {variable}, {c})" for c in others]
    return [f"let {name} = {step};" for step in steps]


def evaluation(coefficients: list[str]) -> list[str]:
    """A function's body. The last steps decide the rounding error, so they stay in one chain."""
    if len(coefficients) <= LONG:
        lines = horner("p", "x", coefficients)
    else:
        lines = [
            "let square = x * x;",
            *horner("odd", "square", coefficients[3::2]),
            *horner("even", "square", coefficients[2::2]),
            *horner("p", "x", [*coefficients[:2], "even", "odd"]),
        ]
    return [*lines[:-1], lines[-1].removeprefix("let p = ").removesuffix(";")]


def polynomial(fit: Fit, width: str) -> str:
    low, high = fit.interval
    angles = [mp.pi * (i + 0.5) / GRID for i in range(GRID)]
    xs = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    ys = [fit.function(x) for x in xs]
    weights = [fit.weight(x) for x in xs] if fit.weight else [1 / abs(y) for y in ys]
    count = fit.degrees[width] + 1
    known = [mp.mpf(c) for c in fit.leading] + [mp.zero] * (count - len(fit.leading))
    basis = np.vander(np.array(xs, float), count, increasing=True)
    basis *= np.array(weights, float)[:, None]

    def errors() -> Any:
        values = zip(xs, ys, weights, strict=True)
        return np.array(
            [w * (y - mp.polyval(known[::-1], x)) for x, y, w in values], float
        )

    for done in range(len(fit.leading), count):
        # Doubles solve only for corrections, so their precision does not limit the fit.
        for _ in range(3):
            for k, change in enumerate(minimax(basis[:, done:], errors()), done):
                known[k] += float(change)
        known[done] = rounded(known[done], BITS[width])
    error = max(abs(errors()))
    lines = evaluation([literal(c, width) for c in known])
    return (
        f"// {fit.formula} on [{float(low):.4g}, {float(high):.4g}], "
        f"to {float(error):.1e}.\n"
        f"fn {fit.name}(x: {width}) -> {width} {{\n"
        + "".join(f"    {line}\n" for line in lines)
        + "}\n"
    )


def parts(name: str, meaning: str, value: Real, width: str, bits: list[int]) -> str:
    """`value` as a sum of positive floats that have the given numbers of bits."""
    terms: list[Real] = []
    for count in bits:
        terms.append(rounded(value - sum(terms), count, "d"))
    types = ", ".join([width] * len(terms))
    values = ", ".join(literal(term, width) for term in terms)
    return (
        f"// {meaning} as a sum of parts with {bits} bits.\n"
        f"fn {name}(like: {width}) -> ({types}) {{\n    ({values})\n}}\n"
    )


def two_over_pi_table() -> str:
    words = 20
    with mp.workprec(64 * words + 64):
        number = int(mp.ldexp(2 / mp.pi, 64 * (words - 1)))
    rows = "".join(
        f"        0x{(number >> (64 * k)) % 2**64:016x},\n"
        for k in reversed(range(words))
    )
    return (
        "// 64 bits of 2 / pi. Word 0 is the integer part.\n"
        "fn two_over_pi_word(position: u8) -> u64 {\n"
        f"    let words: u64[{words}] = [\n{rows}    ];\n"
        f"    words[minimum(position as i64, {words - 1})]\n}}\n"
    )


def of_root(function: Function) -> Function:
    return lambda x: function(mp.sqrt(x))


def scaled_erfc(a: Real) -> Real:
    return mp.erfc(a) * mp.exp(a * a)


def erf_exponent(x: Real) -> Real:
    return mp.log(mp.erfc(x), 2) / x


def erf_sensitivity(x: Real) -> Real:
    return x * LN2 * mp.erfc(x) / mp.erf(x)


def erfc_factor(x: Real) -> Real:
    a = 3 * (0.5 + x) / (0.5 - x)
    return (1 + 2 * a) * scaled_erfc(a) - 1


def gelu_factor(x: Real) -> Real:
    a = 3 * (0.5 + x) / (0.5 - x)
    return (a + 3) * scaled_erfc(a / mp.sqrt(2)) / 2 - 1


def per_ulp_near_one(x: Real) -> Real:
    """For a function that rises through 1 at 0, where the spacing of floats doubles."""
    return 2 if x < 0 else 1


def both(single: int, double: int) -> dict[str, int]:
    return {"f32": single, "f64": double}


HALF = mp.mpf("0.5001")
STEP = HALF * LN2
MANTISSA = (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1)
RATIO = (0, (3 - mp.sqrt(8)) ** 2)
QUADRANT = (0, mp.mpf("1.575") ** 2)
OCTANT = (0, mp.mpf("0.795") ** 2)

# fmt: off
FITS = [
    Fit("exp_fit", "e^x", mp.exp, (-STEP, STEP), both(5, 11), (1,), per_ulp_near_one),
    Fit("exp2_fit", "2^x", lambda x: 2**x, (-HALF, HALF), both(5, 11), (1,), per_ulp_near_one),
    Fit("expm1_fit", "(e^x - 1 - x) / x^2", lambda x: (mp.expm1(x) - x) / x**2,
        (-STEP, STEP), both(4, 10), weight=abs),
    Fit("gaussian_fit", "(e^(-x / 2) - 1) / x", lambda x: mp.expm1(-x / 2) / x,
        (-2 * STEP, 2 * STEP), both(5, 10), weight=abs),
    Fit("coth_fit", "r coth(r / 2), x = r^2,", of_root(lambda r: r * mp.coth(r / 2)),
        (0, STEP**2), both(2, 5), (2,)),
    Fit("coth2_fit", "r coth(r ln(2) / 2), x = r^2,",
        of_root(lambda r: r * mp.coth(r * LN2 / 2)), (0, HALF**2), both(2, 5)),
    Fit("tanh_fit", "tanh(r) / r, x = r^2,", of_root(lambda r: mp.tanh(r) / r),
        (0, STEP**2 / 4), both(2, 6), (1,)),
    Fit("sinh_fit", "(sinh(r) - r) / r^3, x = r^2,",
        of_root(lambda r: (mp.sinh(r) - r) / r**3), (0, STEP**2), both(1, 4), weight=abs),
    Fit("cosh_fit", "(cosh(r) - 1) / r^2, x = r^2,",
        of_root(lambda r: (mp.cosh(r) - 1) / r**2), (0, STEP**2), both(2, 4), weight=abs),
    Fit("log_fit", "(ln(1 + x) - x) / x^2", lambda x: (mp.log1p(x) - x) / x**2,
        MANTISSA, {"f32": 7}, weight=abs),
    Fit("softplus_fit", "ln(1 + x) / x", lambda x: mp.log1p(x) / x,
        (0, 1), {"f32": 9}, (1,)),
    Fit("atanh_fit", "2 (atanh(s) - s) / s^3, x = s^2,",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        RATIO, {"f64": 6}, weight=lambda x: x / 2),
    Fit("atanh_tail_fit", "2 (atanh(s) - s - s^3 / 3) / s^5, x = s^2,",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        RATIO, {"f64": 7}, weight=lambda x: x * x / 2),
    Fit("short_log2_fit", "log2((1 + s) / (1 - s)) / s, x = s^2,",
        of_root(lambda s: 2 * mp.atanh(s) / s / LN2), RATIO, {"f64": 4}),
    Fit("short_exp2_fit", "2^x", lambda x: 2**x, (-HALF, HALF), {"f64": 6}, (1,)),
    Fit("inverse_cbrt_fit", "x^(-1/3)", lambda x: 1 / mp.cbrt(x),
        (mp.sqrt(0.5), mp.sqrt(32)), both(5, 5)),
    Fit("sin_fit", "sin(r) / r, x = r^2,", of_root(mp.sinc), QUADRANT, both(4, 8), (1,)),
    Fit("cot_fit", "r cot(r), x = r^2,", of_root(lambda r: r * mp.cot(r)),
        OCTANT, both(4, 9), (1,)),
    Fit("asin_fit", "(asin(s) - s) / s^3, x = s^2,",
        of_root(lambda s: (mp.asin(s) - s) / s**3), (0, 0.25), both(4, 11), weight=abs),
    Fit("atan_fit", "atan(t) / t, x = t^2,", of_root(lambda t: mp.atan(t) / t),
        (0, 1), both(8, 20), (1,)),
    Fit("erf_exponent_fit", "log2(erfc(x)) / x", erf_exponent, (0, 4), {"f32": 8},
        weight=erf_sensitivity),
    Fit("erf_exponent_fit", "log2(erfc(x)) / x", erf_exponent, (0, 6), {"f64": 23},
        weight=erf_sensitivity),
    Fit("one_minus_exp2_fit", "(1 - 2^x) / x", lambda x: (1 - 2**x) / x,
        (-HALF, HALF), both(5, 10)),
    Fit("erfc_fit", "(1 + 2a) e^(a^2) erfc(a) - 1, x = a / (a + 3) - 1/2,", erfc_factor,
        (-0.5, 0.275), {"f32": 10}, weight=lambda _: 1),
    Fit("erfc_fit", "(1 + 2a) e^(a^2) erfc(a) - 1, x = a / (a + 3) - 1/2,", erfc_factor,
        (-0.5, 0.402), {"f64": 23}, weight=lambda _: 1),
    Fit("gelu_fit", "(a + 3) e^(a^2 / 2) Phi(-a) - 1, x = a / (a + 3) - 1/2,", gelu_factor,
        (-0.5, 0.33), {"f32": 9}, weight=lambda x: 1 / (1 + gelu_factor(x))),
    Fit("gelu_fit", "(a + 3) e^(a^2 / 2) Phi(-a) - 1, x = a / (a + 3) - 1/2,", gelu_factor,
        (-0.5, 0.429), {"f64": 24}, weight=lambda x: 1 / (1 + gelu_factor(x))),
]
# fmt: on


def main() -> None:
    items = ["// Written by scripts/fit_math.py: edit that, not this.\n"]
    linear = mp.sqrt(8 / mp.pi) / LN2
    cubic = linear * mp.mpf("0.044715")
    for width, bits in BITS.items():
        # Short leading parts keep their products with an exponent exact.
        short = bits - (8 if width == "f32" else 11)
        for name, meaning, value, lengths in [
            ("ln2_parts", "ln(2)", LN2, [short, bits]),
            ("log10_2_parts", "log10(2)", mp.log10(2), [short, bits]),
            ("half_pi_parts", "pi / 2", mp.pi / 2, [bits, bits, bits]),
            ("gelu_linear_parts", "sqrt(8 / pi) / ln(2)", linear, [bits - 5, bits]),
            ("gelu_cubic_parts", "0.044715 sqrt(8 / pi) / ln(2)", cubic, [bits, bits]),
        ]:
            items.append(parts(name, meaning, value, width, lengths))
    items.append(two_over_pi_table())
    items += [polynomial(fit, width) for fit in FITS for width in fit.degrees]
    print("\n".join(items), end="")


if __name__ == "__main__":
    main()
