"""Why a region is empty."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import bands, matching_summary, unit_of
from cardiuq.report.wording import label, listed, number, span
from cardiuq.store.results import Results


def build(results: Results) -> Section | None:
    summary = matching_summary(results)
    if summary["stopped"] != "empty":
        return None
    if not summary["conflicts"]:
        return Section("Conflicts", findings=[Finding("Nothing was kept.", summary["explanation"])])
    blocks: list[Block] = [_table(results)]
    if pairs := [group for group in summary["conflicts"] if len(group) == 2][:6]:
        caption = "Pairs of observations that conflict. A run would have to lie in the box to match both."
        blocks.append(Plot("conflicts", _figure(results, pairs), caption))
    findings = [
        Finding(
            "Nothing was kept: no part of the prior was found to match the data.", summary["explanation"]
        ),
        Finding(
            "What to check.",
            "The observations' values and units; whether the priors are wide enough, and cover the "
            "parameters that matter; and whether the discrepancies allow for what the model lacks. If all "
            "are sound, this model cannot reproduce these data.",
        ),
    ]
    return Section("Conflicts", blocks, findings)


def _table(results: Results) -> Table:
    survey, groups = results.waves[-1].survey, matching_summary(results)["conflicts"]
    rows = []
    for name, (value, tolerance) in bands(results).items():
        found, band = survey.sel(output=name), (value - tolerance, value + tolerance)
        group: list[str] = next((group for group in groups if name in group), [])
        others = [other for other in group if other != name]
        rows.append(
            [
                label(name, unit_of(results, name)),
                span(*band),
                span(float(found["reach_low"]), float(found["reach_high"])),
                number(float(found["closest"]), like=band),
                f"conflicts with {listed(others)}" if others else "out of reach" if group else "can be met",
            ]
        )
    header = ["Output", "Needed", "All runs gave", "Closest run", "Verdict"]
    return Table(
        "What each observation needs, and what the simulator gave. Each conflict has its own closest run.",
        header,
        rows,
    )


def _figure(results: Results, pairs: list[list[str]]) -> Figure:
    colours, observed = drawing.wave_colours(len(results.waves)), bands(results)
    key = [*drawing.wave_key(len(results.waves)), Patch(label="Matches both", **drawing.BAND)]
    size = (4.6, 3.4) if len(pairs) == 1 else (3.6, 2.8)
    figure, panels = drawing.panels(len(pairs), 2, size, left=1.0, bottom=0.55, top=0.1, key=key)
    for axes, names in zip(panels, pairs, strict=True):
        points = [
            np.column_stack([wave.runs[name] for name in names])[wave.runs.ok] for wave in results.waves
        ]
        value, tolerance = np.transpose([observed[name] for name in names])
        for part, colour in zip(points, colours, strict=True):
            axes.plot(*drawing.thinned(part).T, color=colour, **drawing.DOTS)
        axes.add_patch(Rectangle(value - tolerance, *2 * tolerance, **drawing.BAND))
        axes.add_line(Line2D(*value[:, None], marker="+", color=drawing.VERMILION))
        everything = np.vstack([*points, value - tolerance, value + tolerance])
        for axis, name, values in zip(drawing.XY, names, everything.T, strict=True):
            Scale.around(values).apply(axes, axis, label=label(name, unit_of(results, name)))
    return figure
