"""Action potentials by wave, against the observed biomarkers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.report import drawing
from cardiuq.report.blocks import Plot, Section
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import bands
from cardiuq.report.wording import label
from cardiuq.store.results import Results

_MOST_PROTOCOLS = 8


def build(results: Results) -> Section | None:
    if not results.traces:
        return None
    groups = {name: runs for name, runs in results.traces.items() if name != "baseline"}
    traces = [name for name in results.traces["baseline"].traces if name.rpartition(".")[2] == "voltage"]
    if not traces:  # A clamp records its current.
        return None
    most = max(map(len, groups.values()))
    caption = (
        f"Action potentials by wave. Each panel shows the last beat of up to {most} "
        "runs. Bars span the values that match an observation. An APD is placed by the median upstroke, peak "
        "and rest in its protocol's last panel."
    )
    if len(traces) > _MOST_PROTOCOLS:
        caption += f" The first {_MOST_PROTOCOLS} protocols of {len(traces)} are shown."
    names, (first, last) = list(groups), (1, 2) if len(traces) > 1 else (6, 6)
    groups = {name: groups[name] for name in names[:first] + names[-last:]}
    figure = _figure(results, groups, traces[:_MOST_PROTOCOLS])
    return Section("Action potentials", [Plot("action_potentials", figure, caption)])


@dataclass(frozen=True, eq=False)
class _View:
    """What all panels of one protocol share. `bars` are the observations, (n, 2, 2) in time and voltage."""

    trace: str
    bars: FloatArray
    time: Scale
    voltage: Scale

    @classmethod
    def of(cls, results: Results, trace: str, last: Runs) -> Self:
        time = last.traces[trace].time_ms
        voltages = np.concatenate([runs.traces[trace].values for runs in results.traces.values()])
        ok = np.concatenate([runs.ok for runs in results.traces.values()])
        sound = voltages[ok] if ok.any() else voltages
        bars = _observed_bars(results, trace.rpartition(".")[0], time, last.traces[trace].values[last.ok])
        end = max(_active_until(time, sound), 1.05 * bars[..., 0].max(initial=0))
        start = time[0] - 0.04 * (end - time[0])
        return cls(trace, bars, Scale(start, end), Scale.around(np.append(sound, bars[..., 1])))


def _figure(results: Results, groups: Mapping[str, Runs], traces: list[str]) -> Figure:
    published = results.traces["baseline"]
    views = [_View.of(results, trace, list(groups.values())[-1]) for trace in traces]
    key = [Line2D([], [], color="black", linestyle="--", label="Published model")]
    if any(len(view.bars) for view in views):
        key.append(Line2D([], [], color=drawing.VERMILION, linewidth=2, label="Observed band"))
    if not all(runs.ok.all() for runs in groups.values()):
        key.append(Line2D([], [], color=drawing.GREY, linestyle=":", label="Failed run"))
    columns = len(groups) if len(traces) > 1 else 2 if len(groups) in (1, 2, 4) else 3
    size = (drawing.WIDTH / max(columns, 2), 2.2 if columns == 2 else 1.9)
    left = max(view.voltage.label_width() for view in views) + 0.35
    figure, panels = drawing.panels(len(groups) * len(traces), columns, size, left=left, top=0.35, key=key)
    waves = enumerate(drawing.wave_colours(len(results.waves)), start=1)
    colours = {f"wave {number}": colour for number, colour in waves} | {"region": drawing.BLUE}
    for axes, (view, (group, runs)) in zip(panels, product(views, groups.items()), strict=True):
        time, values, end = runs.traces[view.trace].time_ms, runs.traces[view.trace].values, view.time.high
        _lines(axes, time, values[runs.ok], end, color=colours[group], linewidth=0.5, alpha=0.7)
        _lines(axes, time, values[~runs.ok], end, color=drawing.GREY, linewidth=0.6, linestyle=":")
        _lines(axes, time, published.traces[view.trace].values, end, color="black", linestyle="--")
        axes.add_collection(LineCollection(list(view.bars), colors=drawing.VERMILION, linewidths=2, zorder=3))
        protocol, title = view.trace.rpartition(".")[0], "kept region" if group == "region" else group
        axes.set_title(
            drawing.wrapped(f"{protocol}: {title}" if protocol else title.capitalize(), size[0] - left)
        )
        view.time.apply(axes, "x", label="Time (ms)")
        unit = "mV" if published.units.get(view.trace) == "mV" else "normalised"
        view.voltage.apply(axes, "y", label=label("Voltage", unit))
    return figure


def _lines(axes: Axes, time: FloatArray, voltages: FloatArray, end: float, **style: Any) -> None:
    """Draw traces as one path, which Matplotlib simplifies and writes far faster than many."""
    shown = np.searchsorted(time, end) + 1
    apart = np.pad(voltages[:, :shown], [(0, 0), (0, 1)], constant_values=np.nan)
    axes.plot(np.tile(np.append(time[:shown], np.nan), len(voltages)), apart.ravel(), **style)


def _active_until(time: FloatArray, voltages: FloatArray) -> float:
    """Return a time a little after every trace has come back to near its lowest."""
    low, high = np.fmin.reduce(voltages, axis=1)[:, None], np.fmax.reduce(voltages, axis=1)[:, None]
    raised = time[(voltages > low + 0.05 * (high - low)).any(axis=0)]
    return float(min(time[0] + 1.15 * (raised[-1] - time[0]) + 1, time[-1]) if len(raised) else time[-1])


def _observed_bars(results: Results, protocol: str, time: FloatArray, voltages: FloatArray) -> FloatArray:
    """Return a segment in time and voltage, (n, 2, 2), for each observation that has a place on a trace."""
    observed = {
        name.rpartition(".")[2]: band
        for name, band in bands(results).items()
        if not protocol or name.rpartition(".")[0] == protocol
    }
    voltages = voltages[np.isfinite(voltages).any(axis=1)]
    if not len(voltages):
        return np.empty((0, 2, 2))
    upstroke = np.median(time[np.nan_to_num(np.diff(voltages)).argmax(axis=1)])
    rest, peak = np.median(np.nanmin(voltages, axis=1)), np.median(np.nanmax(voltages, axis=1))
    bars: list[list[tuple[float, float]]] = []
    for name, (value, tolerance) in observed.items():
        ends = (value - tolerance, value + tolerance)
        if apd := re.fullmatch(r"apd(\d+)", name):
            bars.append([(upstroke + end, peak - int(apd[1]) / 100 * (peak - rest)) for end in ends])
        elif name in ("v_rest", "v_peak"):
            bars.append([(time[0] if name == "v_rest" else upstroke, end) for end in ends])
    return np.reshape(bars, (-1, 2, 2))
