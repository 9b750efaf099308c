"""A population of models against the cells that it stands for."""

import numpy as np
import xarray as xr

from cardiuq.report import posterior_blocks, posterior_plots
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.constraints import constraints
from cardiuq.report.posterior_blocks import Summary, known, titled
from cardiuq.report.sections.assumptions import priors_table
from cardiuq.report.wording import NONE, count, listed, percent, span
from cardiuq.store.results import Results

NAME = "population"


def build(results: Results) -> Section:
    analysis, own = results.population, posterior_blocks.own_results(results, NAME)
    summary, members, cells = (
        analysis.summary,
        analysis.groups[NAME],
        analysis.groups.get("cells", xr.Dataset()),
    )
    sample = np.column_stack([members[name].values for name in own.space.names])
    matched = {name: each for name, each in summary["outputs"].items() if each["cells"] or each["range"]}
    aim = f"the {summary['match']} of {listed(list(matched), most=6)}"
    members_by, cells_by = (
        {
            titled(own, str(name)): values
            for name in summary["outputs"]
            if name in source and len(values := source[name].dropna(source[name].dims[0]).values)
        }
        for source in (members, cells)
    )
    ranges = {titled(own, name): each["range"] for name, each in matched.items() if each["range"]}
    noun = "Normal cells with the given spread" if results.section(NAME)["spread"] else "Cells"
    text = f"{count(summary['size'], 'model')} were chosen to match {aim}. {posterior_blocks.effort(summary)}"
    if summary.get("share") is not None:
        text += f" {percent(summary['share'])} of the prior lies within the ranges."
    blocks: list[Block] = [
        f"{text} Many populations would match as well, so the spread of a parameter here is no measurement "
        "of its spread among cells.",
        *summary["notes"],
        Plot(
            "population_outputs",
            posterior_plots.population_figure(members_by, cells_by, ranges, noun),
            "The members' outputs.",
        ),
        _outputs(own, summary),
        posterior_blocks.prior_plot(
            own, "population_parameters", sample, constraints(own.space, sample), "Members"
        ),
        posterior_blocks.parameter_table(own, summary["parameters"], "The members' parameters."),
        *posterior_blocks.emulator_table(own, summary),
        priors_table(own, own.space.names),
    ]
    findings = posterior_blocks.cautions(summary["notes"])
    if summary["converged"]:
        findings.append(Finding(f"A population of {count(summary['size'], 'model')}.", f"It matches {aim}."))
    return Section("Population of models", blocks, findings)


def _outputs(own: Results, summary: Summary) -> Table:
    def spread(each: Summary | None) -> str:
        return f"{known(each['mean'], 4)} ± {known(each['sd'])}" if each else NONE

    rows = [
        [
            titled(own, name),
            spread(each["members"]),
            spread(each["cells"]),
            known(each["distance"], 2),
            span(*each["range"]) if each["range"] else NONE,
        ]
        for name, each in summary["outputs"].items()
    ]
    caption = "Means and standard deviations. The distance is Kolmogorov and Smirnov's, from 0 (alike) to 1."
    return Table(caption, ["Output", "Models", "Cells", "Distance", "Range"], rows)
