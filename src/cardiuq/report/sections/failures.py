"""Runs that failed: how many, why, and where."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from cardiuq.core.arrays import BoolArray, FloatArray, TextArray
from cardiuq.core.runs import OK, Runs
from cardiuq.external.command import ACCOUNT, failure_name
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Listing, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import count, label, listed, percent, span, with_unit
from cardiuq.store.results import Results

_MARKS = [
    (drawing.VERMILION, "x"),
    (drawing.BLUE, "+"),
    ("black", "1"),
    (drawing.GREEN, "^"),
    (drawing.ORANGE, "s"),
]


def build(results: Results) -> Section:
    parts = {f"Wave {wave.number}": wave.runs for wave in results.waves} | {"Audit": results.audit_runs}
    status = np.concatenate([runs.status for runs in parts.values()])
    failed = np.asarray(status != OK, dtype=bool)
    if not failed.any():
        return Section("Failed runs", [f"None of the {len(status):,} runs failed, the audit's included."])

    lead = f"{failed.sum():,} of {count(len(status), 'run')} failed, the audit's included."
    learned = [wave.number for wave in results.waves if "failure_cutoff" in wave.emulators]
    if learned:
        effect = f"From wave {learned[0]}, points very likely to fail were ruled out for that alone."
    else:
        effect = "No failing region could be learned from them, so they rule out nothing."
    place, blocks = account(results, parts, "failures")
    named = listed([f"{cause} ({n:,})" for cause, n in Counter(status[failed]).most_common()], most=4)
    finding = Finding(lead, f"Status: {named}. " + effect * (not failed.all()))
    return Section("Failed runs", [f"{lead} {place} {effect}", *blocks], [finding])


def account(results: Results, parts: Mapping[str, Runs], figure_name: str) -> tuple[str, list[Block]]:
    """Return a sentence on where some runs failed, with a table, a figure and any program's own words."""
    points, status = (
        np.concatenate([getattr(runs, key) for runs in parts.values()]) for key in ("points", "status")
    )
    failed = np.asarray(status != OK, dtype=bool)
    causes = [cause for cause, _ in Counter(status[failed]).most_common()]
    separation = _separation(points, failed)
    table = Table(
        "Failed runs by status. Each keeps its row in runs.nc.",
        ["Status", *parts],
        [[cause, *(f"{(runs.status == cause).sum():,}" for runs in parts.values())] for cause in causes],
    )
    shown = sorted(np.argsort(-separation, kind="stable")[:2].tolist())
    caption = "Where runs failed"
    caption += ", on the two parameters that best tell them from the rest." if len(results.space) > 2 else "."
    plot = Plot(figure_name, _figure(results, points, status, causes, shown), caption)
    return _place(results, points, failed, separation), [table, plot, *_accounts(results, points, status)]


def _accounts(results: Results, points: FloatArray, status: TextArray) -> list[Block]:
    """Quote one failure of each kind, if the simulator is a program whose failed runs were kept."""
    folder, found = results.layout.failed_runs(results.spec.fingerprint), {}
    if not folder.exists():
        return []
    for point, cause in zip(points, status, strict=True):
        path = folder / failure_name(cause, point) / ACCOUNT
        if cause != OK and cause not in found and path.exists():
            found[cause] = Listing(f"{cause}: {path.parent.name}", path.read_text(errors="replace"))
    where = folder.relative_to(results.layout.root)
    return [f"Each failed run's folder, with its stderr.txt, is kept in {where}.", *found.values()]


def _separation(points: FloatArray, failed: BoolArray) -> FloatArray:
    """Return each parameter's Kolmogorov-Smirnov statistic of failed against other runs, times root n."""
    n, m = failed.sum(), (~failed).sum()
    if not m:
        return np.zeros(points.shape[1])
    steps = np.where(failed, 1 / n, -1 / m)[np.argsort(points, axis=0)]
    return np.abs(steps.cumsum(axis=0)).max(axis=0) * np.sqrt(n * m / (n + m))


def _place(results: Results, points: FloatArray, failed: BoolArray, separation: FloatArray) -> str:
    critical = np.sqrt(
        np.log(2 * len(separation) / 0.001) / 2
    )  # Passed by chance once in a thousand studies.
    telling = sorted(index for index in np.argsort(-separation)[:3] if separation[index] > critical)
    low, high = np.quantile(points[failed][:, telling], [0.025, 0.975], axis=0).reshape(2, -1)
    inside = ((low <= points[:, telling]) & (points[:, telling] <= high)).all(axis=1)
    if inside.all() or not inside.any() or failed[inside].mean() < 2 * failed[~inside].mean():
        return "They do not gather in one range of any parameter."
    names = [results.space.names[index] for index in telling]
    box = [
        f"{name} is {with_unit(span(*ends), unit_of(results, name))}"
        for name, *ends in zip(names, low, high, strict=True)
    ]
    return (
        f"Where {listed(box)}, {percent(failed[inside].mean())} of runs failed; "
        f"elsewhere, {percent(failed[~inside].mean())}."
    )


def _figure(
    results: Results, points: FloatArray, status: TextArray, causes: list[str], shown: list[int]
) -> Figure:
    groups = {"succeeded": status == OK} | {cause: status == cause for cause in causes[: len(_MARKS) - 1]}
    if len(causes) >= len(_MARKS):
        groups["other failures"] = np.isin(status, causes[len(_MARKS) - 1 :])
    names = [results.space.names[index] for index in shown]
    scales = [Scale.around(points[:, index], log=results.space.log[index], margin=0.02) for index in shown]
    height = 3.2 if len(shown) == 2 else 0.3 * len(groups) + 0.5
    figure = Figure(figsize=(6.6, height + 0.65))
    axes = drawing.place(figure, 1.1, 0.55, 3.4, height)
    for row, ((name, rows), (colour, marker)) in enumerate(
        zip(groups.items(), [("#B0B0B0", "."), *_MARKS], strict=False)
    ):
        dots = drawing.thinned(points[rows][:, shown], 1500)
        y = dots[:, 1] if len(shown) == 2 else row + drawing.jitter(len(dots), 0.6)
        axes.plot(
            dots[:, 0], y, marker, color=colour, markersize=3.5, mew=0.7, label=drawing.wrapped(name, 1.5)
        )
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), handletextpad=0.2)
    for axis, name, scale in zip(drawing.XY, names, scales, strict=False):
        scale.apply(axes, axis, label=label(name, unit_of(results, name)))
    if len(shown) == 1:
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    return figure
