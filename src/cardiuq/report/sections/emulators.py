"""How well each wave's emulators predicted runs that they had not seen."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from cardiuq.emulate.kinds import find_kind
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import NONE, count, label, listed, number, percent
from cardiuq.store.results import Results

_MOST_DRAWN = 12
_LIMIT = 6.0  # Standardised errors beyond this are drawn at it.


def build(results: Results) -> Section:
    waves = [wave.emulators for wave in results.waves]
    verdicts = np.array([wave["verdict"].values for wave in waves])
    widened, left_out = (int((verdicts == verdict).sum()) for verdict in ("widened", "left_out"))
    blocks: list[Block] = [
        "Each wave has an emulator for each observed output, tested on runs that it had not seen. One that "
        "proves overconfident has its standard deviation widened, or is left out and rules out nothing in "
        f"that wave. Of {count(verdicts.size, 'emulator')}: {verdicts.size - widened - left_out} valid as "
        f"fitted, {widened} widened, {left_out} left out.",
        _verdicts(waves),
    ]
    if results.section("history_matching")["emulator"] == "auto":
        blocks.append(kinds_table(waves))
    tested = [number for number, wave in enumerate(waves, start=1) if wave.sizes["checked"]]
    if tested:
        blocks += _plots(results, waves, tested[-1])
    blocks.append(_details(waves))

    findings = []
    missing = waves[-1]["output"].values[verdicts[-1] == "left_out"].tolist()
    if missing and results.nroy is not None:
        text = (
            f"No emulator of {listed(missing, last='or')} passed its checks in the last wave, so the region "
            "may hold points that miss. See Emulators."
        )
        findings.append(Finding("Not every observation could be used.", text, caution=True))
    return Section("Emulators", blocks, findings)


def _plots(results: Results, waves: Sequence[xr.Dataset], last: int) -> list[Block]:
    shown = np.sort(np.argsort(-waves[last - 1]["widening"].values, kind="stable")[:_MOST_DRAWN])
    note = f" The {_MOST_DRAWN} most widened are shown." * (waves[0].sizes["output"] > _MOST_DRAWN)
    wave = waves[last - 1].isel(output=shown)
    titles = [label(name, unit_of(results, name)) for name in wave["output"].values]
    return [
        Plot(
            "emulator_predictions",
            prediction_figure(wave, titles, drawing.wave_colours(len(waves))[last - 1]),
            f"Wave {last}'s emulators, predicting each run from all the others. Bars are 95% intervals, "
            f"after any widening, and at most {drawing.MOST_DOTS} runs are drawn.{note}",
        ),
        Plot(
            "emulator_errors",
            _errors([wave.isel(output=shown) for wave in waves]),
            "Standardised errors of every wave, before widening. About 95% should lie in the grey band. "
            "Held-out errors are decorrelated by a pivoted Cholesky factor (Bastos and O'Hagan, 2009). "
            f"Errors beyond ±{_LIMIT:g} are drawn there.{note}",
        ),
    ]


def _verdict(verdict: str, widening: float) -> str:
    return f"widened {number(widening, 2)}-fold" if verdict == "widened" else verdict.replace("_", " ")


def _verdicts(waves: Sequence[xr.Dataset]) -> Table:
    columns = [
        list(map(_verdict, wave["verdict"].values, wave["widening"].values, strict=True)) for wave in waves
    ]
    header = ["Output", *(f"Wave {number}" for number in range(1, len(waves) + 1))]
    return Table(
        "Each emulator's verdict.", header, list(zip(waves[0]["output"].values, *columns, strict=True))
    )


def kinds_table(waves: Sequence[xr.Dataset]) -> Table:
    """Set the kinds of emulator against each other, for each output of each set of emulators."""
    rows, titles = [], {kind: find_kind(kind).title for kind in waves[0]["candidate"].values}
    for index, wave in enumerate(waves, start=1):
        for name in wave["output"].values:
            one = wave.sel(output=name)
            tried = zip(one["candidate_unexplained"].values, one["candidate_score"].values, strict=True)
            fits = [
                NONE if np.isnan(score) else f"{percent(missed)} ({number(score)})" for missed, score in tried
            ]
            verdict = _verdict(one["verdict"].item(), one["widening"].item())
            rows.append([name, *[str(index)] * (len(waves) > 1), *fits, titles[one["kind"].item()], verdict])
    caption = (
        "The share of each output's variance that an emulator misses on runs that it has not seen, and in "
        "brackets its score there: the mean log density, which is better if higher."
    )
    header = ["Output", *["Wave"] * (len(waves) > 1), *titles.values(), "Used", "Verdict"]
    return Table(caption, header, rows, folded=len(rows) > 24)


def _details(waves: Sequence[xr.Dataset]) -> Table:
    rows = []
    for index, wave in enumerate(waves, start=1):
        fields = ("output", "coverage", "mahalanobis", "pivoted_errors", "p_value", "reason")
        for name, coverage, distance, errors, p, reason in zip(
            *(wave[key].values for key in fields), strict=True
        ):
            held = np.isfinite(errors).sum()
            tests = [f"{number(distance)} ({held})", number(p, 2)] if held else [NONE, NONE]
            rows.append([name, str(index), percent(coverage), *tests, reason])
    header = [
        "Output",
        "Wave",
        "In 95% interval",
        "Mahalanobis distance (expected)",
        "p",
        "Why it was changed",
    ]
    return Table("Every emulator's checks, and the reason for each verdict", header, rows, folded=True)


def prediction_figure(wave: xr.Dataset, titles: Sequence[str], colour: object) -> Figure:
    simulated, mean = (drawing.thinned(wave[key].values.T).T for key in ("simulated", "loo_mean"))
    half = 1.96 * wave["widening"].values[:, None] * drawing.thinned(wave["loo_sd"].values.T).T
    scales = [Scale.around(values) for values in np.hstack([simulated, mean])]
    columns = 2 if len(scales) in (2, 4) else 3
    left = max(scale.label_width(4) for scale in scales) + 0.35
    size = (3.2, 2.7) if len(scales) <= 2 else (drawing.WIDTH / 3, 2.1)
    figure, panels = drawing.panels(len(scales), columns, size, left=left, top=0.35)
    for axes, title, scale, x, y, reach in zip(panels, titles, scales, simulated, mean, half, strict=True):
        ends = [scale.low, scale.high]
        bars = np.clip(np.column_stack([y - reach, y + reach, y * np.nan]), *ends)
        axes.plot(ends, ends, color="black", linewidth=0.5)
        axes.plot(x.repeat(3), bars.ravel(), color=colour, linewidth=0.4, alpha=0.5)
        axes.plot(x, y, color=colour, **drawing.DOTS)
        axes.set_title(drawing.wrapped(title, size[0] - left - 0.1))
        scale.apply(axes, "x", 4, label="Simulated")
        scale.apply(axes, "y", 4, label="Predicted")
    return figure


def _errors(waves: Sequence[xr.Dataset]) -> Figure:
    names = [drawing.wrapped(name, 1.6) for name in waves[0]["output"].values]
    key = drawing.wave_key(len(waves))
    key_columns, key_height = drawing.key_layout(key, drawing.WIDTH)
    left, height = (
        drawing.text_width(names) + 0.25,
        max(len(names) * min(max(0.08 * len(waves), 0.32), 0.5), 0.9),
    )
    width = (drawing.WIDTH - left) / 2 - 0.25
    figure = Figure(figsize=(drawing.WIDTH, height + 0.5 + key_height))
    drawing.add_key(figure, key, key_columns)
    for side, (field, title) in enumerate(
        {"loo_errors": "Leave-one-out", "pivoted_errors": "Held-out"}.items()
    ):
        axes = drawing.place(figure, left + side * (width + 0.3), 0.45, width, height)
        axes.axvspan(-1.96, 1.96, color=drawing.PALE, linewidth=0)
        for index, (wave, colour) in enumerate(zip(waves, drawing.wave_colours(len(waves)), strict=True)):
            errors = np.clip(wave[field].values, -_LIMIT, _LIMIT)
            rows = np.arange(len(names)).repeat(errors.shape[1]) + 0.7 * ((index + 0.5) / len(waves) - 0.5)
            # Dots that would coincide are drawn once.
            dots = np.unique(np.column_stack([np.round(errors.ravel() * 20) / 20, rows]), axis=0)
            axes.plot(*dots.T, color=colour, **drawing.DOTS)
        axes.set_yticks(range(len(names)) if side == 0 else [], names if side == 0 else [])
        axes.set(ylim=(len(names) - 0.5, -0.5))
        Scale(-1.05 * _LIMIT, 1.05 * _LIMIT).apply(axes, "x", 7, label=f"{title} error (sd)")
    return figure
