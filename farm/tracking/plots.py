"""A record's plots: one for each thing that its levels measured."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from farm.record import Record
from farm.results import (
    BenchmarkResult,
    ConcurrencyResult,
    CorrectnessResult,
    Interval,
    ShapeResult,
)

_OWN, _RIVAL, _BAD = "#1f77b4", "#ff7f0e", "#d62728"


def draw_plots(record: Record, folder: Path) -> None:
    if record.l2 and record.l2.deviation_by_family:
        with _plot(folder / "l2_deviation.png", "Worst deviation by input family") as axes:
            _deviations(axes, record.l2)
    if record.l3 and record.l3.shapes:
        with _plot(folder / "l3_speedup.png", "Speedup by shape, with 95% intervals") as axes:
            _speedups(axes, [shape.shape for shape in record.l3.shapes], record.l3.shapes, record)
    if record.l3 and record.l3.tflops and record.l3.bandwidth_gb_s:
        with _plot(folder / "l3_roofline.png", "Roofline, as a geometric mean over shapes") as axes:
            _roofline(axes, record.l3, record.l3.tflops, record.l3.bandwidth_gb_s)
    if record.l4 and (levels := record.l4.concurrencies):
        with _plot(folder / "l4_serving.png", "Serving throughput, with 95% intervals") as axes:
            labels = [f"concurrency {c.concurrency}\n{c.tokens_per_s:,.0f} tok/s" for c in levels]
            _speedups(axes, labels, levels, record)


@contextmanager
def _plot(path: Path, title: str) -> Iterator[Axes]:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title=title)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def _deviations(axes: Axes, l2: CorrectnessResult) -> None:
    tolerance = l2.tolerance or 0
    end = 1.2 * max([tolerance, *filter(None, l2.deviation_by_family.values())]) or 1
    for row, value in enumerate(l2.deviation_by_family.values()):
        colour = _BAD if value is None or value > tolerance else _OWN
        bars = axes.barh(row, end if value is None else value, color=colour)
        axes.bar_label(bars, ["inf" if value is None else f"{value:.2g}"], padding=3)
    axes.set_yticks(range(len(l2.deviation_by_family)), list(l2.deviation_by_family))
    axes.axvline(tolerance, color="black", linestyle="--", label=f"tolerance, {tolerance:g}")
    axes.set(xlim=(0, 1.1 * end), xlabel="error beyond the reference's own rounding")


def _speedups(
    axes: Axes,
    labels: list[str],
    results: Sequence[ShapeResult | ConcurrencyResult],
    record: Record,
) -> None:
    def series(name: str, intervals: list[Interval], shift: float, colour: str) -> None:
        spans = [[i.value - i.lower for i in intervals], [i.upper - i.value for i in intervals]]
        places = [place + shift for place in range(len(intervals))]
        values = [interval.value for interval in intervals]
        axes.errorbar(places, values, spans, fmt="o", capsize=4, color=colour, label=name)

    series("over the baseline", [result.speedup_vs_baseline for result in results], 0, _OWN)
    over_champion = [result.speedup_vs_champion for result in results]
    if record.champion_id and all(over_champion):
        series("over the champion", list(filter(None, over_champion)), 0.1, _RIVAL)
    axes.axhline(1, color="black", linestyle="--", label="no change")
    axes.set_xticks(range(len(labels)), labels)
    axes.set(xlim=(-0.5, len(labels) - 0.5), ylabel="speedup")


def _roofline(axes: Axes, l3: BenchmarkResult, tflops: float, gb_s: float) -> None:
    intensity = tflops * 1e3 / gb_s
    axes.loglog(intensity, tflops, "o", color=_OWN, label=f"candidate, {gb_s:,.1f} GB/s")
    if speedup := l3.speedup_vs_baseline:
        axes.loglog(intensity, tflops / speedup.value, "s", color=_RIVAL, label="baseline")
    span = [intensity / 10, intensity * 10]
    if l3.bw_utilization:  # A CPU's peak is not known.
        peak = gb_s / l3.bw_utilization
        label = f"memory roof, {peak:,.0f} GB/s"
        axes.loglog(span, [x * peak / 1e3 for x in span], "k--", label=label)
    axes.set(xlim=span, xlabel="FLOPs a byte", ylabel="TFLOPS")
