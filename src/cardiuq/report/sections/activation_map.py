"""Activation over the whole surface, from the observed times alone."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.surface_maps import Row, limits_of, surface_figure
from cardiuq.report.wording import number
from cardiuq.store.results import Results

_LEAST_COVERAGE = 0.8


def build(results: Results) -> Section:
    analysis, findings = results.activation_map, []
    blocks: list[Block] = [
        "A Gaussian process interpolates the observed activation times along the surface. It knows nothing "
        "of the simulator. Between distant sites it cannot see a line of block, and its speeds are smoothed."
    ]
    for index, (name, summary) in enumerate(analysis.summary["protocols"].items(), start=1):
        maps = analysis.groups[name]
        caption = f"Protocol {name}. Circles are the sites, and triangles where further ones would help most."
        blocks += [
            _model(summary),
            Plot(f"activation{index}", surface_figure(maps, _rows(maps)), caption),
            Plot(
                f"activation{index}_left_out", _left_out(maps), "Each reading, as foreseen without its site."
            ),
        ]
        if proposed := summary["next_sites"]:
            rows = [[str(rank), *(f"{at:.1f}" for at in site)] for rank, site in enumerate(proposed, start=1)]
            blocks.append(Table("Where to measure next.", ["Rank", "x (mm)", "y (mm)", "z (mm)"], rows, True))
        doubtful = summary["left_out_coverage"] < _LEAST_COVERAGE
        lead = (
            f"The activation map of {name} is too sure of itself."
            if doubtful
            else f"Activation under {name}."
        )
        findings.append(Finding(lead, summary["text"], doubtful))
    return Section("Activation map", blocks, findings)


def _model(summary: dict[str, Any]) -> str:
    link = (
        ""
        if summary["link"] is None
        else f" Neighbouring intervals have a correlation of {number(summary['link'])}."
    )
    return (
        f"The correlation length is {number(summary['length'])} mm, the Matérn order "
        f"{summary['smoothness']}, and a reading's error {number(summary['error_sd'], 2)} ms.{link}"
    )


def _rows(maps: xr.Dataset) -> list[Row]:
    """Show the longest interval in full, and the shortest one's times."""
    first, last, sites = maps.isel(interval=0), maps.isel(interval=-1), {"o": maps["site"].values}
    at = [f" at {number(each)} ms" if np.isfinite(each) else "" for each in maps["interval"].values]
    ratio = (first["cv_high"] / first["cv_low"]).values
    rows = [
        Row(f"Activation time{at[0]}: mean (ms)", first["lat"].values, marks=sites),
        Row(
            "Its standard deviation (ms)",
            first["lat_sd"].values,
            "magma",
            marks=sites | {"^": maps["next_site"].values},
        ),
        Row(
            "Conduction velocity: median (mm/ms)",
            first["cv"].values,
            "cividis",
            limits_of(first["cv"].values, 95),
        ),
        Row("Its 95% point over its 5% point (ratio)", ratio, "magma", limits_of(ratio, 99)),
    ]
    return rows + [Row(f"Activation time{at[-1]}: mean (ms)", last["lat"].values)] * (len(at) > 1)


def _left_out(maps: xr.Dataset) -> Figure:
    figure, [axes] = drawing.panels(1, 1, (drawing.WIDTH / 2, 2.8))
    shown = maps.isel(reading=drawing.thinned(np.arange(maps.sizes["reading"])))
    axes.errorbar(
        shown["measured"],
        shown["left_out"],
        1.96 * shown["left_out_sd"],
        fmt="o",
        ms=2.5,
        lw=0.5,
        color=drawing.BLUE,
    )
    middle = float(shown["measured"].mean())
    axes.axline((middle, middle), slope=1, color=drawing.GREY, linewidth=0.6)
    axes.set(xlabel="Measured (ms)", ylabel="Foreseen, with 95% interval (ms)")
    return figure
