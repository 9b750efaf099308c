"""What `cardiuq check` says about a study."""

from pathlib import Path

from cardiuq.core.runs import OK
from cardiuq.study.study import load_study
from cardiuq.study.supplied import describe_import


def check_study(path: Path) -> str:
    study = load_study(path)
    lines = [
        f"{study.path} is valid. Parameters: {len(study.space)}. Outputs: {len(study.simulator.outputs)}."
    ]
    if imported := describe_import(study):
        lines.append(imported["account"])
    if study.settings.simulator.kind == "offline":
        lines.append("You run this simulator yourself. `cardiuq run` writes the points to simulate.")
        return "\n".join(lines)
    [runs] = study.run_in_blocks(study.simulator.baseline[None])
    lines += [
        "The run at the baseline gives:"
        if runs.status[0] == OK
        else f"The baseline fails ({runs.status[0]}):",
    ]
    width = max(map(len, runs.outputs))
    for name in runs.outputs:
        line = f"  {name:<{width}} {runs[name][0]:>11.5g} {runs.units.get(name, ''):<6}"
        if seen := study.settings.observations.get(name):
            line += f" observed {seen.value:g}, sd {seen.sd:g}, discrepancy_sd {seen.discrepancy_sd:g}"
        lines.append(line.rstrip())
    if not study.settings.analyses():
        lines.append("It names no analysis, so `cardiuq run` reports this run alone.")
    return "\n".join(lines)
