"""What the sections on posteriors, predictions and populations all say."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.report.blocks import Block, Finding, Plot, Table
from cardiuq.report.constraints import Constraint
from cardiuq.report.drawing import Scale
from cardiuq.report.pair_plot import density_layer, pair_plot
from cardiuq.report.range_plot import Row, range_plot
from cardiuq.report.sections.pairs import cell_shares
from cardiuq.report.sections.parameters import VERDICTS
from cardiuq.report.study_facts import published_point, unit_of
from cardiuq.report.wording import NONE, count, label, number, percent, span
from cardiuq.store.results import Results

_MOST_ROWS, _MOST_PAIRED = 60, 8
Summary = Mapping[str, Any]


def own_results(results: Results, analysis: str) -> Results:
    """Return the results with the parameters, outputs and units of an analysis's own simulator."""
    return Results(
        results.layout, results.spec.with_simulator(analysis if analysis in results.spec.simulators else None)
    )


def titled(results: Results, name: str) -> str:
    return label(name, unit_of(results, name))


def known(value: float | None, digits: int = 3) -> str:
    """Write a number of a summary, which holds None for NaN."""
    return NONE if value is None else number(value, digits)


def centre_and_span(centre: float | None, low: float, high: float) -> list[str]:
    if centre is None or low == high:
        return [known(centre, 5), NONE]
    return [number(centre, like=(low, high)), span(low, high)]


def cautions(notes: Sequence[str], prefix: str = "") -> list[Finding]:
    """Each note's first sentence leads."""
    parts = [note.partition(". ") for note in notes]
    return [Finding(prefix + lead + stop.strip(), rest, caution=True) for lead, stop, rest in parts]


def effort(summary: Summary) -> str:
    emulator, runs = summary.get("emulator"), count(summary["runs"], "run")
    if emulator:
        rounds = count(emulator["rounds"], "round")
        rounds += f", {cheap:,} on a coarser mesh" if (cheap := emulator.get("cheap_runs")) else ""
        return f"It took {emulator['runs']:,} runs of the simulator in {rounds}, and {runs} of emulators."
    return f"It took {runs} of the simulator, of which {summary['failed']:,} failed."


def emulator_table(results: Results, summary: Summary) -> list[Block]:
    if not (emulator := summary.get("emulator")):
        return []
    rows = [
        [titled(results, name), each["verdict"], known(each.get("error"), 2), known(each.get("sd"), 2)]
        for name, each in emulator.get("outputs", {}).items()
    ]
    caption = (
        "The emulators, against fresh runs where the draws lie. Errors are in standard deviations of the "
        "observation, and the one that an emulator foresees is added to the likelihood's."
    )
    return [
        Table(
            caption,
            ["Output", "Cross-validation", "Error found", "Error foreseen"],
            rows,
            folded=len(rows) > 12,
        )
    ]


def prior_plot(own: Results, name: str, sample: FloatArray, found: Sequence[Constraint], noun: str) -> Plot:
    """Draw each parameter's draws, (n_draws, n_parameters), against its prior."""
    published = published_point(own)
    rows = [
        Row(
            each.name,
            unit_of(own, each.name),
            own.space.priors[each.name],
            sample[:, index],
            each.ranges,
            VERDICTS[each.verdict],
            None if published is None else published[index],
        )
        for index, each in list(enumerate(found))[:_MOST_ROWS]
    ]
    caption = "Each parameter against its prior. One with a log prior has a log axis."
    caption += f" The first {_MOST_ROWS} are shown." * (len(found) > _MOST_ROWS)
    return Plot(name, range_plot(rows, (noun, "Middle 95%")), caption)


def pairs_plot(own: Results, name: str, sample: FloatArray, found: Sequence[Constraint]) -> list[Block]:
    if len(found) < 2 or len(sample) < 500:
        return []
    shown = sorted(np.argsort([-each.tie for each in found], kind="stable")[:_MOST_PAIRED].tolist())
    scales = [Scale.around(sample[:, i], log=bool(own.space.log[i]), margin=0) for i in shown]
    layer = density_layer(cell_shares(sample[:, shown], scales), "Share of the draws in a cell")
    published, labels = published_point(own), [titled(own, found[index].name) for index in shown]
    figure = pair_plot(
        labels, scales, [layer], sample=sample[:, shown], mark=None if published is None else published[shown]
    )
    caption = "Pairs of parameters. Each axis spans only the draws, and grey cells hold none of them."
    caption += f" The {_MOST_PAIRED} that depend most on the others are shown." * (len(found) > _MOST_PAIRED)
    return [Plot(name, figure, caption + " White dots mark the published model." * (published is not None))]


def parameter_table(own: Results, parameters: Summary, caption: str) -> Table:
    """`parameters` is as in a summary, where any calibrated terms of the observation model follow them."""
    chains = any("rhat" in each for each in parameters.values())
    rows = [
        [
            titled(own, name),
            *centre_and_span(each["median"], each["q05"], each["q95"]),
            known(each["sd"]),
            NONE if each["sd"] is None else percent(each["sd"] / each["prior_sd"]),
            *([known(each["rhat"], 4), number(min(each["ess_bulk"], each["ess_tail"]), 1)] if chains else []),
        ]
        for name, each in parameters.items()
    ]
    header = ["Parameter", "Median", "90% interval", "sd", "sd, as a share of the prior's"]
    return Table(caption, header + ["R-hat", "Effective draws"] * chains, rows)
