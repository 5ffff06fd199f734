"""Writes a run's report, and its figures into the manual."""

from pathlib import Path

from . import chart, report, setup
from .results import Run

MANUAL = setup.BENCHES.parent / "docs" / "performance.md"


def illustrated_summary(run: Run, picture: Path) -> list[str]:
    chart.draw(run, picture)
    return [*report.summary(run), f"![Each row against its fastest peer]({picture.name})"]


def write_report(run: Run) -> Path:
    path = setup.TARGET / "report.md"
    blocks = [
        "## Results",
        *illustrated_summary(run, path.with_suffix(".svg")),
        *report.details(run),
    ]
    path.write_text(
        "\n\n".join([*blocks, "### Every time", report.every_time(run)]) + "\n", "utf-8"
    )
    return path


def refresh_manual(run: Run) -> Path:
    """Replaces what lies between the markers of this run's instruction set."""
    if run.avx2:
        part, blocks = "avx2", illustrated_summary(run, MANUAL.with_name("performance-avx2.svg"))
    else:
        part, blocks = "results", illustrated_summary(run, MANUAL.with_suffix(".svg"))
        blocks += report.details(run)
    begin, end = f"<!-- begin {part} -->", f"<!-- end {part} -->"
    before, rest = MANUAL.read_text("utf-8").split(begin)
    _, after = rest.split(end)
    MANUAL.write_text("\n\n".join([before + begin, *blocks, end + after]), "utf-8")
    return MANUAL
