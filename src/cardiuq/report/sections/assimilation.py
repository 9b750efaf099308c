"""The parameters as a filter followed them from beat to beat, and how well it foresaw each beat."""

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing, posterior_blocks, posterior_plots
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.posterior_blocks import known, titled
from cardiuq.report.posterior_plots import Bands
from cardiuq.report.sections.assumptions import priors_table
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import NONE, count, listed, percent, span, with_unit
from cardiuq.store.results import Results

NAME = "assimilation"
_FILTERS = {"particle": "A particle filter", "ensemble_kalman": "An ensemble Kalman filter"}


def build(results: Results) -> Section:
    analysis, own = results.assimilation, posterior_blocks.own_results(results, NAME)
    summary, filtered, forecast = analysis.summary, analysis.groups["filtered"], analysis.groups["forecast"]
    level, drifting = percent(summary["level"]), list(results.section(NAME)["drift"])
    parameters = {
        titled(own, name): Bands(
            "Beat", {"Estimate": _rows(filtered.sel(parameter=name), "mean", "low", "high")}
        )
        for name in own.space.names
    }
    outputs = {}
    for name in summary["forecast"]:
        each = forecast.sel(output=name)
        foreseen = _rows(each, "mean", "low", "high")[:, 1 if each.sizes["beat"] > 2 else 0 :]
        outputs[titled(own, name)] = Bands("Beat", {"Forecast": foreseen}, _rows(each, "observed"))
    rows = [
        [
            titled(own, name),
            NONE if each["coverage"] is None else percent(each["coverage"]),
            known(each["rmse"]),
        ]
        for name, each in summary["forecast"].items()
    ]
    blocks: list[Block] = [
        f"{_FILTERS[summary['filter']]} of {summary['members']:,} members took in "
        f"{count(summary['beats'], 'beat')}. "
        + (f"{listed(drifting)} may drift from beat to beat. " if drifting else "No parameter may drift. ")
        + posterior_blocks.effort(summary),
        *summary["notes"],
        Plot(
            "filtered",
            posterior_plots.band_figure(parameters),
            f"Each parameter's mean and {level} interval, given the beats so far.",
        ),
        Plot(
            "forecasts",
            posterior_plots.band_figure(outputs),
            f"Each measurement as it was foreseen from the earlier beats, with its {level} interval.",
        ),
        Table("The forecasts.", ["Output", f"Covered by the {level} intervals", "RMSE"], rows),
        posterior_blocks.parameter_table(own, summary["parameters"], "The parameters after the last beat."),
        priors_table(own, own.space.names),
    ]
    last = [
        f"{name}, {with_unit(span(each['q05'], each['q95']), unit_of(own, name))}"
        for name, each in summary["parameters"].items()
    ]
    finding = Finding("After the last beat.", f"90% intervals: {'; '.join(last[:8])}.")
    return Section("Assimilation", blocks, [*posterior_blocks.cautions(summary["notes"]), finding])


def _rows(series: xr.Dataset, *names: str) -> FloatArray:
    rows = np.vstack([np.arange(1, series.sizes["beat"] + 1), *(series[name].values for name in names)])
    return drawing.thinned(rows.T, 1000).T
