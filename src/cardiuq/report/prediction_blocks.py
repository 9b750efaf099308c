"""The tables of a prediction, whether of one model or of an average."""

from cardiuq.calibrate.predict.mixture import SOURCES
from cardiuq.report.blocks import Block, Table
from cardiuq.report.posterior_blocks import Summary, centre_and_span, known, titled
from cardiuq.report.wording import NONE, label, listed, number, percent, span
from cardiuq.store.results import Results

VALIDATION_HEADER = ["Observations", "RMSE", "Bias", "Efficiency", "Correlation"]


def interval_row(each: Summary) -> list[float]:
    return [each[key] for key in ("median", "low", "high", "measured_low", "measured_high")]


def outputs_table(own: Results, summary: Summary, caption: str) -> Table:
    level, checked = percent(summary["level"]), (summary["validation"] or {}).get("outputs", {})
    failed, rows = any(each["failed"] for each in summary["outputs"].values()), []
    for name, each in summary["outputs"].items():
        row = [titled(own, name), *centre_and_span(each["median"], each["low"], each["high"])]
        noisy = each["variance"]["measurement"] != 0 and each["median"] is not None
        row.append(span(each["measured_low"], each["measured_high"]) if noisy else NONE)
        if checked:
            seen = checked.get(name)
            row += [known(seen["observed"], 5), "yes" if seen["covered"] else "no"] if seen else [NONE, NONE]
        rows.append(row + [percent(each["failed"])] * failed)
    header = ["Output", "Median", f"Reality, {level}", f"A measurement, {level}"]
    return Table(
        caption, header + ["Held out", "Covered"] * bool(checked) + ["Failed"] * failed, rows, len(rows) > 30
    )


def variance_table(own: Results, summary: Summary) -> Table:
    rows, sources = [], list(next(iter(summary["outputs"].values()))["variance"])
    for name, each in summary["outputs"].items():
        parts = [each["variance"][source] for source in sources]
        total = sum(filter(None, parts))
        cells = [
            NONE if part is None else f"{number(part**0.5, 2)} ({_share(part, total)})" if part else "0"
            for part in parts
        ]
        rows.append([titled(own, name), *cells, number(total**0.5) if each["mean"] is not None else NONE])
    caption = (
        "Where the variance of each predicted measurement comes from: a standard deviation, and its share "
        f"of the variance. {NONE} means not measured, and 0 that none arises or was stated."
    )
    header = [source.capitalize() if source in SOURCES else "Choice of model" for source in sources]
    return Table(caption, ["Output", *header, "Total sd"], rows, len(rows) > 30)


def _share(part: float, total: float) -> str:
    return percent(part / total) if part > 1e-3 * total else "<0.1%"


def validation_rows(validation: Summary, lead: str = "") -> list[list[str]]:
    return [
        [
            *[lead] * bool(lead),
            label(str(each["outputs"]), unit.replace("unknown", "")),
            *(known(each[key]) for key in ("rmse", "bias", "efficiency", "correlation")),
        ]
        for unit, each in validation["by_unit"].items()
    ]


def decision_tables(settings: Summary, summary: Summary) -> list[Block]:
    blocks: list[Block] = []
    if events := summary["events"]:
        undecided = any(each["most"] - each["least"] > 1e-9 for each in events.values())
        rows = [
            [name, _condition(settings["events"][name]), chance(each)]
            + [f"{percent(each['least'])} to {percent(each['most'])}"] * undecided
            for name, each in events.items()
        ]
        header = ["Event", "Condition", "Probability ± sampling error"] + [
            "With failures as no, to as yes"
        ] * undecided
        blocks.append(Table("Events, in reality rather than in a measurement of it.", header, rows))
    if actions := summary["actions"]:
        rows = [
            [name, known(each["expected_utility"]), known(each["se"], 2)] for name, each in actions.items()
        ]
        blocks.append(Table("Actions.", ["Action", "Expected utility", "Sampling error"], rows))
    return blocks


def chance(event: Summary) -> str:
    if event["probability"] is None:
        return NONE
    if not 1e-3 < event["probability"] < 0.999:
        return "under 0.1%" if event["probability"] < 0.5 else "over 99.9%"
    return f"{percent(event['probability'])} ± {number(100 * event['se'], 1)}%"


def _condition(event: Summary) -> str:
    bounds = " and ".join(
        f"{side} {number(event[side], 6)}" for side in ("above", "below") if event[side] is not None
    )
    return listed([*[f"{event['output']} {bounds}"] * bool(bounds), *event["status"]], last="or")
