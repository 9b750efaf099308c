"""Calibration to whole traces, and to any single observations beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cardiuq.calibrate.bayes.calibration import calibrate, needing_outputs
from cardiuq.calibrate.bayes.driver import Journal, State, once
from cardiuq.calibrate.bayes.forward import LogLikelihood
from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.calibrate.bayes.settings import CalibrationSettings
from cardiuq.calibrate.identify.data import Data, Source
from cardiuq.calibrate.identify.fits import fit_from_starts
from cardiuq.calibrate.identify.traces import residual_notes, set_against
from cardiuq.core.errors import InputError
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

_STARTS, _GUIDING_DRAWS = 12, 2000


def check(settings: CalibrationSettings) -> None:
    if key := needing_outputs(settings):
        raise InputError(
            "A recording is fitted by mcmc or optimise on the simulator itself, with the `sd` and "
            "`correlation` that it states, and any `likelihood.power`. Remove this.",
            key=(key,),
        )


@one_thread()
def calibrate_to_traces(
    space: ParameterSpace,
    sources: Mapping[str, Source],
    settings: CalibrationSettings,
    *,
    seed: int = 1,
    units: Mapping[str, str] | None = None,
    journal: Journal | None = None,
) -> Analysis:
    """The result has a group `trace.<protocol>` for each recording, whether fitted or only predicted."""
    check(settings)
    data = Data(space, {name: each for name, each in sources.items() if each.recorded.fitted})
    journal, start = journal or Journal(), None
    if settings.method == "mcmc":
        fits = fit_from_starts(data, _STARTS, settings.max_runs, seed, journal, "guide")
        guide = once("guide", lambda rng: _around(data, fits, settings.likelihood.power, rng), seed, journal)
        start = guide["points"]
    found = calibrate(
        LogLikelihood(data.of_points), space, None, settings, seed=seed, start=start, journal=journal
    )
    draws = found.draws(space.names)
    best = found.groups["sample_stats"]["lp"].values.argmax() if len(draws) > 1 else 0
    points = np.vstack([draws[best], stream(seed, "shown").permutation(draws)[: min(len(draws) - 1, 49)]])
    groups, figures = set_against(sources, points, data.sources)
    summary: dict[str, Any] = found.summary | {"fit": {}, "discrepancy": {}, "traces": figures}
    summary["notes"] = [note for note in summary["notes"] if "of the runs failed" not in note]
    summary["notes"] += residual_notes(figures) if settings.method == "mcmc" else []
    if any(each.recorded.sd is None for each in data.sources.values()):
        summary |= {"log_evidence": None, "log_evidence_se": None}  # The noise's prior has no scale.
    for name, variable in found.posterior.items():
        variable.attrs["units"] = (units or {}).get(str(name), "unknown")
    return Analysis.of({**found.groups, **{f"trace.{k}": v for k, v in groups.items()}}, summary, {})


def _around(data: Data, fits: State, power: float, rng: np.random.Generator) -> State:
    """Draw from a widened normal approximation at each good fit. It only guides the sampler."""
    good, parts = fits["x"][power * fits["height"] > power * fits["height"][0] - 20], []
    for x in good:
        fisher = power * data.normal_equations(x, float(fits["difference"]))[1] + 12 * np.eye(len(x))
        values, vectors = np.linalg.eigh(fisher)
        scores = rng.normal(size=(_GUIDING_DRAWS // len(good), len(x)))
        parts.append(x + (1.2 * scores / np.sqrt(np.maximum(values, 12))) @ vectors.T)
    return {"points": data.space.from_scaled(np.vstack(parts))}
