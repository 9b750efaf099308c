"""The stage that records action potentials for the report."""

from typing import Any, cast

import numpy as np

from cardiuq.calibrate.summary import region_draws
from cardiuq.store.datasets import runs_to_dataset
from cardiuq.store.layout import Layout
from cardiuq.store.netcdf import write_dataset
from cardiuq.store.results import TRACE_SOURCE, Results
from cardiuq.store.run_store import RunStore
from cardiuq.study.simulation import Job

TRACES_PER_GROUP = 24


def record_traces(layout: Layout, last_wave: str) -> None:
    """Run the baseline, some of each wave's points and some draws from the region, keeping their voltage."""
    job = Job(layout)
    results = Results(layout, job.spec)
    waves = results.first_waves(int(last_wave))
    groups = {"baseline": np.array([job.spec.baseline])}
    for wave in waves:
        # Evenly spaced rows, since a later wave's design begins with the region's extremes.
        groups[f"wave {wave.number}"] = wave.runs.points[:: -(-len(wave.runs) // TRACES_PER_GROUP)]
    groups["region"] = region_draws(waves[-1].survey, results.matching)[:TRACES_PER_GROUP]

    simulator = cast(Any, job.simulator).with_voltage_traces()
    store = RunStore(layout.store, simulator.fingerprint, simulator.outputs, simulator.units)
    runs, _ = store.fetch(np.concatenate(list(groups.values())), lambda new: simulator.run(new, spare=True))
    source = np.repeat(list(groups), [len(points) for points in groups.values()])
    write_dataset(layout.traces, runs_to_dataset(runs).assign({TRACE_SOURCE: ("run", source)}))
