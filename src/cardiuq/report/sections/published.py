"""Whether the model as published is among those kept."""

import numpy as np

from cardiuq.core.runs import Runs
from cardiuq.report.blocks import Finding, Section
from cardiuq.report.study_facts import bands, matching_summary, published_point, unit_of
from cardiuq.report.wording import against_band, listed, number
from cardiuq.store.results import Results

_KEPT = "is among those kept"


def build(results: Results) -> Section | None:
    point = published_point(results)
    if point is None:
        return None
    priors = results.space.priors.items()
    outside = [name for (name, prior), x in zip(priors, point, strict=True) if np.isinf(prior.log_density(x))]
    score, threshold = matching_summary(results)["baseline_implausibility"], results.matching.threshold
    if outside:
        lead, text = "lies outside the prior", f"The prior leaves out its {listed(outside)}."
    elif score is None:
        lead, text = "is ruled out", "It lies where the simulator is expected to fail."
    elif score <= threshold and results.nroy is None:
        lead, text = "is not kept", "No emulator rules it out, but the region is empty."
    else:
        lead = _KEPT if score <= threshold else "is ruled out"
        shown = number(score, like=(score, threshold)) if abs(score - threshold) < 0.1 else number(score, 2)
        text = f"Its emulated implausibility is {shown}, against a threshold of {number(threshold)}."
    run = results.traces["baseline"]
    faults, matches = _faults(results, run), results.region_after(0).accepts(run)[0]
    if lead == _KEPT and not matches:
        lead = "does not match, though the emulators could not rule it out"
    elif lead == _KEPT and faults:
        lead = "matches by the measure chosen, but does not meet every observation"
    elif lead == "is ruled out" and matches:
        lead = "matches, and was wrongly ruled out"
    text += f" Simulated directly, it {faults or 'meets every observation'}."
    return Section("Published model", findings=[Finding(f"The published model {lead}.", text)])


def _faults(results: Results, run: Runs) -> str:
    if not run.ok[0]:
        return f"fails ({run.status[0]})"
    misses = [
        f"{name} ({against_band(run[name][0], value, tolerance, unit_of(results, name))})"
        for name, (value, tolerance) in bands(results).items()
        if abs(run[name][0] - value) > tolerance
    ]
    return f"misses {listed(misses, most=4)}" if misses else ""
