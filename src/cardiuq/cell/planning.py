"""Checking a study's protocols and parameters against its model."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from cardiuq.cell.drug import Dosing, position_of
from cardiuq.cell.experiment import Experiment
from cardiuq.cell.settings import MAX_MS, Protocol, Target
from cardiuq.cell.solver import Solver
from cardiuq.cell.spontaneous import WINDOW_MS
from cardiuq.compiler.equations import TIME, Pulse
from cardiuq.compiler.model import CellModel, Change
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key, suggest, under
lazy from cardiuq.cell.channels import NoisySolver
lazy from cardiuq.cell.variability import NoisyExperiment
lazy from cardiuq.compiler.gating import find_current

MAX_TRACE_SAMPLES = 1_000_000


def default_protocol(model: CellModel) -> Protocol:
    pulse = model.stimulus.pulse
    return Protocol(cycle_length=pulse.period if pulse and pulse.period else 1000.0)


def baseline_point(model: CellModel, targets: Mapping[str, Target]) -> FloatArray:
    """Check the parameters, and return their values in the model as published."""
    setters: dict[str, str] = {}
    for parameter, target in targets.items():
        key = ("parameters", parameter, target.mode)
        for name in target.names:
            model.require_changeable(name, key)
            if target.names.count(name) > 1:
                raise InputError(f"{name} is listed twice. List it once.", key=key)
            if target.mode == "sets" and setters.setdefault(name, parameter) != parameter:
                raise InputError(
                    f"{name} is already set by {setters[name]}. Let one of them scale it.", key=key
                )
    return np.array(
        [
            1.0 if t.mode == "scales" else model.values[t.names[0]] if t.names else t.baseline
            for t in targets.values()
        ],
        dtype=float,
    )


def plan(
    model: CellModel,
    name: str,
    protocol: Protocol,
    targets: Mapping[str, Target],
    tolerance: float,
    seed: int = 1,
) -> Experiment:
    """Return the experiment that a protocol describes."""
    key = ("simulator", "protocols", name)
    dosing, published = Dosing(protocol.drug, tuple(targets)), baseline_point(model, targets)
    model = model.changed(
        [*protocol_changes(model, protocol, targets, key), *dosing.changes(model, (*key, "drug"))]
    )
    baseline = dosing.extend(published[None])[0]
    pulse = None
    if protocol.stimulus:
        pulse = Pulse(protocol.stimulus.amplitude, protocol.stimulus.duration, None)
    elif not protocol.spontaneous and model.stimulus_rate(np.where(baseline == 0, 1, baseline).tolist()) != 0:
        pulse = model.stimulus.pulse
    elif not protocol.spontaneous:
        protocol = _without_stimulus(model, protocol, key)
    solver = Solver(model, len(baseline), protocol.stimulus is not None)
    experiment = Experiment(protocol, solver, pulse, tolerance, dosing)
    if protocol.channels:
        experiment = _with_channels(experiment, baseline, seed, (*key, "channels"))
    _check_timing(experiment, key)
    _check_traces(experiment, (*key, "traces"))
    return experiment


def protocol_changes(
    model: CellModel, protocol: Any, targets: Mapping[str, Target], key: Key
) -> list[Change]:
    """Values are set first, with the protocol's last word, and scaled afterwards."""
    changes = []
    for mode, numbers in (("sets", protocol.sets), ("scales", protocol.scales)):
        for position, target in enumerate(targets.values()):
            changes += [
                Change(name, target.mode, parameter=position) for name in target.names if target.mode == mode
            ]
        for name, number in numbers.items():
            model.require_changeable(model.own_name(name), (*key, mode, name))
            change = Change(model.own_name(name), "sets" if mode == "sets" else "scales")
            if isinstance(number, str):
                changes.append(
                    replace(change, parameter=position_of(number, list(targets), (*key, mode, name)))
                )
            else:
                changes.append(replace(change, number=number))
    return changes


def _with_channels(experiment: Experiment, baseline: FloatArray, seed: int, key: Key) -> Experiment:
    protocol, model = experiment.protocol, experiment.solver.model
    currents = [find_current(model, name, (*key, name)) for name in protocol.channels]
    with under(*key):
        solver = NoisySolver.of(experiment.solver, currents, baseline)
    return NoisyExperiment(protocol, solver, experiment.pulse, experiment.tolerance, experiment.dosing, seed)


def _without_stimulus(model: CellModel, protocol: Protocol, key: Key) -> Protocol:
    """Let a model that has no stimulus beat by itself, for as long as it would have been paced."""
    if model.stimulus.irregular:
        problem = f"The stimulus of {model.name}, {model.stimulus.variable}, is not one rectangular pulse."
    elif model.system().states[-1].name == TIME:
        raise InputError(
            f"{model.name} depends on time, but no stimulus was found. Name it with simulator.stimulus, or "
            "give the protocol a stimulus or spontaneous: true.",
            key=key,
        )
    elif protocol.cycle_length is None or protocol.s2 or protocol.steady_state or protocol.channels:
        problem = f"{model.name} has no stimulus of its own."
    else:
        duration = min(max((protocol.beats or 50) * protocol.cycle_length, WINDOW_MS), MAX_MS)
        return Protocol(
            spontaneous=True,
            duration=duration,
            sets=protocol.sets,
            scales=protocol.scales,
            drug=protocol.drug,
            traces=protocol.traces,
        )
    raise InputError(
        f"{problem} Give the protocol one, such as stimulus: {{amplitude: 40, duration: 1}}.", key=key
    )


def _check_timing(experiment: Experiment, key: Key) -> None:
    protocol, pulse = experiment.protocol, experiment.pulse
    listed = protocol.cycle_lengths or protocol.s2 or []
    if len(set(listed)) < len(listed):
        raise InputError("An interval is listed twice. List each once.", key=key)
    shortest = min([experiment.last_beat_ms, *listed, *(b - a for a, b in pairwise(protocol.times or []))])
    if pulse and shortest <= pulse.duration:
        problem = f"An interval of {shortest:g} ms is no longer than the stimulus, {pulse.duration:g} ms."
        raise InputError(f"{problem} Give every time in ms.", key=key)


def _check_traces(experiment: Experiment, key: Key) -> None:
    traces, model = experiment.protocol.traces, experiment.solver.model
    if traces is None:
        return
    for position, name in enumerate(traces.variables):
        if name not in model.equations.variables:
            hint = suggest(name, model.equations.variables, f"Run `cardiuq inspect {model.name}`.")
            raise InputError(
                f"{model.name} has no variable {name!r}. {hint}", key=(*key, "variables", position)
            )
    if experiment.last_beat_ms / traces.dt > MAX_TRACE_SAMPLES:
        raise InputError(f"A trace may have {MAX_TRACE_SAMPLES:,} samples. Raise dt.", key=(*key, "dt"))
