"""What the posterior predicts, and how that meets the observations which it never saw."""

from cardiuq.report import posterior_blocks, posterior_plots, prediction_blocks
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.posterior_blocks import Summary, titled
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import count, listed, percent, span, with_unit
from cardiuq.store.results import Results

NAME = "prediction"


def build(results: Results) -> Section:
    summary, own = results.prediction.summary, posterior_blocks.own_results(results, NAME)
    checked, level = summary["validation"], percent(summary["level"])
    panels = {
        titled(own, name): posterior_plots.Intervals(
            {"": prediction_blocks.interval_row(each)},
            checked and checked["outputs"].get(name, {}).get("observed"),
        )
        for name, each in summary["outputs"].items()
    }
    figure = posterior_plots.interval_figure(panels, f"Reality, {level}", f"A measurement, {level}")
    blocks: list[Block] = [
        _account(summary),
        *summary["notes"],
        Plot(
            "predictions",
            figure,
            f"The predictions' medians and intervals, for up to {posterior_plots.MOST_PANELS} outputs.",
        ),
        prediction_blocks.outputs_table(own, summary, "Predictions."),
        prediction_blocks.variance_table(own, summary),
    ]
    if checked:
        caption = "Validation, for the outputs of each unit. Bias is predicted minus observed. "
        caption += (
            "An efficiency of 1 is perfect, and 0 is no better than the held-out observations' own mean."
        )
        blocks.append(
            Table(caption, prediction_blocks.VALIDATION_HEADER, prediction_blocks.validation_rows(checked))
        )
    blocks += prediction_blocks.decision_tables(results.section(NAME), summary)
    return Section(
        "Prediction", blocks, [*posterior_blocks.cautions(summary["notes"]), *_findings(own, summary)]
    )


def _account(summary: Summary) -> str:
    route = (
        "simulated"
        if summary["runs"] == summary["draws"]
        else f"put through emulators of {summary['runs']:,} runs"
    )
    text = f"The calibration's draws, {summary['draws']:,} of them, were {route}."
    if failures := summary["failures"]:
        text += f" Runs that failed: {listed([f'{n:,} {status}' for status, n in failures.items()], most=6)}."
    if exact := [name for name, each in summary["outputs"].items() if each["variance"]["discrepancy"] == 0]:
        text += f" No discrepancy was given for {listed(exact, most=4)}, so the simulator is taken as right."
    return text


def _findings(own: Results, summary: Summary) -> list[Finding]:
    level, findings = percent(summary["level"]), []
    ranges = [
        f"{name} is {with_unit(span(each['low'], each['high']), unit_of(own, name))}"
        for name, each in summary["outputs"].items()
        if each["median"] is not None
    ]
    if ranges:
        findings.append(
            Finding("What the calibration predicts.", f"In {level} intervals, {listed(ranges, most=4)}.")
        )
    if checked := summary["validation"]:
        covered = sum(each["covered"] for each in checked["outputs"].values())
        held = count(len(checked["outputs"]), "observation")
        findings.append(
            Finding(
                "Validation.", f"Of {held} that calibration never saw, the {level} intervals hold {covered}."
            )
        )
    if chances := [f"{name}, {prediction_blocks.chance(each)}" for name, each in summary["events"].items()]:
        findings.append(Finding("The probability of each event.", f"{'; '.join(chances[:8])}."))
    if summary["best_action"]:
        findings.append(Finding(f"The action of greatest expected utility is {summary['best_action']}."))
    return findings
