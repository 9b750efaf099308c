"""Models set against each other on the same data, and their averaged predictions."""

from cardiuq.report import posterior_blocks, posterior_plots, prediction_blocks
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.posterior_blocks import Summary, known, titled
from cardiuq.report.posterior_plots import Intervals
from cardiuq.report.sections.provenance import simulator_name
from cardiuq.report.wording import NONE, listed, percent, span
from cardiuq.store.results import Results

NAME = "comparison"


def build(results: Results) -> Section:
    summary = results.comparison.summary
    findings = posterior_blocks.cautions(summary["notes"])
    blocks: list[Block] = [
        "Each model was calibrated to the same observations. The evidence is the probability of those "
        "under the model's priors, so it falls as they widen. Weights only rank these models: they do not "
        "say that any is right.",
        *summary["notes"],
        _weights(results, summary),
    ]
    predicted = results.predictions if "prediction" in results.spec.analyses else {}
    for name, calibration in list(results.calibrations.items())[1:]:
        notes = [*calibration.summary["notes"], *(predicted[name].summary["notes"] if predicted else ())]
        blocks += [f"{name}: {note}" for note in notes]
        findings += posterior_blocks.cautions(notes, f"Of {name}: ")
    blocks += _parameters(results)
    if predicted:
        blocks += _predictions(
            results, {name: each.summary for name, each in predicted.items()}, summary["average"]
        )
    if summary["weights"] != "equal" and "weights" in results.comparison.groups:
        kind = summary["weights"]
        weights = [f"{name}, {_weight(each['weight'][kind])}" for name, each in summary["models"].items()]
        verdict = (
            f"the best model is {summary['best']}" if summary["best"] else "no model is clearly the best"
        )
        findings.append(Finding(f"By {kind}, {verdict}.", f"The weights: {'; '.join(weights)}."))
    return Section("Comparison of models", blocks, findings)


def _weight(weight: float | None) -> str:
    if weight is None:
        return NONE
    return percent(weight) if 1e-3 < weight < 0.999 else "under 0.1%" if weight < 0.5 else "over 99.9%"


def _model(results: Results, name: str) -> Results:
    return posterior_blocks.own_results(results, f"{NAME} of {name}")


def _weights(results: Results, summary: Summary) -> Table:
    validated, rows = any(each["validation"] for each in summary["models"].values()), []
    for name, each in summary["models"].items():
        evidence = (
            NONE
            if each["log_evidence"] is None
            else f"{each['log_evidence']:.2f} ± {known(each['log_evidence_se'], 1)}"
        )
        rows.append(
            [name, simulator_name(_model(results, name)), evidence, _weight(each["weight"]["evidence"])]
        )
        if checked := each["validation"]:
            rows[-1] += [
                percent(checked["coverage"]),
                known(checked["log_score"], 4),
                _weight(each["weight"]["validation"]),
            ]
    header = ["Model", "Simulator", "Log evidence", "Its weight"]
    return Table(
        "The models.", header + ["Validation data covered", "Their log score", "Its weight"] * validated, rows
    )


def _parameters(results: Results) -> list[Block]:
    rows: dict[str, dict[str, list[float]]] = {}
    for name, calibration in results.calibrations.items():
        own = _model(results, name)
        for parameter in own.space.names:
            each = calibration.summary["parameters"][parameter]
            rows.setdefault(titled(own, parameter), {})[name] = [
                each[key] for key in ("median", "q05", "q95")
            ]
    figure = posterior_plots.interval_figure(
        {title: Intervals(each) for title, each in rows.items()}, "90% interval"
    )
    names = list(results.calibrations)
    cells = [
        [title, *(span(*each[name][1:]) if name in each else NONE for name in names)]
        for title, each in rows.items()
    ]
    return [
        Plot("compared_parameters", figure, "What each model makes of the parameters."),
        Table("Their 90% intervals.", ["Parameter", *names], cells, folded=len(cells) > 12),
    ]


def _predictions(results: Results, summaries: dict[str, Summary], average: Summary | None) -> list[Block]:
    own, first = posterior_blocks.own_results(results, "prediction"), next(iter(summaries.values()))
    everyone = summaries | ({"Their average": average} if average else {})
    seen, level = (first["validation"] or {}).get("outputs", {}), percent(first["level"])
    panels = {
        titled(own, output): Intervals(
            {
                name: prediction_blocks.interval_row(each["outputs"][output])
                for name, each in everyone.items()
            },
            seen.get(output, {}).get("observed"),
        )
        for output in first["outputs"]
    }
    figure = posterior_plots.interval_figure(panels, f"Reality, {level}", f"A measurement, {level}")
    blocks: list[Block] = [
        Plot("compared_predictions", figure, f"The predictions of {listed(list(summaries))}.")
    ]
    if seen:
        rows = [
            row
            for name, each in everyone.items()
            for row in prediction_blocks.validation_rows(each["validation"], name)
        ]
        blocks.append(Table("Validation of each.", ["Model", *prediction_blocks.VALIDATION_HEADER], rows))
    if average:
        weights = results.comparison.summary["weights"]
        blocks += [
            prediction_blocks.outputs_table(own, average, f"The averaged predictions (weights: {weights})."),
            *(f"Their average: {note}" for note in average["notes"]),
            prediction_blocks.variance_table(own, average),
            *prediction_blocks.decision_tables(results.section("prediction"), average),
        ]
    return blocks
