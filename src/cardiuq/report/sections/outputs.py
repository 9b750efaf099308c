"""The simulator's outputs by wave, against the observed bands."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import SCATTER
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import bands, runs_in_region, unit_of
from cardiuq.report.wording import NONE, label, listed, number, percent, span, with_unit
from cardiuq.store.results import Results

_MOST_DRAWN = 24
_REACH = 10
"""How far a panel extends beyond the last runs, in half-widths of the band, so that it stays visible."""


def build(results: Results) -> Section:
    names = list(dict.fromkeys([*results.observations.outputs, *results.spec.outputs]))
    caption = (
        f"Outputs of the runs that succeeded, by wave. The band is the observation ± "
        f"{number(results.matching.threshold)} standard deviations of measurement and discrepancy together."
    )
    if any(name + SCATTER in names for name in names):
        caption += " A random run also has its own scatter, so it can match from outside the band."
    if results.nroy is not None:
        caption += " K marks the audit's fresh runs in the kept region."
    if max(len(results.audit_runs) // 2, results.matching.runs_per_wave) > drawing.MOST_DOTS:
        caption += f" At most {drawing.MOST_DOTS} runs are drawn in a column."
    if len(names) > _MOST_DRAWN:
        caption += f" The first {_MOST_DRAWN} outputs of {len(names)} are shown."
    blocks: list[Block] = [Plot("outputs", _figure(results, names[:_MOST_DRAWN]), caption)]
    return Section("Outputs", blocks + _table(results, names), _strain(results))


def _strain(results: Results) -> list[Finding]:
    """Name the outputs that match only by the room allowed for error: the sign of a model at its limit."""
    kept, observed = runs_in_region(results), results.observations
    if kept is None or kept.ok.sum() < 20:
        return []
    strained = []
    for name, value, sd in zip(observed.outputs, observed.value, np.sqrt(observed.variance), strict=True):
        low, high = np.quantile(kept[name][kept.ok], [0.025, 0.975])
        if low > value + sd or high < value - sd:
            given = with_unit(span(low, high), unit_of(results, name))
            strained.append(f"{name} ({given}, against {number(value, like=(value, value + sd))})")
    text = (
        f"The middle 95% of kept runs lie more than one standard deviation from the observed "
        f"{listed(strained, most=4)}. So what is kept depends on the errors and discrepancies assumed."
    )
    return [Finding("The match is one-sided.", text)] if strained else []


def _table(results: Results, names: Sequence[str]) -> list[Block]:
    kept, observed = runs_in_region(results), bands(results)
    if kept is None or not kept.ok.any():
        return []
    published = results.traces.get("baseline")
    rows = []
    for name in names:
        values = kept[name][kept.ok]
        ends, band, inside = tuple(np.quantile(values, [0.025, 0.975])), NONE, NONE
        if name in observed:
            value, tolerance = observed[name]
            band = span(value - tolerance, value + tolerance)
            inside = percent(float(np.mean(np.abs(values - value) <= tolerance)))
        rows.append([label(name, unit_of(results, name)), band, span(*ends), inside])
        if published:
            rows[-1].append(number(published[name][0], like=ends))
    header = ["Output", "Observed band", "Middle 95% of runs", "Runs in the band"]
    caption = f"The {kept.ok.sum():,} fresh runs that succeeded in the kept region."
    return [Table(caption, header + ["Published model"] * bool(published), rows)]


def _figure(results: Results, names: Sequence[str]) -> Figure:
    groups = {str(wave.number): wave.runs for wave in results.waves}
    colours = list(drawing.wave_colours(len(groups)))
    if kept := runs_in_region(results):
        groups["K"] = kept
        colours.append(drawing.BLUE)
    published, observed = results.traces.get("baseline"), bands(results)
    values = {name: [runs[name][runs.ok] for runs in groups.values()] for name in names}
    marks = {name: published[name] if published else np.empty(0) for name in names}
    scales = {name: _scale(values[name], observed.get(name), marks[name]) for name in names}
    key: list[Patch | Line2D] = [Patch(label="Observed band", **drawing.BAND)]
    if published:
        key.append(Line2D([], [], color="black", linestyle="--", label="Published model"))
    if any(
        np.abs(scales[name].position(np.concatenate(values[name])) - 0.5).max(initial=0) > 0.5
        for name in names
    ):
        key.append(Line2D([], [], linestyle="", marker="^", color="black", label="Runs off the scale"))

    columns = 2 if len(names) in (2, 4) else 3
    size = (4.8, 2.8) if len(names) == 1 else (drawing.WIDTH / columns, 2.2 if columns == 2 else 1.9)
    left = max(scale.label_width() for scale in scales.values()) + 0.45
    figure, panels = drawing.panels(len(names), columns, size, left=left, top=0.15, key=key)
    ticks = list(enumerate(groups))[:: -(len(groups) // 10 + 1)]
    for axes, name in zip(panels, names, strict=True):
        for position, (part, colour) in enumerate(zip(values[name], colours, strict=True)):
            _strip(axes, position, part, scales[name], colour)
        if name in observed:
            value, tolerance = observed[name]
            axes.axhspan(value - tolerance, value + tolerance, **drawing.BAND)
        for mark in marks[name][np.isfinite(marks[name])]:
            axes.plot([-1, len(groups)], [mark, mark], color="black", linestyle="--", linewidth=0.8)
        axes.set_xticks(*zip(*ticks, strict=True))
        axes.set(xlim=(-0.6, len(groups) - 0.4), xlabel="Wave")
        scales[name].apply(axes, "y", label=label(name, unit_of(results, name)))
    return figure


def _scale(groups: Sequence[FloatArray], band: tuple[float, float] | None, marks: FloatArray) -> Scale:
    values = np.concatenate([*groups, marks])
    if band is None:
        return Scale.around(values)
    value, tolerance = band
    last = next((group for group in reversed(groups) if len(group)), np.array([value]))
    low, high = np.quantile(last, [0.02, 0.98])
    reach = _REACH * tolerance
    shown = np.clip(values, min(low, value) - reach, max(high, value) + reach)
    return Scale.around([*shown, value - tolerance, value + tolerance])


def _strip(axes: Axes, position: int, values: FloatArray, scale: Scale, colour: object) -> None:
    shown = drawing.thinned(values)
    axes.plot(position + drawing.jitter(len(shown), 0.6), shown, color=colour, **drawing.DOTS)
    for beyond, edge, marker in (
        (values > scale.high, scale.high, "^"),
        (values < scale.low, scale.low, "v"),
    ):
        if beyond.any():
            axes.plot(position, edge, marker, color="black", clip_on=False)
