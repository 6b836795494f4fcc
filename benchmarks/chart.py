"""The suite's ratios as a picture."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.inference import Result

_COLOURS = ("#8fb8de", "#1f5a96")
_LOSS = "#c0392b"


def draw(results: list[Result], file: Path) -> None:
    """In the format that the file's suffix names. Bars start at 1, so a loss points left."""
    names = list(dict.fromkeys(result.case.name for result in results))
    counts = sorted({result.threads for result in results})
    height = 0.8 / len(counts)
    figure = Figure(figsize=(8, 1.6 + 0.42 * len(names)), layout="constrained")
    axes = figure.subplots()
    for index, threads in enumerate(counts):
        rows = [result for result in results if result.threads == threads]
        bars = axes.barh(
            [names.index(row.case.name) - 0.4 + (index + 0.5) * height for row in rows],
            [row.ratio - 1 for row in rows],
            height,
            left=1,
            color=_COLOURS[index % len(_COLOURS)],
            label="1 thread" if threads == 1 else f"{threads} threads",
        )
        texts = [f"{row.ratio:.2f}× {row.faster_peer}" for row in rows]
        for label, row in zip(axes.bar_label(bars, texts, padding=3, size=8), rows, strict=True):
            if row.ratio < 1:
                label.set_color(_LOSS)

    ratios = [result.ratio for result in results]
    low, high = min(1, *ratios), max(1, *ratios)
    room = 0.35 * max(high - low, 0.1)  # For the labels.
    axes.set_xlim(low - (room if low < 1 else room / 10), high + room)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel(f"The faster peer's time over Ingot's, at float32; {report.processor()}")
    axes.set_title(
        f"Ingot against the faster peer: geometric mean {geometric_mean(ratios):.2f}×, "
        f"worst case {min(ratios):.2f}×"
    )
    figure.legend(loc="outside lower center", ncols=len(counts), frameon=False)
    # Text stays text, and equal figures give an equal file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ingot"}):
        figure.savefig(file, metadata={"Date": None})
