"""Finitewave's side of `tissue.py`. It pins an old NumPy, so it runs under an interpreter of its own.

Reads one job a line as JSON on standard input, and prints the result of each.
"""

import json
import sys
import time

import finitewave as fw
import numpy as np

MODELS = {
    "tentusscher2006": fw.TenTusscherPanfilov2006,
    "mitchell_schaeffer2003": fw.MitchellSchaeffer,
    "bueno_orovio2008": fw.BuenoOrovio,
}
KERNELS = {}


class Traces(fw.Tracker):
    """The voltage along a cable, at every step."""

    def initialize(self, model):
        self.model, self.output = model, []

    def _track(self):
        self.output.append(self.model.u[1:-1, 1].copy())


def build(job, *trackers):
    shape = [n + 2 for n in [*job["shape"], 1][: max(len(job["shape"]), 2)]]  # The outermost are not tissue.
    model, tissue = MODELS[job["model"]](), fw.CardiacTissue(shape)
    model.dt, model.dr, model.D_model, model.prog_bar = job["dt"], job["dx"], job["along"], False
    for name, value in job["peer_values"].items():
        assert hasattr(model, name), name
        setattr(model, name, value)
    if job["across"]:
        tissue.fibers = np.zeros((*shape, len(shape)))
        tissue.fibers[..., 0] = 1
        model.stencil = model.select_stencil(tissue)
        model.stencil.D_al, model.stencil.D_ac = 1, job["across"] / job["along"]
    model.cardiac_tissue, model.stim_sequence = tissue, fw.StimSequence()
    for start, duration, amplitude, corner in job["stimuli"]:
        box = [bound for n in [*corner, 1][: len(shape)] for bound in (1, n + 1)]
        # Finitewave stimulates in the step that begins at the end, too. This gives it the exact charge.
        pulse = fw.StimCurrentCoord(start - job["dt"] / 2, amplitude, duration - job["dt"], *box)
        model.stim_sequence.add_stim(pulse)
    model.tracker_sequence = fw.TrackerSequence()
    for tracker in trackers:
        model.tracker_sequence.add_tracker(tracker)
    model.initialize()
    # Each model object would otherwise compile the same kernel again.
    model._kernel = KERNELS.setdefault((job["model"], len(shape)), model._kernel)
    return model


def advance(model, duration):
    """Return the CPU seconds for each ms."""
    model.t_max, before, start = model.t + duration, model.t, time.process_time()
    model.run(initialize=False)
    return (time.process_time() - start) / (model.t - before)


def cost(job):
    model = build(job)
    advance(model, 2 * job["dt"])  # This compiles.
    return advance(model, job["timed_ms"])


def beats(job):
    """Return the times of the last activation and repolarisation of each node of a cable."""
    traces = Traces()
    advance(build(job, traces), job["duration"])
    times = []
    for sign, level in zip((1, -1), job["levels"], strict=True):
        above = sign * (np.array(traces.output).T - level)
        steps = [np.flatnonzero((node[:-1] < 0) & (node[1:] >= 0))[-1] for node in above]
        times.append([(k + v[k] / (v[k] - v[k + 1])) * job["dt"] for k, v in zip(steps, above, strict=True)])
    return times


if __name__ == "__main__":
    for job in map(json.loads, sys.stdin):
        print(json.dumps(cost(job) if "timed_ms" in job else beats(job)), flush=True)
