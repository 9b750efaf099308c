"""How uncertain the outputs are."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cardiuq.config.forward import CHANGE, FAILED, IS
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.report import distribution_plots, drawing, forward_blocks
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.forward_blocks import MOST_DRAWN, output_label, output_unit, with_interval
from cardiuq.report.sections.assumptions import priors_table, target
from cardiuq.report.study_facts import unit_of
from cardiuq.report.trace_plot import BAND_COLOUR, MOST_TRACES, Curves, trace_figure
from cardiuq.report.wording import NONE, count, label, listed, number, percent, span, with_unit
from cardiuq.sensitivity.analysis import Analysis
from cardiuq.sensitivity.screen import is_constant
from cardiuq.store.results import Results
lazy from cardiuq.emulate.storage import emulators_from_dataset

NAME, TITLE = "propagation", "Propagation"
_MOST_QUANTILES = 7
_SOURCES = {
    "prior": "the priors",
    "region": "the region that history matching kept",
    "posterior": "the posterior",
}


def build(results: Results) -> Section:
    analysis, own = results.propagation, forward_blocks.own_results(results, NAME)
    if (figures := analysis.statistics) is None:
        return Section(TITLE, findings=[Finding("Nothing was propagated.", "The region is empty.")])
    runs = forward_blocks.own_runs(results, NAME)
    samples = {name: _finite(analysis.dataset[name].values) for name in figures["output"].values.tolist()}
    varied = {name: values for name, values in samples.items() if _varies(own, name, values)}
    notes, cautions = forward_blocks.doubts(figures, "prediction")
    blocks = [
        *_inputs(results, own, analysis),
        _outputs(own, figures),
        *notes,
        *_dose_response(own, samples),
        *_histograms(own, varied),
        *_events(own, figures),
        *_bands(own, analysis),
        *_one_input(results, own, analysis, runs),
        _errors(own, figures),
        *_closed_form(own, figures),
        *forward_blocks.emulator_blocks(own, NAME, analysis.emulators),
        *forward_blocks.failure_blocks(own, NAME, runs),
    ]
    return Section(TITLE, blocks, [*cautions, *_findings(own, figures, varied)])


def _finite(values: FloatArray) -> FloatArray:
    return values[np.isfinite(values)]


def _varies(own: Results, name: str, values: FloatArray) -> bool:
    return len(values) > 1 and not is_constant(values) and not forward_blocks.is_mark(own, name)


def _inputs(results: Results, own: Results, analysis: Analysis) -> list[Block]:
    summary, given = analysis.summary, results.spec.given.get(NAME, {}).get("parameters", [])
    rest = [name for name in own.space.names if name not in given]
    origin = _source(results.section(NAME)["inputs"])
    origin += f", with {listed(rest)} from the prior," * bool(given and rest)
    emulated = results.section(NAME)["emulator"] != "none"
    route = f"put through emulators of {summary['runs']:,} runs" if emulated else "simulated"
    text = f"{count(summary['samples'], 'draw')} from {origin} were {route}."
    blocks: list[Block] = [text + forward_blocks.how_run(results, NAME)]
    blocks += [_given(own, analysis.dataset, given)] if given else []
    return blocks + ([priors_table(own, rest)] if rest else [])


def _source(inputs: str | dict[str, str]) -> str:
    if isinstance(inputs, str):
        return _SOURCES[inputs]
    if inputs["table"]:
        return Path(inputs["table"]).name
    return f"the region kept in {Path(inputs['results']).name}"


def _given(own: Results, samples: xr.Dataset, names: list[str]) -> Table:
    rows = []
    for name in names:
        low, median, high = np.quantile(samples[name].values, [0.025, 0.5, 0.975])
        rows.append([label(name, unit_of(own, name)), number(median), span(low, high), target(own, name)])
    columns = 4 if any(row[3] != NONE for row in rows) else 3
    header = ["Parameter", "Median", "Middle 95%", "Acts on"][:columns]
    return Table("The given draws, which keep their dependence.", header, [row[:columns] for row in rows])


def _outputs(own: Results, figures: xr.Dataset) -> Table:
    shown = drawing.thinned(np.arange(figures.sizes["probability"], dtype=float), _MOST_QUANTILES).astype(int)
    failed, rows = bool(figures["failed"].any()), []
    for name in figures["output"].values:
        one = figures.sel(output=name)
        quantiles = one["quantile"].values[shown]
        spread = (quantiles.min(), quantiles.max())
        digits = 4 if spread[1] > spread[0] else 5
        cells = [number(value, digits, like=spread) for value in (one["mean"].item(), *quantiles)]
        cells.insert(1, number(one["sd"].item()))
        rows.append([output_label(own, name), *cells, *[percent(one["failed"].item())] * failed])
    header = [
        "Output",
        "Mean",
        "sd",
        *(f"{100 * level:g}%" for level in figures["probability"].values[shown]),
    ]
    caption = "Each output's mean, standard deviation and quantiles" + (
        ", among the runs that gave it." if failed else "."
    )
    return Table(caption, header + ["Failed"] * failed, rows)


def _errors(own: Results, figures: xr.Dataset) -> Table:
    rows = []
    for name in figures["output"].values:
        one = figures.sel(output=name)
        intervals = [
            with_interval(*(one[key + end].item() for end in ("", "_low", "_high"))) for key in ("mean", "sd")
        ]
        errors = [number(one[f"mean_{source}_error"].item(), 2) for source in ("sampling", "emulator")]
        rows.append([output_label(own, name), *intervals, *errors])
    header = [
        "Output",
        "Mean (95% interval)",
        "sd (95% interval)",
        "Mean's error from sampling",
        "and from the emulator",
    ]
    return Table("How well the means and standard deviations are known", header, rows, folded=True)


def _closed_form(own: Results, figures: xr.Dataset) -> list[Block]:
    if "closed_form_mean" not in figures:
        return []
    columns = (
        figures[key].values
        for key in ("output", "closed_form_mean", "closed_form_mean_sd", "closed_form_variance")
    )
    rows = [
        [output_label(own, name), number(mean, 5), number(error, 2), number(np.sqrt(variance), 4)]
        for name, mean, error, variance in zip(*columns, strict=True)
    ]
    caption = (
        "The Gaussian process's own moments for normal inputs, in closed form (Oakley and O'Hagan, 2002)."
    )
    return [Table(caption, ["Output", "Mean", "The mean's sd", "sd"], rows)]


def _histograms(own: Results, varied: dict[str, FloatArray]) -> list[Block]:
    if not varied:
        return []
    shown = {output_label(own, name): values for name, values in list(varied.items())[:MOST_DRAWN]}
    caption = "The distribution of each output that varies. The outermost 0.1% at each end may be cut off."
    caption += f" The first {MOST_DRAWN} of {len(varied)} are shown." * (len(varied) > MOST_DRAWN)
    return [Plot("distributions", distribution_plots.histograms(shown), caption)]


def _dose_response(own: Results, samples: dict[str, FloatArray]) -> list[Block]:
    """Draw each biomarker over the protocols that differ in nothing but a drug's concentration."""
    series: dict[tuple[str, str], dict[float, str]] = defaultdict(dict)
    for title, protocol in own.spec.settings["simulator"].get("protocols", {}).items():
        if (drug := protocol.get("drug")) and not isinstance(drug["concentration"], str):
            for name in (name for name in samples if name.startswith(f"{title}.") and len(samples[name])):
                alike = repr(protocol | {"drug": drug["blocks"]})
                series[alike, name.partition(".")[2]][drug["concentration"]] = name
    curves, several = {}, len({alike for alike, _ in series}) > 1
    for (alike, marker), names in series.items():
        if len(names) > 1 and (alike, marker + CHANGE) not in series:
            first = names[min(names)]
            title = label(marker + f", {first.partition('.')[0]} on" * several, output_unit(own, first))
            curves[title] = {dose: samples[names[dose]] for dose in sorted(names)}
    if not curves:
        return []
    figure = distribution_plots.dose_response(dict(list(curves.items())[:8]))
    caption = (
        "Response to the drug, among the runs that gave each output. Concentration is in the IC50s' unit."
    )
    return [Plot("dose_response", figure, caption)]


