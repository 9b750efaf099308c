"""The one run of a study that names no analysis."""

from cardiuq.core.runs import OK
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.study_facts import unit_of
from cardiuq.report.trace_plot import Curves, trace_figure
from cardiuq.report.wording import NONE, label, listed, number, with_unit
from cardiuq.store.results import Results


def build(results: Results) -> Section:
    runs, observed = results.runs("baseline"), results.spec.settings["observations"]
    columns = 3 if observed else 2
    rows = [
        [
            label(name, unit_of(results, name)),
            number(runs[name].item(), 5),
            f"{number(seen['value'], 5)} ± {number(seen['sd'])}" if (seen := observed.get(name)) else NONE,
        ][:columns]
        for name in runs.outputs
    ]
    blocks: list[Block] = [
        "The study names no analysis, so the simulator was run once, at its baseline.",
        Table("Outputs.", ["Output", "Value", "Observed ± sd"][:columns], rows),
    ]
    if runs.parameters:
        values = zip(runs.parameters, runs.points[0], strict=True)
        point = [[label(name, unit_of(results, name)), number(value, 5)] for name, value in values]
        blocks.append(Table("The baseline.", ["Parameter", "Value"], point))
    if runs.traces:
        curves = {
            name: Curves(trace.time_ms, trace.values[0], runs.units.get(name, ""))
            for name, trace in runs.traces.items()
        }
        blocks.append(Plot("baseline_traces", trace_figure(curves), "Traces at the baseline."))
    if runs.status[0] != OK:
        finding = Finding("The baseline fails.", f"Its status is {runs.status[0]}.", caution=True)
    else:
        given = [
            f"{name} is {with_unit(number(runs[name].item(), 4), unit_of(results, name))}"
            for name in runs.outputs
        ]
        finding = Finding("One run, with no uncertainty.", f"At the baseline, {listed(given, most=5)}.")
    return Section("Baseline", blocks, [finding])
