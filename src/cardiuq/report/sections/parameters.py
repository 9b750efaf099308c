"""What remains of the prior, and what that says of each parameter."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.blocks import Finding, Plot, Section, Table
from cardiuq.report.constraints import NARROWED, Constraint, constraints
from cardiuq.report.drawing import Scale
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

_VERDICTS = {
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
            Plot("parameters", _figure(results, sample, found, drawn), caption),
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
    by_verdict = {verdict: [each for each in found if each.verdict == verdict] for verdict in _VERDICTS}
    findings = [_constrained(results, sorted(by_verdict["constrained"], key=lambda each: each.prior_share))]
    if tied := by_verdict["combination"]:
        closest = max(tied, key=lambda each: each.tie)
        findings.append(
            Finding(
                f"Constrained only in combination: {_names(tied)}.",
                f"{'Each' if len(tied) > 1 else 'It'} can take most values of its prior, but only if other "
                f"parameters make up for it. {'For example, ' * (len(tied) > 1)}{closest.name} trades off "
                f"with {listed(closest.partners, most=4)}.",
            )
        )
    if shifted := by_verdict["shifted"]:
        text = "Most of the prior's range is kept, but some parts of it more often than others."
        findings.append(Finding(f"Weakly constrained: {_names(shifted)}.", text))
    if free := by_verdict["free"]:
        text = "The kept values are spread much as in the prior"
        text += ", and no close tie to another parameter was found." if len(found) > 1 else "."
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
        ["Parameter", "Verdict", "95% of kept values", "Prior covered", "Median", "Trades off with"],
        [
            [
                label(each.name, unit_of(results, each.name)),
                _VERDICTS[each.verdict],
                _ranges(each),
                percent(each.prior_share),
                number(each.median, like=each.ranges[0]) if len(each.ranges) == 1 else NONE,
                listed(each.partners, most=3) or NONE,
            ]
            for each in found
        ],
    )


def _figure(
    results: Results, sample: FloatArray, found: Sequence[Constraint], drawn: Sequence[int]
) -> Figure:
    """Draw a row for each parameter, all on one Axes. Rows in a run of equal scales share their ticks."""
    published, priors = published_point(results), list(results.space.priors.values())
    scales = [Scale.of_prior(priors[index], sample[:, index]) for index in drawn]
    names = [drawing.wrapped(label(found[i].name, unit_of(results, found[i].name)), 1.8) for i in drawn]
    key = [
        Patch(color=drawing.PALE, label="Prior"),
        Patch(color=drawing.SKY, label="Kept"),
        Line2D([], [], color=drawing.BLUE, linewidth=2.5, label="95% of kept values"),
        *([Line2D([], [], label="Published model", **drawing.PUBLISHED)] * (published is not None)),
    ]
    row = float(np.clip(2.6 / len(drawn), 0.28, 1.2))
    ticked = [scale != following for scale, following in zip(scales, [*scales[1:], None], strict=True)]
    floors = -np.cumsum([row + 0.2 * above for above in [False, *ticked[:-1]]])
    left, height = drawing.text_width(names) + 0.25, 0.25 - floors[-1]
    figure = Figure(figsize=(drawing.WIDTH, height + 0.3))
    axes = drawing.place(figure, left, 0, drawing.WIDTH - left - 1.7, height)
    axes.set(xlim=(0, 1), ylim=(-height, 0))
    axes.set_axis_off()
    drawing.add_key(figure, key, len(key))

    edges, outlines, bars, marks = np.linspace(0, 1, 41), [], [], []
    for index, scale, name, floor, has_ticks in zip(drawn, scales, names, floors, ticked, strict=True):
        prior = np.diff(priors[index].cdf(scale.value(edges)))
        kept = np.histogram(np.clip(scale.position(sample[:, index]), 0, 1), edges)[0] / len(sample)
        for share in (prior, kept):
            heights = np.pad(share.repeat(2), 1) * (row - 0.08) / max(prior.max(), kept.max())
            outlines.append(np.column_stack([edges.repeat(2), floor + heights]))
        bars += [(x, floor) for ends in found[index].ranges for x in (*scale.position(ends), np.nan)]
        if published is not None and scale.low <= published[index] <= scale.high:
            marks.append((float(scale.position(published[index])), floor))
        axes.text(-0.025, floor + row / 2 - 0.04, name, ha="right", va="center", linespacing=1)
        verdict = _VERDICTS[found[index].verdict]
        axes.text(1.04, floor + row / 2 - 0.04, verdict, va="center", color=drawing.GREY)
        for value, text in zip(*scale.ticks(5), strict=True) if has_ticks else ():
            at = float(scale.position(value))
            axes.plot([at, at], [floor, floor - 0.05], color="black", linewidth=0.6, clip_on=False)
            axes.text(at, floor - 0.07, text, ha="center", va="top", size=7.5)
    colours = [drawing.PALE, (drawing.SKY, 0.75)]
    axes.add_collection(PolyCollection(outlines, facecolors=colours, linewidths=0), autolim=False)
    axes.plot(*np.transpose(bars), color=drawing.BLUE, linewidth=2.5, clip_on=False)
    axes.plot(*np.reshape(marks, (-1, 2)).T, clip_on=False, **drawing.PUBLISHED)
    return figure
