"""The region seen through each pair of parameters."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Plot, Section
from cardiuq.report.constraints import constraints
from cardiuq.report.drawing import Scale
from cardiuq.report.pair_plot import density_layer, implausibility_layer, pair_plot
from cardiuq.report.study_facts import draws, published_point, unit_of
from cardiuq.report.wording import TIMES, label, number
from cardiuq.store.results import Results

_MOST_DRAWN = 12
_UPPER_BOUND = "It comes from a search of the emulators, so the true minimum may be lower."


def build(results: Results) -> Section:
    if len(results.space) == 1:
        caption = f"The least implausibility found in each step of the parameter's range. {_UPPER_BOUND}"
        caption += " Values beyond the axis are drawn at its end."
        return Section("Implausibility", [Plot("implausibility", _profile(results), caption)])
    empty, published = results.nroy is None, published_point(results)
    sample = results.waves[-1].survey["point"].values if empty else draws(results)
    shown = _most_telling(results, sample)
    names = [results.space.names[index] for index in shown]
    labels = [label(name, unit_of(results, name)) for name in names]
    projections = results.projections.sel(parameter=names, row=names, column=names)
    scales, mark = _scales(projections), None if published is None else published[shown]
    layers = [implausibility_layer(projections["minimum_implausibility"].values, results.matching.threshold)]
    if not empty:
        depth = projections["optical_depth"].values
        layers.insert(0, density_layer(depth, "Optical depth"))
    figure = pair_plot(labels, scales, layers, sample=sample[:, shown], mark=mark)
    blocks: list[Block] = [Plot("pairs", figure, _caption(results, len(shown)))]

    close = [
        Scale.around(sample[:, i], log=scale.log, margin=0) for i, scale in zip(shown, scales, strict=True)
    ]
    widths = [
        np.ptp(whole.position([part.low, part.high])) for whole, part in zip(scales, close, strict=True)
    ]
    if not empty and (min(widths) < 0.25 or len(shown) <= 3):
        layer = density_layer(cell_shares(sample[:, shown], close), "Share of the draws in a cell")
        caption = (
            "The kept region from close up. Each axis spans only the draws, and grey cells hold none of them."
        )
        figure = pair_plot(labels, close, [layer], sample=sample[:, shown], mark=mark)
        blocks.append(Plot("region", figure, caption))
    return Section("Pairs of parameters", blocks)


def _caption(results: Results, n_shown: int) -> str:
    least = (
        "the least implausibility found over all other parameters, in orange where it is above "
        f"{number(results.matching.threshold)}. {_UPPER_BOUND}"
    )
    if results.nroy is None:
        caption = (
            f"Minimum implausibility for each pair of parameters. Each cell shows {least} On the diagonal "
            "are histograms of the least implausible points."
        )
    else:
        caption = (
            "Optical depth and minimum implausibility for each pair of parameters. Below the diagonal: the "
            "prior probability of being kept, given the two values; grey cells hold no draw. On it: "
            f"histograms of the kept values. Above it: {least}"
        )
    pairs = results.projections["minimum_implausibility"].values
    if np.isinf(pairs).any():
        caption += " An implausibility is grey where no point was found at which the simulator should work."
    if published_point(results) is not None:
        caption += (
            f" White dots and black lines mark the published model, and {TIMES} a multiple of its value."
        )
    if n_shown < len(results.space):
        caption += (
            f" Of {len(results.space)} parameters, the {n_shown} that the data bear on most are shown; "
            "projections.nc holds every pair."
        )
    return caption


def _most_telling(results: Results, sample: FloatArray) -> list[int]:
    """Choose the parameters to draw. For an empty region, `sample` holds the least implausible points."""
    if len(results.space) <= _MOST_DRAWN:
        return list(range(len(results.space)))
    found = constraints(results.space, sample)
    freedom = [each.prior_share * np.sqrt(max(1 - each.tie, 0)) for each in found]
    return sorted(np.argsort(freedom)[:_MOST_DRAWN].tolist())


def _scales(projections: xr.Dataset) -> list[Scale]:
    edges, logs = projections["edges"].values, projections["log"].values
    return [Scale(row[0], row[-1], bool(log)) for row, log in zip(edges, logs, strict=True)]


def cell_shares(sample: FloatArray, scales: list[Scale]) -> FloatArray:
    """Return the share of `sample` in each cell of each pair, (n, n, n_bins, n_bins)."""
    n_bins = 32 if len(scales) == 2 else 16
    positions = np.array([scale.position(values) for scale, values in zip(scales, sample.T, strict=True)])
    bins = np.clip(positions * n_bins, 0, n_bins - 1).astype(int)
    counts = [[np.bincount(row * n_bins + column, minlength=n_bins**2) for column in bins] for row in bins]
    return np.reshape(counts, (len(bins), len(bins), n_bins, n_bins)) / len(sample)


def _profile(results: Results) -> Figure:
    projections, name, threshold = results.projections, results.space.names[0], results.matching.threshold
    least = projections["marginal_minimum"].values[0]
    key = [
        Line2D([], [], color=drawing.BLUE, label="Emulators' minimum"),
        Line2D([], [], color="black", label="Audit's runs", **drawing.DOTS),
        Line2D([], [], color=drawing.VERMILION, label="Threshold"),
    ]
    figure, (axes,) = drawing.panels(1, 1, (4.8, 2.7), left=0.9, bottom=0.55, top=0.1, key=key)
    scale = Scale.around(
        np.append(np.maximum(least, threshold / 10), [threshold / 3, threshold * 3]), log=True
    )
    shown = np.where(np.isfinite(least), np.maximum(least, scale.low), np.nan)
    axes.stairs(
        shown, projections["edges"].values[0], baseline=None, color=drawing.BLUE, linewidth=1.5, clip_on=False
    )
    runs, truth = results.audit_runs, results.audit["true_implausibility"].values
    axes.plot(
        runs.points[runs.ok], np.clip(truth[runs.ok], scale.low, scale.high), color="black", **drawing.DOTS
    )
    axes.axhline(threshold, color=drawing.VERMILION)
    _scales(projections)[0].apply(axes, "x", label=label(name, unit_of(results, name)))
    scale.apply(axes, "y", label="Implausibility")
    return figure
