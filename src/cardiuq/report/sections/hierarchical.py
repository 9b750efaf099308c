"""How cells differ from each other, apart from how little is known of each."""

import numpy as np

from cardiuq.report import posterior_blocks, posterior_plots
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.posterior_blocks import centre_and_span, known, titled
from cardiuq.report.sections.assumptions import priors_table
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import count, span, with_unit
from cardiuq.store.results import Results

NAME = "hierarchical"
_LEVELS = [0.5, 0.05, 0.95]


def build(results: Results) -> Section:
    analysis, own = results.hierarchical, posterior_blocks.own_results(results, NAME)
    summary, panels, rows, spreads = analysis.summary, {}, [], []
    for name, each in summary["parameters"].items():
        cells = np.quantile(analysis.posterior[name].values, _LEVELS, axis=(0, 1))
        rank, new = (
            np.argsort(np.argsort(cells[0])) + 1,
            np.quantile(analysis.groups["new_cell"][name].values, _LEVELS),
        )
        bands = {
            "Each cell": np.vstack([rank, cells]),
            "A cell not yet measured": np.vstack([[0.5, len(rank) + 0.5], np.outer(new, [1, 1])]),
        }
        panels[titled(own, name)] = posterior_plots.Bands("Cells, in order", bands)
        typical, between = (
            [each[key][part] for part in ("median", "q05", "q95")] for key in ("median", "between_cells")
        )
        rows.append(
            [
                titled(own, name),
                *centre_and_span(*typical),
                *centre_and_span(*between),
                known(each["within_cell"], 2),
            ]
        )
        spreads.append(f"{name}, {with_unit(span(*between[1:]), unit_of(own, name))}")
    header = [
        "Parameter",
        "Median cell",
        "90% interval",
        "sd between cells",
        "90% interval",
        "Uncertainty of one cell (sd)",
    ]
    blocks: list[Block] = [
        f"Each of {count(summary['cells'], 'cell')} has its own parameters, drawn from one distribution "
        f"that is calibrated with them. {posterior_blocks.effort(summary)} R-hat is at most "
        f"{known(summary['rhat'], 4)}, with at least {known(summary['ess'], 1)} effective draws.",
        *summary["notes"],
        Table(
            "Variability between cells, which more data cannot shrink, and uncertainty about each.",
            header,
            rows,
        ),
        Plot("cells", posterior_plots.band_figure(panels, joined=False), "Medians and 90% intervals."),
        Table(
            "The fit to the cells.",
            ["Output", "Root mean square miss, in sd"],
            [[titled(own, name), known(miss, 2)] for name, miss in summary["fit"].items()],
        ),
        *posterior_blocks.emulator_table(own, summary),
        priors_table(own, own.space.names),
    ]
    findings = posterior_blocks.cautions(summary["notes"])
    if summary["converged"]:
        findings.append(
            Finding("How cells differ.", f"90% intervals for the sd between cells: {'; '.join(spreads[:8])}.")
        )
    return Section("Hierarchical model", blocks, findings)
