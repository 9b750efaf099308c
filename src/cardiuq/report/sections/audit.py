"""The check of the final region against the simulator itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import matching_summary
from cardiuq.report.wording import count, number, percent, share_of_prior
from cardiuq.store.results import Results

LEAST_YIELD = 0.8
MOST_EXCLUDED = 0.05
MARGINAL = 0.8
"""A match is marginal if its implausibility is above this share of the threshold."""
_ONE_SIDED = 1.645
"""The standard errors that give a 95% upper bound."""
_STRATA = {
    "inside": "Kept",
    "near": "Just ruled out",
    "far": "Further out",
    "beyond": "The rest of the prior",
}


def build(results: Results) -> Section:
    summary = matching_summary(results)
    audit, empty = summary["audit"], summary["stopped"] == "empty"
    names = _STRATA | {"inside": "The least implausible points"} if empty else _STRATA
    blocks: list[Block] = [
        "The audit runs the simulator itself at fresh points, which no emulator has seen. Runs in the "
        "region show how much of it truly matches. Runs outside it, most of them close by, look for "
        "matches that were wrongly ruled out; each is weighted by the share of the prior that it stands "
        "for. The audit tests the emulators, not the model or the assumptions, and it can miss a small, "
        "distant part of the region.",
        Table(
            "The audit's runs.",
            ["Drawn from", "Share of the prior", "Runs", "Failed", "Matched"],
            [
                [
                    names[name],
                    share_of_prior(row["volume"], 0),
                    *(f"{row[key]:,}" for key in ("runs", "failed", "accepted")),
                ]
                for name, row in audit["strata"].items()
            ],
        ),
    ]
    if results.audit_runs.ok.any():
        caption = (
            "The emulators' implausibility against the simulator's, for the audit's runs. The lines are "
            "the threshold. Values beyond an axis, and the infinite values given to failures, are drawn at "
            "its end."
        )
        blocks.append(Plot("audit", _figure(results), caption))
    finding = _empty_finding(summary) if empty else _finding(results)
    # Where the simulator never worked, finding no match shows nothing.
    return Section("Audit", blocks, [finding] if finding.caution or results.audit_runs.ok.any() else [])


def _finding(results: Results) -> Finding:
    audit, threshold = matching_summary(results)["audit"], results.matching.threshold
    best_lost = (
        results.audit["true_implausibility"]
        .values[results.audit["in_stratum"].values > 0]
        .min(initial=np.inf)
    )
    inside, *others = audit["strata"].values()
    tried, found = (sum(stratum[key] for stratum in others) for key in ("runs", "accepted"))
    interval = f"{percent(audit['yield_low'])} to {percent(audit['yield_high'])}"
    text = (
        f"Of {count(inside['runs'], 'fresh run')} in the region, {inside['accepted']:,} matched: a yield of "
        f"{percent(audit['yield'])} (95% interval {interval})."
    )
    if inside["failed"]:
        text += f" The simulator failed in {inside['failed']:,}."
    if found:
        text += (
            f" Of {tried:,} outside it, {found:,} matched, which puts the share of all matching points that "
            "was wrongly ruled out at "
            f"{share_of_prior(audit['wrongly_excluded'], audit['wrongly_excluded_se'])}."
        )
        text += f" The best has implausibility {number(best_lost)}; the threshold is {number(threshold)}."
    elif tried:
        text += f" Of {tried:,} outside it, none matched."
    lost = audit["wrongly_excluded"] or 0
    most_lost = min(lost + _ONE_SIDED * (audit["wrongly_excluded_se"] or 0), 1)
    unsure = lost <= MOST_EXCLUDED < most_lost
    if unsure:
        text += (
            f" With so few runs, up to {percent(most_lost)} of the matching points could still lie outside."
        )
    faults = {
        "holds many points that do not match": audit["yield"] < LEAST_YIELD,
        "leaves out points that match": lost > MOST_EXCLUDED,
    }
    if list(faults.values()) == [False, True] and best_lost > MARGINAL * threshold:
        return Finding("The audit found marginal matches outside the region.", text, caution=True)
    if found_faults := [fault for fault, present in faults.items() if present]:
        lead = f"The audit is poor: the region {' and '.join(found_faults)}."
        advice = "Treat the ranges as provisional. More runs_per_wave usually helps."
        return Finding(lead, f"{text} {advice}", caution=True)
    if unsure or audit["yield_low"] < LEAST_YIELD:
        return Finding("The audit is inconclusive.", f"{text} More audit_runs would narrow the interval.")
    return Finding("The audit supports the region.", text)


def _empty_finding(summary: Mapping[str, Any]) -> Finding:
    strata = summary["audit"]["strata"].values()
    tried, found = (sum(stratum[key] for stratum in strata) for key in ("runs", "accepted"))
    if found := found + sum(wave["accepted"] for wave in summary["waves"]):
        return Finding(
            "Do not trust the empty region.",
            f"The simulator itself matched the data in {count(found, 'run')}, so the emulators ruled out too "
            "much. More runs_per_wave usually helps.",
            caution=True,
        )
    return Finding("The audit agrees.", f"None of its {tried:,} fresh runs matched.")


def _figure(results: Results) -> Figure:
    threshold, audit = results.matching.threshold, results.audit
    scores = np.array([audit["true_implausibility"].values, audit["implausibility"].values])
    top = float(np.clip(np.quantile(scores[np.isfinite(scores)], 0.9), 2.5 * threshold, None))
    scale = Scale(0, top) if top < 6 * threshold else Scale(threshold / 6, top, log=True)
    matched, kept = scores[0] <= threshold, (audit["in_stratum"].values == 0) & (results.nroy is not None)
    groups = [
        ("Kept, and matches", kept & matched, drawing.BLUE, "."),
        ("Kept, but does not match", kept & ~matched, drawing.ORANGE, "^"),
        ("Ruled out, but matches", ~kept & matched, drawing.VERMILION, "x"),
        ("Ruled out, and does not match", ~kept & ~matched, drawing.GREY, "."),
    ]
    figure = Figure(figsize=(6.4, 3.4))
    axes = drawing.place(figure, 0.85, 0.5, 2.8, 2.8)
    for name, rows, colour, marker in groups:
        dots = drawing.thinned(np.clip(scores.T[rows], scale.low, scale.high), 1500)
        axes.plot(
            *dots.T, marker, color=colour, markersize=3.5, clip_on=False, label=f"{name} ({rows.sum():,})"
        )
    for line in (axes.axhline, axes.axvline):
        line(threshold, color="black", linewidth=0.5)
    axes.legend(loc="upper left", bbox_to_anchor=(1.03, 1), handletextpad=0.2)
    scale.apply(axes, "x", 6, label="Implausibility by the simulator")
    scale.apply(axes, "y", 6, label="Implausibility by the emulators")
    return figure
