"""What the data fix: intervals, weak directions, profiles, slices, and fits from many starts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cardiuq.calibrate.identify.profiles import DROP_95
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.posterior_blocks import cautions, known, titled
from cardiuq.report.posterior_plots import COLOURS, MOST_PANELS
from cardiuq.report.recording_blocks import recording_blocks
from cardiuq.report.wording import count, listed, percent
from cardiuq.store.results import Results

_VERDICTS = {"both": "yes", "below": "only from below", "above": "only from above", "neither": "no"}
_CAPTIONS = {
    "profile": "Profiles: the loss of log likelihood at each value, with the other parameters fitted again. "
    "Below the dotted line is the 95% interval. Marks show where the starts ended.",
    "slice": "Slices: the same loss across the prior, with the other parameters held. Roughness here is the "
    "solver's error; a gap is where the model fails.",
}


def build(results: Results) -> Section:
    analysis = results.identifiability
    sets, notes = analysis.summary["sets"], analysis.summary["notes"]
    blocks: list[Block] = [
        "A parameter is identifiable here if the data alone end its 95% interval on both sides, within the "
        "prior. Intervals take the model to be right, and its errors to be as stated.",
        *notes,
    ]
    for kind, caption in _CAPTIONS.items():
        if f"{kind}_drop" in analysis.groups[next(iter(sets))]:
            figure = _figure(results, {name: analysis.groups[name] for name in sets}, kind)
            blocks.append(Plot(f"{kind}s", figure, caption))
    for name, found in sets.items():
        blocks += _account(results, found)
        blocks += recording_blocks(
            f"fits_{name}", analysis.groups, name, found["traces"], "Equally good fits"
        )
    return Section("Identifiability", blocks, [*cautions(notes), *map(_finding, sets.values())])


def _finding(found: Mapping[str, Any]) -> Finding:
    loose = [name for name, each in found["parameters"].items() if each["bounded"] != "both"]
    source, total = listed(found["data"]), len(found["parameters"])
    if not loose:
        return Finding(f"Every parameter is identifiable from {source}.")
    return Finding(
        f"{len(loose)} of {total} parameters are not identifiable from {source}:", f"{listed(loose)}."
    )


def _account(results: Results, found: Mapping[str, Any]) -> list[Block]:
    source, parameters = listed(found["data"]), found["parameters"]
    weakest = " ".join(f"({k}) {words}." for k, words in enumerate(found["weakest"], start=1))
    blocks: list[Block] = [
        f"Fitting {source}, {found['agreeing']} of {count(found['starts'], 'start')} reached the best fit, "
        f"and {found['as_good']} fit as well within the noise. A finer solver tilts the log likelihood by "
        f"{known(found['solver_tilt'], 2)} within one sd of it. The Fisher information has rank "
        f"{found['rank']} of {len(parameters)}."
        + f" To first order, the largest changes that cost only one sd are these. {weakest}"
        * bool(weakest),
        Table(
            f"What {source} says of each parameter. The sd is from the Fisher information.",
            ["Parameter", "Best fit", "sd", "95% from", "to", "Identifiable"],
            [
                [
                    titled(results, name),
                    known(each["best"], 5),
                    known(each["sd"], 2),
                    *(known(each[end], 5) for end in ("low", "high")),
                    _VERDICTS[each["bounded"]],
                ]
                for name, each in parameters.items()
            ],
        ),
    ]
    rows = [
        [
            percent(each["agreeing"] / found["starts"]),
            titled(results, each["worst"]),
            *(known(each[key][each["worst"]], 4) for key in ("truth", "fit")),
        ]
        for each in found["recoveries"]
    ]
    header = ["Starts that agree", "Worst parameter", "Truth", "Recovered"]
    return blocks + [Table(f"Fits to made-up data like {source}, one truth a row.", header, rows)] * bool(
        rows
    )


def _figure(results: Results, sets: Mapping[str, xr.Dataset], kind: str) -> Figure:
    names = results.space.names[:MOST_PANELS]
    key = [Line2D([], [], color=colour, label=name) for name, colour in zip(sets, COLOURS, strict=False)]
    figure, grid = drawing.panels(
        len(names), 3, (drawing.WIDTH / 3, 1.5), left=0.7, top=0.1, key=key * (len(sets) > 1)
    )
    for axes, name in zip(grid, names, strict=True):
        own = [each.sel(parameter=name) for each in sets.values()]
        values, drops = ([each[f"{kind}_{part}"].values for each in own] for part in ("value", "drop"))
        for each, at, drop, colour in zip(own, values, drops, COLOURS, strict=False):
            axes.plot(at, drop + (kind == "slice"), color=colour)
            if kind == "profile":
                heights = each["log_likelihood"].values
                axes.plot(each["point"].values, heights[0] - heights, "x", color=colour, mew=0.6)
        Scale.around(np.hstack(values), log=results.space.priors[name].log).apply(
            axes, "x", 3, label=titled(results, name)
        )
        if kind == "profile":
            axes.axhline(DROP_95, color="black", linestyle=":")
            Scale(-0.3, 4).apply(axes, "y", 3, label="Loss")
        else:
            Scale.around(np.hstack([1, 10, *drops]) + 1, log=True).apply(axes, "y", 4, label="1 + loss")
    return figure
