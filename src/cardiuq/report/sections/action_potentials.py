"""Action potentials by wave, against the observed biomarkers."""

import re
from collections.abc import Mapping
from typing import Any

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


def _figure(results: Results, groups: Mapping[str, Runs], traces: list[str]) -> Figure:
    published = results.traces["baseline"]
    key = [
        Line2D([], [], color=drawing.VERMILION, linewidth=2, label="Observed band"),
        Line2D([], [], color="black", linestyle="--", label="Published model"),
    ]
    if any(
        np.isfinite(runs.traces[name].values[~runs.ok]).any() for runs in groups.values() for name in traces
    ):
        key.append(Line2D([], [], color=drawing.GREY, linestyle=":", label="Failed run"))
    columns = len(groups) if len(traces) > 1 else 2 if len(groups) in (2, 4) else 3
    size = (drawing.WIDTH / columns, 2.2 if columns == 2 else 1.9)
    figure, panels = drawing.panels(len(groups) * len(traces), columns, size, left=0.55, top=0.35, key=key)
    waves = enumerate(drawing.wave_colours(len(results.waves)), start=1)
    colours = {f"wave {number}": colour for number, colour in waves} | {"region": drawing.BLUE}
    remaining = iter(panels)
    for name in traces:
        protocol, time = name.rpartition(".")[0], published.traces[name].time_ms
        voltages = np.concatenate([runs.traces[name].values for runs in results.traces.values()])
        ok = np.concatenate([runs.ok for runs in results.traces.values()])
        sound = voltages[ok] if ok.any() else voltages
        last = list(groups.values())[-1]
        bars = _observed_bars(results, protocol, time, last.traces[name].values[last.ok])
        end = max(_active_until(time, sound), 1.05 * bars[..., 0].max(initial=0))
        scales = Scale(time[0] - 0.04 * (end - time[0]), end), Scale.around(np.append(sound, bars[..., 1]))
        for group, runs in groups.items():
            axes = next(remaining)
            values = runs.traces[name].values
            _lines(axes, time, values[runs.ok], end, color=colours[group], linewidth=0.5, alpha=0.7)
            _lines(axes, time, values[~runs.ok], end, color=drawing.GREY, linewidth=0.6, linestyle=":")
            _lines(axes, time, published.traces[name].values, end, color="black", linestyle="--")
            axes.add_collection(LineCollection(list(bars), colors=drawing.VERMILION, linewidths=2, zorder=3))
            title = "Kept region" if group == "region" else group.capitalize()
            axes.set_title(
                drawing.wrapped(f"{protocol}: {title.lower()}" if protocol else title, size[0] - 0.5)
            )
            scales[0].apply(axes, "x", 5, label="Time (ms)")
            scales[1].apply(axes, "y", 5, label=label("Voltage", published.units.get(name, "")))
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
    bars = []
    for name, (value, tolerance) in observed.items():
        ends = (value - tolerance, value + tolerance)
        if apd := re.fullmatch(r"apd(\d+)", name):
            bars.append([(upstroke + end, peak - int(apd[1]) / 100 * (peak - rest)) for end in ends])
        elif name in ("v_rest", "v_peak"):
            bars.append([(time[0] if name == "v_rest" else upstroke, end) for end in ends])
    return np.reshape(bars, (-1, 2, 2))
