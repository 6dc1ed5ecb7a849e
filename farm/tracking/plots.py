"""A record's plots: one for each thing that its levels measured."""

import io
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from farm.schema.errors import shorten
from farm.schema.record import Record
from farm.schema.results import (
    BenchmarkResult,
    ConcurrencyResult,
    CorrectnessResult,
    Interval,
    ShapeResult,
)

_OWN, _RIVAL, _BAD, _INK = "#2563eb", "#d97706", "#c62828", "#475467"
_WIDTH, _HEIGHT, _ROW, _MARGINS = 5.6, 3.4, 0.22, 1.3  # Inches.
_MAX_LABEL = 36
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A label may hold a `$`.
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#98a2b3",
    "figure.titleweight": "bold",
    "figure.titlesize": 10.5,
}
_DRAWING = threading.Lock()  # Matplotlib's settings and fonts are shared by all threads.


def plots_of(record: Record) -> dict[str, tuple[str, Callable[[Axes], None]]]:
    """The title of each plot that it has, and what draws it, by the plot's name."""
    plots: dict[str, tuple[str, Callable[[Axes], None]]] = {}
    speedups = partial(_speedups, has_rival=bool(record.champion_id))
    if (l3 := record.l3) and l3.shapes:
        shapes = [(shape.shape, shape) for shape in l3.shapes]
        plots["l3_speedup"] = "Speedup by shape, with 95% intervals", partial(speedups, shapes)
    if record.l4 and (levels := record.l4.concurrencies):
        loads = [(f"concurrency {c.concurrency}\n{c.tokens_per_s:,.0f} tok/s", c) for c in levels]
        plots["l4_serving"] = "Serving throughput, with 95% intervals", partial(speedups, loads)
    if l3 and l3.tflops and l3.bandwidth_gb_s and l3.bw_utilization:  # A CPU's peak is not known.
        roofline = partial(_roofline, l3, l3.tflops, l3.bandwidth_gb_s, l3.bw_utilization)
        plots["l3_roofline"] = "Roofline, as a geometric mean over shapes", roofline
    if record.l2 and record.l2.deviation_by_family:
        plots["l2_deviation"] = "Worst deviation by input family", partial(_deviations, record.l2)
    return plots


def figure_of(record: Record, name: str) -> Figure:
    title, fill = plots_of(record)[name]
    figure = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained")
    figure.suptitle(title)
    fill(figure.add_subplot())
    figure.legend(loc="outside lower center", ncols=3, frameon=False, columnspacing=1)
    return figure


def draw(record: Record, name: str) -> bytes:
    """As a PNG."""
    with _DRAWING, matplotlib.rc_context(_STYLE):
        figure_of(record, name).savefig(image := io.BytesIO(), format="png", dpi=150)
    return image.getvalue()


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """From the top down. The figure grows, so that no labels overlap."""
    axes.set_yticks(range(len(labels)), [shorten(label, _MAX_LABEL) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    lines = sum(label.count("\n") + 1 for label in labels)
    if figure := axes.get_figure(root=True):
        figure.set_figheight(max(_HEIGHT, _MARGINS + _ROW * lines))


def _deviations(l2: CorrectnessResult, axes: Axes) -> None:
    tolerance = l2.tolerance or 0
    for row, value in enumerate(l2.deviation_by_family.values()):
        if value is None:  # It has no place on the scale, so it gets words and no bar.
            axes.axhspan(row - 0.45, row + 0.45, color=_BAD, alpha=0.12, linewidth=0)
            words = "infinite: a wrong NaN, inf or integer"
            axes.text(
                0.02, row, words, color=_BAD, va="center", transform=axes.get_yaxis_transform()
            )
        else:
            bars = axes.barh(row, value, color=_BAD if value > tolerance else _OWN)
            axes.bar_label(bars, [f"{value:.2g}"], padding=3)
    _label_rows(axes, list(l2.deviation_by_family))
    axes.axvline(tolerance, color=_INK, linestyle="--", label=f"tolerance, {tolerance:g}")
    end = 1.3 * max([tolerance, *filter(None, l2.deviation_by_family.values())]) or 1
    axes.set(xlim=(0, end), xlabel="error beyond the reference's own rounding")
    axes.locator_params("x", nbins=4)


def _speedups(
    results: Sequence[tuple[str, ShapeResult | ConcurrencyResult]], axes: Axes, *, has_rival: bool
) -> None:
    def series(name: str, intervals: list[Interval], shift: float, colour: str) -> None:
        rows = [row + shift for row in range(len(intervals))]
        ends = [interval.lower for interval in intervals], [i.upper for i in intervals]
        axes.plot(ends, [rows, rows], "|-", color=colour)
        axes.plot([i.value for i in intervals], rows, "o", markersize=4, color=colour, label=name)

    over_champion = [result.speedup_vs_champion for _, result in results]
    shift = 0.14 if has_rival and all(over_champion) else 0
    series("over the baseline", [result.speedup_vs_baseline for _, result in results], -shift, _OWN)
    if shift:
        series("over the champion", list(filter(None, over_champion)), shift, _RIVAL)
    axes.axvline(1, color=_INK, linestyle="--", label="no change")
    _label_rows(axes, [label for label, _ in results])
    axes.set(xlabel="speedup")
    axes.locator_params("x", nbins=6)
    axes.grid(axis="y", color="#eaecf0")


def _roofline(l3: BenchmarkResult, tflops: float, gb_s: float, share: float, axes: Axes) -> None:
    intensity, peak = tflops * 1e3 / gb_s, gb_s / share
    axes.loglog(intensity, tflops, "o", color=_OWN, label=f"candidate, {gb_s:,.0f} GB/s")
    if speedup := l3.speedup_vs_baseline:
        axes.loglog(intensity, tflops / speedup.value, "s", color=_RIVAL, label="baseline")
    span = [intensity / 10, intensity * 10]
    roof = [x * peak / 1e3 for x in span]
    axes.loglog(span, roof, "--", color=_INK, label=f"memory roof, {peak:,.0f} GB/s")
    axes.set(xlim=span, xlabel="FLOPs per byte", ylabel="TFLOPS")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())