def _condition(own: Results, event: xr.Dataset) -> str:
    name = event["event_output"].item()
    if name == event["event"].item() and forward_blocks.is_mark(own, name):
        return "the run fails" + f" by {name.removeprefix(IS)}" * (name != FAILED)
    limits = {side: event[f"event_{side}"].item() for side in ("above", "below")}
    bounds = " and ".join(
        f"{side} {number(limit, 6)}" for side, limit in limits.items() if np.isfinite(limit)
    )
    return f"{name} {with_unit(bounds, output_unit(own, name))}"


def _chance(event: xr.Dataset) -> str:
    value, low, high = (event[f"event_probability{end}"].item() for end in ("", "_low", "_high"))
    return f"{percent(value)} ({percent(low)} to {percent(high)})" if np.isfinite(value) else NONE


def _each_event(figures: xr.Dataset) -> dict[str, xr.Dataset]:
    return (
        {name: figures.sel(event=name) for name in figures["event"].values.tolist()}
        if "event" in figures.sizes
        else {}
    )


def _events(own: Results, figures: xr.Dataset) -> list[Block]:
    columns = 4 if figures["failed"].any() else 3
    rows = [
        [
            name,
            _condition(own, event),
            _chance(event),
            " to ".join(percent(event[key].item()) for key in ("event_least", "event_most")),
        ][:columns]
        for name, event in _each_event(figures).items()
    ]
    header = ["Event", "Condition", "Probability (95% interval)", "With failures as no, to as yes"]
    return [Table("Events.", header[:columns], rows)] if rows else []


