"""Checks that each phrase in docs/from-numpy.md gives what its NumPy original does.

python scripts/check_phrase_book.py target/debug/tkc
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

PAGE = Path(__file__).resolve().parent.parent / "docs" / "from-numpy.md"
INPUTS: dict[str, Any] = {
    "x": np.random.default_rng(0).normal(size=(3, 4)) * 2,
    "v": np.array([0.5, -2.0, 3.0, 1.5]),
    "ids": np.array([2, 0, 2]),
}


def phrases() -> list[tuple[str, str]]:
    """The first and the last cell of each row."""
    book = PAGE.read_text().split("## Phrase book")[1].split("\n## ")[0]
    return re.findall(r"^\| `([^`]+)` .*`([^`]+)` \|$", book, re.MULTILINE)


def type_of(array: Any) -> str:
    sizes = f"[{', '.join('_' * array.ndim)}]" if array.ndim else ""
    return f"{array.dtype.kind}{8 * array.itemsize}{sizes}"


def main(tkc: Path) -> None:
    originals, ports = zip(*phrases(), strict=True)
    expected = [np.asarray(eval(text, {"np": np, **INPUTS})) for text in originals]
    signature = f"(x: f64[M, N], v: f64[N], ids: i64[M]) -> ({', '.join(map(type_of, expected))})"
    with tempfile.TemporaryDirectory() as folder:
        source, inputs, results = (
            Path(folder, name) for name in ("book.tk", "in.npz", "out.npz")
        )
        source.write_text(f"pub fn main{signature} {{(\n" + ",\n".join(ports) + "\n)}")
        np.savez(inputs, **INPUTS)
        subprocess.run([tkc, "run", source, inputs, "-o", results], check=True)
        ours = np.load(results)
        for number, (port, array) in enumerate(zip(ports, expected, strict=True)):
            result = ours[f"result_{number}"]
            np.testing.assert_allclose(
                result, array, rtol=1e-12, err_msg=port, strict=True
            )
    print(f"{len(ports)} phrases agree with NumPy.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
