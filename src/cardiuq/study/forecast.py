"""The whole plan of a study, for a dry run. Snakemake's own stops at the next wave's decision."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import analyses, parts_due
from cardiuq.study.plan import Plan
from cardiuq.study.scheduling import Schedule
from cardiuq.study.study import Study
from cardiuq.study.tally import Tally, designed_parts, read_design
lazy from cardiuq.core.seeds import stream
lazy from cardiuq.store.catalogue import all_rows

TIMED_RUNS = 16


def forecast(schedule: Schedule) -> str:
    """Return a table of every design that may run. No result is written, and no user's program is run."""
    plan, spec = schedule.plan, schedule.spec
    specs = {part: spec.of_part(part) for part in parts_due(plan.layout, spec)}
    tallies = _tallies(plan, specs)
    costs: dict[str, float | None] = {
        t.fingerprint: t.seconds for t in tallies.values() if t.seconds is not None
    }
    rows: list[list[int | str]] = [["", "runs", "reused", "to run", "jobs", "core-hours"]]
    total, core_seconds = 0, 0.0
    unmeasured: list[tuple[float, float | None]] = []
    for part, own in specs.items():
        if own.fingerprint not in costs:
            costs[own.fingerprint] = _cost_elsewhere(own, RunStore.of(plan.layout.store, own))
        seconds = costs[own.fingerprint]
        tally = tallies.get(part) or Tally(own.fingerprint, spec.n_runs(part), 0, 0, 0, None, None, None)
        due, reused = tally.runs - tally.done, tally.done if part in tallies else "?"
        jobs: int | str = 0
        if due and not own.is_offline:
            known = seconds is not None or not schedule.on_cluster
            jobs = schedule.jobs(part, replace(tally, seconds=seconds)) if known else "?"
        if due and seconds is None:
            unmeasured.append((due * own.ranks / 3600, own.time_limit_s))
        cost = due * own.ranks * (seconds or 0)
        total, core_seconds = total + due, core_seconds + cost
        hours = "?" if due and seconds is None else _hours(cost)
        rows.append([spec.parts[part].label, tally.runs, reused, due, jobs, hours])
    rows.append(["total", "", "", total, "", "?" if unmeasured else _hours(core_seconds)])
    lines = [f"Plan for {spec.study}", "", *([*_table(rows), ""] if specs else []), *_loops(plan)]
    lines += [spec.imported["account"]] if spec.imported else []
    if len(tallies) < len(specs):
        sooner = " The waves may also end sooner." * ("history_matching" in spec.analyses)
        lines.append(f"Where reuse is ?, the points are yet to be chosen.{sooner}")
    if measured := dict.fromkeys(f"{seconds:.3g} s" for seconds in costs.values() if seconds is not None):
        lines.append(f"Core-hours are of simulation alone, at a measured {' or '.join(measured)} for a run.")
    if unmeasured:
        rate = sum(rate for rate, _ in unmeasured)
        lines.append(
            f"Where core-hours are ?, no run has been measured. Each second of a run costs {rate:.3g} in all."
        )
        if all(limit for _, limit in unmeasured):
            most = sum(rate * (limit or 0) for rate, limit in unmeasured)
            lines.append(f"At the simulator's time limit, that is {most:.3g} core-hours.")
    return "\n".join([*lines, ""])


def _loops(plan: Plan) -> Iterator[str]:
    """Tell of the jobs whose runs cannot be counted beforehand."""
    for loop in plan.spec.loops.values():
        if plan.stamp(loop.scope).exists() and (plan.layout.root / loop.result).exists():
            yield f"The {loop.title} is done."
            continue
        own = plan.spec.with_simulator(loop.simulator)
        seconds = _cost_elsewhere(own, RunStore.of(plan.layout.store, own)) if loop.most_runs else None
        limit = f", up to about {loop.most_runs:,} runs" * bool(loop.most_runs)
        cost = f" Each 10,000 runs take {_hours(1e4 * seconds * own.ranks)} core-hours." if seconds else ""
        yield f"The {loop.title} is one job, which runs the simulator as often as it needs{limit}.{cost}"


def _tallies(plan: Plan, specs: dict[str, Spec]) -> dict[str, Tally]:
    """Count the stored runs of each part whose points are known."""
    layout, designed, tallies = plan.layout, designed_parts(plan.layout, plan.spec), {}
    for part, own in specs.items():
        foresee = analyses()[own.parts[part].analysis].foresee
        points = read_design(layout, part) if part in designed else foresee(layout, plan.spec, part)
        if points is not None:
            tallies[part] = Tally.count(RunStore.of(layout.store, own), points)
        if own.is_offline and part in designed and layout.runs(part).exists():
            tallies[part] = replace(tallies[part], done=tallies[part].runs)  # These are not in the store.
    return tallies


def _cost_elsewhere(spec: Spec, store: RunStore) -> float | None:
    """Return a run's time from any stored runs, or for a cell model, by timing a few here."""
    seconds = all_rows(store.catalogue())["seconds"]
    if np.isfinite(seconds).any():
        return float(np.nanmean(seconds))
    if spec.settings["simulator"]["kind"] != "cell":
        return None
    study = Study.frozen(spec)
    points = study.space.sample(TIMED_RUNS, stream(0, "forecast"))
    study.simulator.run(points[:1])  # Compiling is no part of a run's cost.
    start = time.process_time()
    study.simulator.run(points)
    return (time.process_time() - start) / TIMED_RUNS


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.0f}" if hours >= 10 else np.format_float_positional(hours, 2, False, False, "-")


def _table(rows: list[list[int | str]]) -> list[str]:
    width = max(8, *(len(str(row[0])) for row in rows))
    return [
        f"{name:<{width}}"
        + "".join(f"{cell:>12,}" if isinstance(cell, int) else f"{cell:>12}" for cell in cells)
        for name, *cells in rows
    ]
