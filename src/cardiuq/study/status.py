"""How far a study has come. Unless a design is under way, only small JSON files are read."""

from collections import Counter
from dataclasses import replace

from cardiuq.store.json_files import read_json, read_summaries, write_json
from cardiuq.store.layout import AUDIT, Layout
from cardiuq.store.spec import Loop, Spec
from cardiuq.study.analyses import analyses, parts_due
from cardiuq.study.driver import DriverRecord, is_held
from cardiuq.study.sizing import duration, job_count
from cardiuq.study.tally import Tally
lazy from cardiuq.store.run_store import RunStore


def summarise(layout: Layout) -> None:
    """The stage that gathers the analyses' summaries into one file."""
    write_json(layout.summary, read_summaries(layout, Spec.read(layout).analyses))


def describe_progress(layout: Layout) -> str:
    spec, record = Spec.read(layout), DriverRecord.read(layout)
    due, summaries = parts_due(layout, spec), read_summaries(layout, spec.analyses)
    tallies = {part: _tally(layout, spec, part) for part in due if layout.design(part).exists()}
    lines = [f"Study: {spec.study}"]
    for name in spec.analyses:
        lines += [
            _describe_part(layout, spec, part, tallies[part])
            for part in spec.parts_of(name)
            if part in tallies
        ]
        lines += [
            Loop.account(loop.title, read_json(layout.progress(folder)))
            for folder, loop in spec.loops.items()
            if loop.analysis == name and layout.progress(folder).exists()
        ]
        if name in summaries and (account := analyses()[name].describe(summaries[name])):
            lines.append(account)
    if layout.report.exists():
        return "\n".join([*lines, f"The report is {layout.report}"])
    if requests := layout.read_requests():
        return "\n".join([*lines, *requests])
    if is_held(layout):
        lines.append("Not finished: it is running.")
    else:
        lines.append("Not finished, and not running. The command that started it resumes it.")
    if record and record.slurm_name:
        states = Counter(record.slurm_jobs().values())
        running = states.total() - states["PENDING"]
        lines.append(f"Slurm jobs: {states['PENDING']} queued, {running} running.")
    if loops := [each.title for each in spec.loops.values() if not (layout.root / each.result).exists()]:
        lines.append(f"Time left: not known, since the {loops[0]} runs until its method ends.")
    elif record:
        lines.append(_describe_time_left(spec, record, due, tallies))
    return "\n".join(lines)


def _tally(layout: Layout, spec: Spec, part: str) -> Tally:
    if layout.runs(part).exists() and (tally := Tally.read(layout.tally(part))):
        return tally

    return Tally.of_part(RunStore.of(layout.store, spec.of_part(part)), layout, part)


def _describe_part(layout: Layout, spec: Spec, part: str, tally: Tally) -> str:
    counts = f"{tally.done:,} of {tally.runs:,} runs done, {tally.failed:,} failed, {tally.reused:,} reused"
    remark = analyses()[spec.parts[part].analysis].remark(layout, part)
    return f"{spec.parts[part].label.capitalize()}: {'; '.join(filter(None, [counts, remark]))}."


def _describe_time_left(spec: Spec, record: DriverRecord, due: list[str], tallies: dict[str, Tally]) -> str:
    costs = {tally.fingerprint: tally for tally in tallies.values() if tally.seconds is not None}
    if not costs:
        return "Time left: not known until a run has finished."
    seconds, unmeasured = 0.0, []
    for part in due:
        own = spec.of_part(part)
        if cost := costs.get(own.fingerprint):
            tally = tallies.get(part, replace(cost, runs=spec.n_runs(part), done=0))
            workers = record.workers_for(own.ranks)
            jobs = job_count(own, part, cost, record.job_seconds, workers) or 1
            seconds += (tally.runs - tally.done) * (cost.seconds or 0) / min(jobs, workers)
        elif not own.is_offline:
            unmeasured.append(spec.parts[part].title)
    proviso = f", if all {spec.max_waves} waves are needed" if AUDIT in due and AUDIT not in tallies else ""
    proviso += f", without {', '.join(unmeasured)} (not yet measured)" if unmeasured else ""
    return f"Time left: about {duration(seconds)} of simulation{proviso}. Analysis and queueing add to it."
