"""What the sections on propagation and on sensitivity both say: the runs, the emulators and any doubts."""

import numpy as np
import xarray as xr

from cardiuq.config.forward import CHANGE, IS
from cardiuq.core.runs import Runs, concatenate
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Table
from cardiuq.report.sections import emulators, failures
from cardiuq.report.sections.provenance import simulator_name
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import label, listed, number, percent, span
from cardiuq.store.results import Results

MOST_DRAWN = 24


def own_results(results: Results, analysis: str) -> Results:
    """Return the results with the analysis's own simulator, parameters and outputs."""
    return results.of_part(results.layout.round(analysis, 1))


def own_runs(results: Results, analysis: str) -> Runs:
    parts = [part for part in results.spec.parts_of(analysis) if part != results.layout.traced(analysis)]
    return concatenate([results.runs(part) for part in parts])


def output_unit(results: Results, name: str) -> str:
    return unit_of(results, name if name in results.spec.outputs else name.removesuffix(CHANGE))


def output_label(results: Results, name: str) -> str:
    return label(name, output_unit(results, name))


def is_mark(results: Results, name: str) -> bool:
    """Whether an output only says that a run failed."""
    return name.startswith(IS) and name.removesuffix(CHANGE) not in results.spec.outputs


def with_interval(value: float, low: float, high: float) -> str:
    """Write an estimate with figures enough to place it in its interval."""
    if not (np.isfinite([low, high]).all() and high - low > 1e-9 * abs(value)):
        return number(value, 5)
    return f"{number(value, like=(low, high))} ({span(low, high)})"


def how_run(results: Results, analysis: str) -> str:
    """Return any sentences on the simulator, its protocols, the rounds and the changes."""
    section, own, sentences = results.section(analysis), own_results(results, analysis), []
    if section["simulator"] is not None:
        sentences.append(
            f"The simulator here is {simulator_name(own)} ({own.spec.settings['simulator']['kind']})."
        )
    elif section["protocols"] is not None:
        sentences.append(f"The protocols here are this section's own: {listed(list(section['protocols']))}.")
    if section["rounds"] > 1:
        sentences.append(
            f"The runs came in {section['rounds']} rounds, later ones where the emulators were least sure."
        )
    if section["relative_to"]:
        sentences.append(
            f"An output that ends in {CHANGE} is each point's difference from {section['relative_to']}."
        )
    if section["failure_outputs"]:
        sentences.append(
            f"An output that begins with {IS} is 1 if the run failed in that way, and otherwise 0."
        )
    return "".join(f" {sentence}" for sentence in sentences)


def doubts(figures: xr.Dataset, subject: str) -> tuple[list[Block], list[Finding]]:
    """Tell of each output that has a `reason`, or no result."""
    columns = (figures[key].values.tolist() for key in ("output", "status", "reason"))
    noted = [
        (name, status, reason)
        for name, status, reason in zip(*columns, strict=True)
        if reason or status != "ok"
    ]
    if not noted:
        return [], []
    rows = [[name, status.replace("_", " "), reason] for name, status, reason in noted]
    table = Table(
        "Outputs that need a word of care.", ["Output", "Status", "Why"], rows, folded=len(rows) > 12
    )
    lacking = {name: reason for name, status, reason in noted if status not in ("ok", "constant")}
    qualified = {name: reason for name, status, reason in noted if status == "ok"}
    findings = []
    for lead, reasons in (("No {} for {}.", lacking), ("The {} of {} needs care.", qualified)):
        if reasons:
            first, *others = dict.fromkeys(reasons.values())
            why = f"For {next(iter(reasons))}: {first} The section tells of the rest." if others else first
            findings.append(Finding(lead.format(subject, listed(list(reasons), most=4)), why, caution=True))
    return [table], findings


def emulator_blocks(results: Results, analysis: str, fitted: xr.Dataset | None) -> list[Block]:
    if fitted is None:
        return []
    blocks: list[Block] = (
        [emulators.kinds_table([fitted])] if np.isfinite(fitted["candidate_score"]).any() else []
    )
    tested = fitted.isel(output=np.flatnonzero(np.isfinite(fitted["loo_mean"].values).any(axis=1))[:12])
    if tested.sizes["output"]:
        titles = [output_label(results, name) for name in tested["output"].values]
        caption = "The emulators, predicting runs that they had not seen. Bars are 95% intervals."
        caption += f" The first 12 outputs of {fitted.sizes['output']} are shown." * (
            fitted.sizes["output"] > 12
        )
        blocks.append(
            Plot(f"{analysis}_emulators", emulators.prediction_figure(tested, titles, drawing.BLUE), caption)
        )
    return blocks


def failure_blocks(results: Results, analysis: str, runs: Runs) -> list[Block]:
    if runs.ok.all():
        return []
    lead = f"{(~runs.ok).sum():,} of the {len(runs):,} runs failed ({percent((~runs.ok).mean())})."
    place, blocks = failures.account(results, {"Runs": runs}, f"{analysis}_failures")
    return [f"{lead} {place} A run that lacks one output still counts for the others.", *blocks]
