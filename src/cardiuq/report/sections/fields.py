"""Maps of the tissue's uncertain fields, and of how well its shape is known."""

import numpy as np

from cardiuq.report.blocks import Block, Finding, Plot, Section
from cardiuq.report.surface_maps import Row, limits_of, surface_figure
from cardiuq.report.wording import listed, number, percent
from cardiuq.store.results import Results

_LEAST_SHARE = 0.7


def build(results: Results) -> Section:
    summary, maps = results.fields.summary, results.fields.groups["maps"]
    blocks: list[Block] = []
    findings = []
    for index, (name, field) in enumerate(summary["fields"].items(), start=1):
        mean, truth = (
            maps[f"{name}.mean"].values,
            [maps[each].values for each in [f"{name}.truth"] if each in maps],
        )
        limits = limits_of(np.array([mean, *truth]))
        rows = [
            *(Row(f"{name}: truth (factor)", each, limits=limits) for each in truth),
            Row(f"{name}: mean (factor)", mean, limits=limits),
            Row(f"{name}: standard deviation (factor)", maps[f"{name}.sd"].values, "magma"),
        ]
        caption = (
            f"The factor on {listed(field['scales'])}, under the {summary['inputs']}. {_held(field['share'])}"
        )
        if truth:
            caption += f" Its 95% band holds the truth over {percent(field['truth_covered'])} of the area."
        blocks.append(Plot(f"field{index}", surface_figure(maps, rows), caption))
        if field["share"] < _LEAST_SHARE:
            text = f"{_held(field['share'])} Finer variation is taken not to exist. Raise `modes`."
            findings.append(Finding(f"The field {name} has few modes for its length.", text, caution=True))
    if shape := summary["shape"]:
        row = Row("Shape: standard deviation of a node's position (mm)", maps["shape.sd"].values, "magma")
        caption = (
            f"The posterior mean shape, given the mesh and the population. A node is typically uncertain by "
            f"{number(shape['median_sd'], 2)} mm. {_held(shape['share'])} The rest is not simulated."
        )
        blocks.append(Plot("shape", surface_figure(maps, [row]), caption))
    return Section("Fields and shape", blocks, findings)


def _held(share: float) -> str:
    return f"Its modes hold {percent(share)} of the variance."