def _bands(own: Results, analysis: Analysis) -> list[Block]:
    if not analysis.traces:
        return []
    levels = next(iter(analysis.traces.values()))["probability"].values
    order = np.argsort(levels)
    pairs = [order[[index, -1 - index]] for index in range(min(len(order) // 2, 2))]
    curves = {
        name: Curves(
            trace["time_ms"].values,
            trace["mean"].values if 0.5 not in levels else trace["quantile"].sel(probability=0.5).values,
            trace["mean"].attrs["units"].replace("unknown", ""),
            [trace["quantile"].transpose("probability", ...).values[pair] for pair in pairs],
        )
        for name, trace in analysis.traces.items()
    }
    key = [
        Line2D([], [], color=drawing.BLUE, label="Median" if 0.5 in levels else "Mean"),
        *(
            Patch(facecolor=colour, label=f"{100 * levels[pair[0]]:g}% to {100 * levels[pair[1]]:g}%")
            for pair, colour in zip(pairs, (BAND_COLOUR, (drawing.SKY, 0.64)), strict=False)
        ),
    ]
    caption = (
        "Bands on the traces. They are taken at each time, so a line need not be the trace of any one run."
    )
    caption += f" The first {MOST_TRACES} of {len(curves)} are shown." * (len(curves) > MOST_TRACES)
    return [Plot("trace_bands", trace_figure(curves, key), caption)]


def _one_input(results: Results, own: Results, analysis: Analysis, runs: Runs) -> list[Block]:
    if analysis.emulators is None or len(own.space) > 1 or NAME in results.spec.given:
        return []

    [name], outputs = own.space.names, {}
    inputs = analysis.dataset[name].values
    ends = [*np.quantile(inputs, [0.0005, 0.9995]), *runs.points[:, 0]]
    grid = np.linspace(min(ends), max(ends), 200)
    for output, emulator in list(emulators_from_dataset(analysis.emulators).items())[:4]:
        mean, variance = emulator.predict(own.space.to_scaled(grid[:, None]))
        if output in runs.outputs and np.isfinite(mean + variance).all():
            samples = _finite(analysis.dataset[output].values)
            outputs[output_label(own, output)] = distribution_plots.Emulated(
                mean, np.sqrt(variance), runs[output], samples
            )
    if not outputs:
        return []
    figure = distribution_plots.emulator_curves(
        label(name, unit_of(own, name)), grid, runs.points[:, 0], inputs, outputs
    )
    return [
        Plot(
            "emulator_curves",
            figure,
            "The input's distribution, carried through the emulator to the output's.",
        )
    ]


def _findings(own: Results, figures: xr.Dataset, varied: dict[str, FloatArray]) -> list[Finding]:
    findings = []
    names = [name for name in varied if name + CHANGE not in varied]
    ranges = [
        f"{name} is {with_unit(span(*np.quantile(varied[name], [0.025, 0.975])), output_unit(own, name))}"
        for name in names
    ]
    fixed = [
        f"{name} is {with_unit(number(mean, 4), output_unit(own, name))}"
        for name, mean in zip(figures["output"].values.tolist(), figures["mean"].values, strict=True)
        if name not in varied and np.isfinite(mean) and not forward_blocks.is_mark(own, name)
    ]
    sentences = [f"In the middle 95% of draws, {listed(ranges, most=6)}."] * bool(ranges)
    sentences += [f"In every draw, {listed(fixed, most=4)}."] * bool(fixed)
    if sentences:
        findings.append(Finding("The predictions.", " ".join(sentences)))
    if chances := [f"{name}, {_chance(event)}" for name, event in _each_event(figures).items()]:
        findings.append(
            Finding("The chance of each event.", f"With its 95% interval: {'; '.join(chances[:8])}.")
        )
    if (worst := figures["failed"].max().item()) > 0:
        lacking = listed(figures["output"].values[figures["failed"].values > 0].tolist(), most=4, last="or")
        text = f"Up to {percent(worst)} of them gave no {lacking}, and the figures describe only the rest."
        findings.append(Finding("Some propagated runs failed.", text, caution=worst > 0.01))
    return findings
