"""Numbers and tables, as Markdown."""

from collections.abc import Iterable, Sequence

ABSENT = "–"


def figure(value: float) -> str:
    """At least three significant digits, and no exponent."""
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def scaled(value: float, units: Sequence[str]) -> str:
    """`value` is in the first of `units`, and each is a thousand of the one before."""
    while value >= 1000 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{figure(value)} {units[0]}"


def duration(seconds: float) -> str:
    return scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def amount(count: float) -> str:
    return f"{count:.0f} B" if count < 1000 else scaled(count / 1000, ("kB", "MB", "GB"))


def times(ratio: float | None) -> str:
    return ABSENT if ratio is None else f"{figure(ratio)}×"


def threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
