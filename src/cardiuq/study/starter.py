"""The study file that `cardiuq init` writes."""

import json
import os
from pathlib import Path

from cardiuq.cell.describe import Starter, starter
from cardiuq.cell.library import built_in_models, load_model
from cardiuq.cell.settings import CellSettings, Protocol
from cardiuq.cell.simulator import CellSimulator
from cardiuq.config.parameters import RESERVED_NAMES
from cardiuq.core.errors import InputError

# Each stand-in observation's sd and discrepancy, as a share of its value.
RELATIVE_ERRORS = {"apd50": 0.02, "apd90": 0.02, "amplitude": 0.02, "dvdt_max": 0.05}

TEMPLATE = """\
# Which values of these constants are consistent with the observations?
#   cardiuq check FILE     checks this file and shows one run beside the observations
#   cardiuq run FILE       runs the study and writes its report under results/
#   cardiuq inspect MODEL  lists the model's constants
# Times are in ms and voltages in mV. Paths are relative to this file.

seed: 1

simulator:
  kind: cell
  model: {model}
  protocols:
    # Biomarkers are of the last beat. With several protocols, an output is <protocol>.<biomarker>.
    {protocol}

# `scales` multiplies a constant, or a list of them. `sets` replaces it, in the model file's own unit.
# A prior is uniform or loguniform (low, high), or normal or lognormal (mean, sd).
parameters:
{parameters}

# THESE ARE STAND-INS: the model's own biomarkers, with invented errors. Replace them with your measurements,
# or with the path of a table that has the columns output, value, sd and discrepancy_sd.
# sd is the measurement's standard error. discrepancy_sd is how far you expect the model to be from reality.
observations:
{observations}

# A point is ruled out when an output lies over `threshold` standard deviations from its observation.
history_matching: {{runs_per_wave: 100, max_waves: 4, threshold: 3}}
"""


def write_starter(model: str, path: Path) -> None:
    if path.exists():
        raise InputError(
            f"{path}: It already exists, and was left as it is. Name another file with --output."
        )
    start = starter(load_model(model))
    if model not in built_in_models():
        location = os.path.relpath(Path(model).expanduser().resolve(), path.parent.resolve())
    else:
        location = model
    protocol = json.dumps(start.protocol).replace('"', "")
    text = TEMPLATE.format(
        model=location
        if location.replace(".", "_").isidentifier()
        else json.dumps(location, ensure_ascii=False),
        protocol=f"{'free' if start.protocol.get('spontaneous') else 'paced'}: {protocol}",
        parameters="\n".join(_parameters(start.constants)),
        observations="\n".join(_observations(model, start)),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def _parameters(constants: list[str]) -> list[str]:
    short = [constant.rpartition(".")[2] for constant in constants]
    taken = [*short, *RESERVED_NAMES, *RELATIVE_ERRORS, "voltage"]
    return [
        f"  {name if taken.count(name) == 1 else constant.replace('.', '_')}: "
        f"{{scales: {constant}, prior: loguniform, low: 0.5, high: 2}}"
        for name, constant in zip(short, constants, strict=True)
    ]


def _observations(model: str, start: Starter) -> list[str]:
    settings = CellSettings(model=model, protocols={"only": Protocol(**start.protocol)})
    simulator = CellSimulator(settings, {}, list(RELATIVE_ERRORS))
    runs = simulator.run(simulator.baseline[None])
    lines = []
    for name, share in RELATIVE_ERRORS.items():
        value = runs[name][0]
        error = f"{share * abs(value):.2g}"
        lines.append(
            f"  {name}: {{value: {value:.4g}, sd: {error}, discrepancy_sd: {error}}}  # {runs.units[name]}"
        )
    return lines
