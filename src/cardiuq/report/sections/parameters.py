"""What remains of the prior, and what that says of each parameter."""

from collections.abc import Sequence

from cardiuq.core.arrays import FloatArray
from cardiuq.report.blocks import Finding, Plot, Section, Table
from cardiuq.report.constraints import NARROWED, Constraint, constraints
from cardiuq.report.range_plot import Row, range_plot
from cardiuq.report.study_facts import draws, matching_summary, published_point, unit_of
from cardiuq.report.wording import (
    NONE,
    TIMES,
    count,
    label,
    listed,
    number,
    percent,
    share_of_prior,
    span,
    with_unit,
)
from cardiuq.store.results import Results

VERDICTS = {
    "constrained": "constrained",
    "combination": "only in combination",
    "shifted": "weakly constrained",
    "free": "not constrained",
}
_MOST_DRAWN = 60


def build(results: Results) -> Section | None:
    sample = draws(results)
    if not len(sample):
        return None
    found = constraints(results.space, sample)
    drawn = sorted(sorted(range(len(found)), key=lambda index: found[index].prior_share)[:_MOST_DRAWN])
    caption = (
        "Each parameter within the kept region, against its prior. The densities in a row share one height "
        "scale, and a parameter with a log prior has a log axis."
    )
    if len(drawn) < len(found):
        caption += f" The {len(drawn)} most constrained are shown."
    return Section(
        "Parameters",
        [
            f"These figures come from {len(sample):,} draws from the prior restricted to the kept region. "
            "History matching rules values out; it does not weigh those that remain, so a range is not a "
            "credible interval. Values picked from each range separately need not match together.",
            Plot(
                "parameters",
                range_plot([_row(results, sample, found[index], index) for index in drawn]),
                caption,
            ),
            _table(results, found),
        ],
        [_remaining(results), *_findings(results, found)],
    )


def _remaining(results: Results) -> Finding:
    last = matching_summary(results)["waves"][-1]
    data = count(len(results.observations), "observation")
    if last["volume"] == 1:
        return Finding("All of the prior remains.", f"Matching to {data} ruled out none of the points tried.")
    return Finding(
        f"{share_of_prior(last['volume'], last['volume_se'])} of the prior remains.",
        f"The rest was ruled out in matching {count(len(results.space), 'parameter')} to {data}, "
        "given the errors and discrepancies stated under Assumptions.",
    )


def _findings(results: Results, found: Sequence[Constraint]) -> list[Finding]:
    by_verdict = {verdict: [each for each in found if each.verdict == verdict] for verdict in VERDICTS}
    findings = [_constrained(results, sorted(by_verdict["constrained"], key=lambda each: each.prior_share))]
    if tied := by_verdict["combination"]:
        closest = max(tied, key=lambda each: each.tie)
        findings.append(
            Finding(
                f"Constrained only in combination: {_names(tied)}.",
                f"{'Each' if len(tied) > 1 else 'It'} can take most values of its prior, but which of them "
                "are kept depends on the other parameters. "
                f"{'For example, ' * (len(tied) > 1)}{closest.name} trades off chiefly with "
                f"{listed(closest.partners)}.",
            )
        )
    if shifted := by_verdict["shifted"]:
        text = "Most of the prior's range is kept, but some parts of it more often than others."
        findings.append(Finding(f"Weakly constrained: {_names(shifted)}.", text))
    if free := by_verdict["free"]:
        text = "The kept values are spread much as in the prior"
        text += ", and show little dependence on the other parameters." if len(found) > 1 else "."
        findings.append(Finding(f"Not constrained: {_names(free)}.", text))
    return findings


def _constrained(results: Results, narrowed: Sequence[Constraint]) -> Finding:
    if not narrowed:
        return Finding("The data constrain no parameter on its own.")
    told = narrowed[:8]
    ranges = "; ".join(
        f"{each.name}, {with_unit(_ranges(each), unit_of(results, each.name))}" for each in told
    )
    text = f"Ranges that hold 95% of the kept values: {ranges}."
    if len(told) < len(narrowed):
        text += " The rest are under Parameters."
    if any(unit_of(results, each.name) == TIMES for each in told):
        text += f" ({TIMES} is a multiple of the published value.)"
    if cut := [each for each in narrowed if each.at_edge]:
        text += f" Kept values of {_names(cut)} reach the edge of the prior, so the data may allow more."
    return Finding(f"The data constrain {_names(narrowed)}.", text)


def _names(found: Sequence[Constraint]) -> str:
    return listed([each.name for each in found])


def _ranges(found: Constraint) -> str:
    return " or ".join(span(*ends) for ends in found.ranges)


def _table(results: Results, found: Sequence[Constraint]) -> Table:
    return Table(
        f"A parameter counts as constrained if its range covers at most {percent(NARROWED)} of its prior; "
        "with nothing learned it would cover 95%.",
        ["Parameter", "Verdict", "95% of kept values", "Prior covered", "Median", "Trades off chiefly with"],
        [
            [
                label(each.name, unit_of(results, each.name)),
                VERDICTS[each.verdict],
                _ranges(each),
                percent(each.prior_share),
                number(each.median, like=each.ranges[0]) if len(each.ranges) == 1 else NONE,
                listed(each.partners) or NONE,
            ]
            for each in found
        ],
    )


def _row(results: Results, sample: FloatArray, found: Constraint, index: int) -> Row:
    published = published_point(results)
    return Row(
        name=found.name,
        unit=unit_of(results, found.name),
        prior=results.space.priors[found.name],
        values=sample[:, index],
        ranges=found.ranges,
        note=VERDICTS[found.verdict],
        published=None if published is None else published[index],
    )
