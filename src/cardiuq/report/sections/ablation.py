"""The probability of sustained re-entry under each plan, and where re-entry anchors."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cardiuq.config.patient import NO_ABLATION
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.posterior_blocks import cautions, known
from cardiuq.report.surface_maps import Row, surface_figure
from cardiuq.report.wording import NONE, listed, percent
from cardiuq.store.results import Results

_MOST_MAPS, _LEVEL = 8, 0.05


def build(results: Results) -> Section:
    summary, maps = results.ablation.summary, results.ablation.groups["anchors"]
    plans, shares = summary["plans"], maps["anchored"].values
    top = max(float(np.nanmax(shares)), 0.05)
    rows = [
        Row(f"Anchors under {name} (share of draws)", values, "viridis", (0, top))
        for name, values in list(zip(plans, shares, strict=True))[:_MOST_MAPS]
    ]
    blocks: list[Block] = [
        f"Every plan meets the same {plans[NO_ABLATION]['runs']} draws from the {summary['inputs']}. A draw "
        "counts if, under any protocol, a wave is still circulating at the end. These are probabilities for "
        "the model, which is a research tool and no basis for treating a patient.",
        *summary["notes"],
        Plot(
            "ablation",
            _intervals(plans),
            "The probabilities, with 95% intervals for their Monte Carlo error.",
        ),
        Table(
            "The plans. Changes are from no ablation, draw by draw, with McNemar's exact test.",
            ["Plan", "Probability", "Standard error", "95% interval", "Prevented", "Caused", "p"],
            [
                [
                    name,
                    *(NONE if each[key] is None else percent(each[key]) for key in ("probability", "se")),
                    _interval(each),
                    *(known(each.get(key), 2) for key in ("prevented", "caused", "p_value")),
                ]
                for name, each in plans.items()
            ],
        ),
        Plot(
            "anchors",
            surface_figure(maps, rows),
            "The rims and cores that re-entry turns about. Grey does not conduct.",
        ),
    ]
    return Section("Ablation", blocks, [*cautions(summary["notes"]), _finding(plans)])


def _interval(plan: dict[str, Any]) -> str:
    return f"{percent(plan['low'])} to {percent(plan['high'])}"


def _finding(plans: dict[str, Any]) -> Finding:
    """With several plans, each must pass a stricter test (Bonferroni)."""
    others = {name: each for name, each in plans.items() if name != NO_ABLATION}
    clear = {name: each["change"] for name, each in others.items() if each["p_value"] < _LEVEL / len(others)}
    sides = {
        "lowered": [n for n, change in clear.items() if change < 0],
        "raised": [n for n, change in clear.items() if change > 0],
    }
    text = " ".join(f"It is {verb} by {listed(names)}." for verb, names in sides.items() if names)
    if unclear := [name for name in others if name not in clear]:
        text += f" These draws cannot tell {listed(unclear, last='or')} from no ablation."
    return Finding(
        f"Without ablation, the probability of sustained re-entry is {_interval(plans[NO_ABLATION])}.",
        text.strip(),
    )


def _intervals(plans: dict[str, Any]) -> Figure:
    names = [drawing.wrapped(name, 1.5, 1) for name in plans]
    size = (0.7 * drawing.WIDTH, 0.7 + 0.25 * len(plans))
    figure, [axes] = drawing.panels(1, 1, size, left=drawing.text_width(names) + 0.2, top=0.1)
    share, low, high = (
        np.array([each[key] for each in plans.values()], dtype=float)
        for key in ("probability", "low", "high")
    )
    axes.hlines(range(len(plans)), low, high, color=drawing.BLUE)
    axes.plot(share, range(len(plans)), "o", color=drawing.BLUE, clip_on=False)
    axes.set_yticks(range(len(plans)), names)
    axes.set(xlim=(0, 1), ylim=(len(plans) - 0.5, -0.5), xlabel="Probability of sustained re-entry")
    return figure
