"""The whole plan of a study, for a dry run. Snakemake's own stops at the next wave's decision."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import AUDIT, wave_of
from cardiuq.store.run_store import RunStore
from cardiuq.study.plan import Plan
from cardiuq.study.scheduling import Schedule
from cardiuq.study.tally import Tally, read_design

TIMED_RUNS = 16


def forecast(schedule: Schedule) -> str:
    """Return a table of every wave that may run. No result is written, and no user's program is run."""
    plan, spec = schedule.plan, schedule.spec
    store = RunStore.of(plan.layout.store, spec)
    designs = _designs(plan)
    tallies = {part: Tally.count(store, points) for part, points in designs.items() if points is not None}
    if spec.is_offline:  # The user's results are not in the store.
        current = plan.stamp("first_wave").exists()
        done = [part for part in tallies if current and plan.layout.runs(part).exists()]
        tallies |= {part: replace(tallies[part], done=tallies[part].runs) for part in done}
    measured = [tally for tally in tallies.values() if tally.seconds is not None]
    seconds = measured[-1].seconds if measured else _cost_elsewhere(plan, store)
    lines = [f"Plan for {spec.study}", "", _row("", "runs", "reused", "to run", "jobs", "core-hours")]
    total = 0
    for part in designs:
        tally = tallies.get(part) or Tally(spec.fingerprint, spec.n_runs(part), 0, 0, 0, None, None, None)
        due = tally.runs - tally.done
        total += due
        known = seconds is not None or not schedule.on_cluster
        jobs = (
            0
            if not due or spec.is_offline
            else schedule.jobs(part, replace(tally, seconds=seconds))
            if known
            else "?"
        )
        name = "audit" if part == AUDIT else f"wave {wave_of(part)}"
        reused = tally.done if part in tallies else "?"
        lines.append(_row(name, tally.runs, reused, due, jobs, _hours(due * spec.ranks, seconds)))
    lines += [_row("total", "", "", total, "", _hours(total * spec.ranks, seconds)), ""]
    lines += [spec.imported["account"]] if spec.imported else []
    if len(tallies) < len(designs):
        lines.append("Where reuse is ?, the points are yet to be chosen. The waves may also end sooner.")
    if seconds is not None:
        lines.append(f"Core-hours are of simulation alone, at a measured {seconds:.3g} s for a run.")
    else:
        rate = total * spec.ranks / 3600
        lines.append(
            f"No run has been measured. Each second that one takes costs {rate:.3g} core-hours in all."
        )
        if spec.time_limit_s:
            lines.append(f"At the simulator's time limit, that is {rate * spec.time_limit_s:.3g} core-hours.")
    return "\n".join([*lines, ""])


def _designs(plan: Plan) -> dict[str, FloatArray | None]:
    """Return each part that may run, with its points if the study as it now stands has chosen them."""
    layout = plan.layout
    designs: dict[str, FloatArray | None] = {}
    for wave in range(1, plan.spec.max_waves + 1):
        part = layout.part(wave)
        designs[part] = _chosen(plan, part, "first_wave" if wave == 1 else "waves")
        if plan.stamp("waves").exists() and _has_ended(plan, wave):
            break
    if designs[layout.part(1)] is None:
        designs[layout.part(1)] = _first_design(plan)
    return designs | {AUDIT: _chosen(plan, AUDIT, "ending")}


def _chosen(plan: Plan, part: str, scope: str) -> FloatArray | None:
    try:
        return read_design(plan.layout, part) if plan.stamp(scope).exists() else None
    except OSError:
        return None


def _has_ended(plan: Plan, wave: int) -> bool:
    try:
        return read_json(plan.layout.decision(wave))["verdict"] != "continue"
    except InputError:
        return False


def _first_design(plan: Plan) -> FloatArray:
    from cardiuq.store.results import Results
    from cardiuq.study.design import first_points

    return first_points(Results(plan.layout, plan.spec))


def _cost_elsewhere(plan: Plan, store: RunStore) -> float | None:
    """Return a run's time from any stored runs, or for a cell model, by timing a few here."""
    from cardiuq.core.seeds import stream
    from cardiuq.store.catalogue import all_rows
    from cardiuq.study.study import load_study

    seconds = all_rows(store.catalogue())["seconds"]
    if np.isfinite(seconds).any():
        return float(np.nanmean(seconds))
    if plan.spec.settings["simulator"]["kind"] != "cell":
        return None
    study = load_study(plan.spec.study)
    points = study.space.sample(TIMED_RUNS, stream(0, "forecast"))
    study.simulator.run(points[:1])  # Compiling is no part of a run's cost.
    start = time.process_time()
    study.simulator.run(points)
    return (time.process_time() - start) / TIMED_RUNS


def _hours(core_runs: int, seconds: float | None) -> str:
    if seconds is None:
        return "?" if core_runs else "0"
    hours = core_runs * seconds / 3600
    return f"{hours:,.0f}" if hours >= 10 else np.format_float_positional(hours, 2, False, False, "-")


def _row(name: str, *cells: int | str) -> str:
    return f"{name:<8}" + "".join(
        f"{cell:>12,}" if isinstance(cell, int) else f"{cell:>12}" for cell in cells
    )
