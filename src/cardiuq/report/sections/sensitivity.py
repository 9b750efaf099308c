"""Which inputs make the outputs uncertain."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from cardiuq.report import forward_blocks, index_plots
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.forward_blocks import output_label
from cardiuq.report.sections.assumptions import priors_table
from cardiuq.report.wording import NONE, count, listed, number, percent
from cardiuq.sensitivity.analysis import Analysis
from cardiuq.store.results import Results

NAME, TITLE = "sensitivity", "Sensitivity"
_MOST_PANELS, _MOST_TRACES, _MOST_PAIRS, _MOST_ROWS = 18, 4, 15, 3000
_SOBOL = {"first_order": "First-order", "total": "Total"}
_MORRIS = {"sigma": "Standard deviation (sigma)", "mu_star": "Mean size (mu*)"}
_REGRESSION = {
    "regression": "Standardised regression",
    "partial_rank_correlation": "Partial rank correlation",
}
_RANKED_BY = {
    "sobol": "total index",
    "morris": "mean size of effect",
    "regression": "partial rank correlation",
}
_METHODS = {
    "sobol": (
        _SOBOL,
        "Share of the variance",
        "A first-order index is the share of an output's variance that one input causes alone. The total "
        "index adds its interactions with the others.",
    ),
    "morris": (
        _MORRIS,
        "Elementary effect",
        "Morris screening moves one input at a time. A large mean size marks an input that matters, and a "
        "large standard deviation one whose effect is curved or depends on the others.",
    ),
    "regression": (
        _REGRESSION,
        "Coefficient",
        "Regression coefficients give the direction and strength of each input's trend. They miss an "
        "effect that rises and falls, so trust them only where R² is near 1.",
    ),
}


def build(results: Results) -> Section:
    analysis, own = results.sensitivity, forward_blocks.own_results(results, NAME)
    method, runs = results.section(NAME)["method"], forward_blocks.own_runs(results, NAME)
    indices = analysis.dataset.isel(output=np.flatnonzero(analysis.dataset["status"].values == "ok"))
    route = "emulators of " * (analysis.emulators is not None) + count(len(runs), "run")
    notes, findings = forward_blocks.doubts(analysis.dataset, "sensitivity")
    blocks: list[Block] = [
        f"{_METHODS[method][2]} These figures come from {route}, and hold for the priors below."
        + forward_blocks.how_run(results, NAME),
        priors_table(own, own.space.names),
        *notes,
    ]
    if indices.sizes["output"]:
        blocks += [*_figures(own, indices, method), *_by_output(indices, method), *_interactions(indices)]
        blocks += _over_time(analysis)
        if method != "regression":
            blocks.append(_table(indices, _METHODS[method][0], "Every index, with its 95% interval"))
        if "regression" in indices:
            measures = _REGRESSION | {"rank_correlation": "Rank correlation"}
            blocks.append(_table(indices, measures, "Regression and rank correlation"))
        findings += [_drivers(indices, method), *_fixable(results, analysis)]
    blocks += forward_blocks.emulator_blocks(own, NAME, analysis.emulators)
    blocks += forward_blocks.failure_blocks(own, NAME, runs)
    return Section(TITLE, blocks, findings)


def _figures(own: Results, indices: xr.Dataset, method: str) -> list[Block]:
    measures, axis, _ = _METHODS[method]
    shown, n_outputs = indices.isel(output=slice(_MOST_PANELS)), indices.sizes["output"]
    names = shown["output"].values.tolist()
    titles = [output_label(own, name) for name in names]
    cut = f" The first {_MOST_PANELS} outputs of {n_outputs} are shown." * (n_outputs > _MOST_PANELS)
    many = f" The {index_plots.MOST_ROWS} inputs that matter most are shown." * (
        len(own.space) > index_plots.MOST_ROWS
    )
    blocks: list[Block] = []
    if method == "sobol" and n_outputs > 1:
        caption = "Total indices, in percent of each output's variance."
        blocks.append(Plot("total_indices", index_plots.heat_map(indices["total"]), caption))
    if method == "regression":
        names = [f"{name}, R² {fit:.2f}" for name, fit in zip(names, shown["r_squared"].values, strict=True)]
    bars = index_plots.interval_bars(shown, titles if method == "morris" else names, measures, axis)
    blocks.append(Plot("indices", bars, f"Each input's effect, with 95% intervals.{cut}{many}"))
    if "main_effect" in indices and np.isfinite(shown["main_effect"]).any():
        shares = own.space.probabilities(indices["main_effect_at"].transpose("level", "parameter").values).T
        caption = "Main effects: each output's mean when one input is held at a value, with 95% intervals."
        caption += " The inputs that matter most are shown." * (len(own.space) > len(index_plots.COLOURS))
        blocks.append(Plot("main_effects", index_plots.main_effects(shown, titles, shares), caption + cut))
    return blocks


def _cell(dataset: xr.Dataset, name: str, at: tuple[int, ...]) -> str:
    value, low, high = (dataset[name + end].values[at] for end in ("", "_low", "_high"))
    if not np.isfinite(value):
        return NONE
    write = (lambda each: number(each)) if name in _MORRIS else (lambda each: number(round(each, 3) + 0.0))
    return f"{write(value)} ({write(low)} to {write(high)})"


def _table(indices: xr.Dataset, measures: Mapping[str, str], caption: str) -> Table:
    indices = indices.transpose("output", "parameter", ...)
    outputs, parameters = indices["output"].values, indices["parameter"].values
    places = list(np.ndindex(len(outputs), len(parameters)))
    rows = [
        [outputs[i], parameters[j], *(_cell(indices, name, (i, j)) for name in measures)]
        for i, j in places[:_MOST_ROWS]
    ]
    caption += f" (the first {_MOST_ROWS:,}; sensitivity.nc has all)" * (len(places) > _MOST_ROWS)
    return Table(caption, ["Output", "Input", *measures.values()], rows, folded=True)


def _interactions(indices: xr.Dataset) -> list[Block]:
    if "second_order" not in indices:
        return []
    indices = indices.transpose("output", "parameter", "partner", ...)
    size = np.triu(np.nan_to_num(indices["second_order"].values), 1)
    clear = np.argwhere((size >= 0.01) & (indices["second_order_low"].values > 0))
    largest = sorted(map(tuple, clear), key=lambda at: -size[at])[:_MOST_PAIRS]
    outputs, names = indices["output"].values, indices["parameter"].values
    rows = [
        [outputs[k], f"{names[i]} and {names[j]}", _cell(indices, "second_order", (k, i, j))]
        for k, i, j in largest
    ]
    caption = (
        "The largest interactions: second-order indices of at least 0.01 whose interval lies above zero."
    )
    return [Table(caption, ["Output", "Inputs", "Index (95% interval)"], rows)] if rows else []


def _over_time(analysis: Analysis) -> list[Block]:
    traces = {name: trace for name, trace in analysis.traces.items() if np.isfinite(trace["total"]).any()}
    if not traces:
        return []
    caption = "Indices over time, with 95% intervals. In a gap the trace does not vary, or no index is known."
    caption += f" The first {_MOST_TRACES} traces of {len(traces)} are shown." * (len(traces) > _MOST_TRACES)
    return [
        Plot("indices_over_time", index_plots.over_time(dict(list(traces.items())[:_MOST_TRACES])), caption)
    ]


def _leading(indices: xr.Dataset, method: str) -> dict[str, str]:
    """Name, for each output, up to three inputs whose effect is at least a fifth of the largest."""
    measure = list(_METHODS[method][0])[-1]
    sizes, names = indices[measure].transpose("output", "parameter").values, indices["parameter"].values
    write = percent if method == "sobol" else (lambda value: number(value, 2))
    leading = {}
    for output, row in zip(indices["output"].values.tolist(), np.nan_to_num(sizes), strict=True):
        top = [index for index in np.argsort(-np.abs(row))[:3] if abs(row[index]) >= 0.2 * np.abs(row).max()]
        leading[output] = listed([f"{names[index]} ({write(row[index])})" for index in top])
    return leading


def _by_output(indices: xr.Dataset, method: str) -> list[Block]:
    if "negligible" not in indices or indices.sizes["output"] == 1:
        return []
    negligible = indices["negligible"].transpose("output", "parameter").values.astype(bool)
    rows = [
        [output, leading, listed(indices["parameter"].values[idle].tolist(), most=20) or NONE]
        for (output, leading), idle in zip(_leading(indices, method).items(), negligible, strict=True)
    ]
    header = ["Output", f"Leading inputs, by {_RANKED_BY[method]}", "Could be fixed, for this output alone"]
    return [Table("What matters to each output.", header, rows, folded=len(rows) > 24)]


def _drivers(indices: xr.Dataset, method: str) -> Finding:
    clauses = [f"for {output}, {inputs}" for output, inputs in _leading(indices, method).items()]
    more = f" {TITLE} has the other outputs." * (len(clauses) > 6)
    text = f"By {_RANKED_BY[method]}: {'; '.join(clauses[:6])}.{more}"
    return Finding("The inputs that matter most.", text)


def _fixable(results: Results, analysis: Analysis) -> list[Finding]:
    if "fixable" not in analysis.dataset:
        return []
    if not (names := analysis.summary["fixable"]):
        return [Finding("No input could be fixed.", "None is shown to be negligible for every output.")]
    share = percent(results.section(NAME)["negligible"])
    text = (
        f"To the top of its interval, each causes under {share} of the variance of every output that varies."
    )
    return [Finding(f"{listed(names)} could be fixed.", text)]
