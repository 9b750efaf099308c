"""How far a study has come. Unless a wave is under way, only small JSON files are read."""

from collections import Counter
from dataclasses import replace
from typing import Any

from cardiuq.store.json_files import read_json
from cardiuq.store.layout import AUDIT, Layout, wave_of
from cardiuq.store.spec import Spec
from cardiuq.study.driver import DriverRecord, is_held
from cardiuq.study.sizing import duration, job_count
from cardiuq.study.tally import Tally

ENDINGS = {
    "converged": "The waves have converged.",
    "max_waves": "The waves stopped at max_waves. Raise it to go on.",
    "empty": "The region is empty.",
}


def describe_progress(layout: Layout) -> str:
    spec, record = Spec.read(layout), DriverRecord.read(layout)
    parts = [part for part in layout.parts() if _is_due(layout, spec, part)]
    tallies = {part: _tally(layout, spec, part) for part in parts}
    lines = [f"Study: {spec.study}", *(_describe_part(layout, *each) for each in tallies.items())]
    if layout.summary.exists():
        lines.append(describe_ending(read_json(layout.summary)["history_matching"]))
    if layout.report.exists():
        return "\n".join([*lines, f"The report is {layout.report}"])
    if layout.request.exists():
        return "\n".join([*lines, layout.request.read_text()])
    if is_held(layout):
        lines.append("Not finished: it is running.")
    else:
        lines.append("Not finished, and not running. The command that started it resumes it.")
    if record and record.slurm_name:
        states = Counter(record.slurm_jobs().values())
        running = states.total() - states["PENDING"]
        lines.append(f"Slurm jobs: {states['PENDING']} queued, {running} running.")
    if record:
        lines.append(_describe_time_left(layout, spec, record, tallies))
    return "\n".join(lines)


def _is_due(layout: Layout, spec: Spec, part: str) -> bool:
    wave = 1 if part == AUDIT else wave_of(part)
    before = layout.decision(wave - 1)
    return wave == 1 or (
        wave <= spec.max_waves and before.exists() and read_json(before)["verdict"] == "continue"
    )


def _tally(layout: Layout, spec: Spec, part: str) -> Tally:
    if layout.runs(part).exists() and (tally := Tally.read(layout.tally(part))):
        return tally
    from cardiuq.store.run_store import RunStore

    return Tally.of_part(RunStore.of(layout.store, spec), layout, part)


def _describe_part(layout: Layout, part: str, tally: Tally) -> str:
    counts = f"{tally.done:,} of {tally.runs:,} runs done, {tally.failed:,} failed, {tally.reused:,} reused"
    if part == AUDIT:
        return f"Audit: {counts}."
    wave = wave_of(part)
    decided = layout.decision(wave).exists()
    return f"Wave {wave}: {counts}{'; ' + _volume(read_json(layout.decision(wave))) if decided else ''}."


def _describe_time_left(layout: Layout, spec: Spec, record: DriverRecord, tallies: dict[str, Tally]) -> str:
    measured = [tally for tally in tallies.values() if tally.seconds is not None]
    if not measured:
        return "Time left: not known until a run has finished."
    cost = measured[-1]
    ahead = [AUDIT] if AUDIT in tallies else [*map(layout.part, range(1, spec.max_waves + 1)), AUDIT]
    seconds = 0.0
    for part in ahead:
        tally = tallies.get(part, replace(cost, runs=spec.n_runs(part), done=0))
        jobs = job_count(spec, part, cost, record.job_seconds, record.workers) or 1
        seconds += (tally.runs - tally.done) * (cost.seconds or 0) / min(jobs, record.workers)
    proviso = "" if AUDIT in tallies else f", if all {spec.max_waves} waves are needed"
    return f"Time left: about {duration(seconds)} of simulation{proviso}. Analysis and queueing add to it."


def _volume(decision: dict[str, Any]) -> str:
    return f"volume {decision['volume']:.3g} (standard error {decision['volume_se']:.2g})"


def describe_wave(wave: int, decision: dict[str, Any]) -> str:
    return f"Wave {wave}: {decision['runs']} runs, {decision['failed']} failed; {_volume(decision)}."


def describe_ending(summary: dict[str, Any]) -> str:
    audit = summary["audit"]
    shares = [
        f"{name.replace('_', ' ')} {audit[name]:.1%}"
        for name in ("yield", "wrongly_excluded")
        if audit.get(name) is not None
    ]
    sentences = [ENDINGS[summary["stopped"]], summary.get("explanation")]
    sentences += [f"Audit: {', '.join(shares)}."] if shares else []
    return " ".join(filter(None, sentences))
