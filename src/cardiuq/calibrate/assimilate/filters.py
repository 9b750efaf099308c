"""From a model and beat-by-beat measurements to what is known of the parameters after each beat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from cardiuq.calibrate.assimilate.ensemble import Beat, Ensemble, kalman_beat, particle_beat
from cardiuq.calibrate.assimilate.settings import AssimilationSettings
from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.forward import Direct, Function, as_simulator
from cardiuq.calibrate.bayes.kalman import exact_noise
from cardiuq.calibrate.bayes.measurements import Columns, require_outputs, table
from cardiuq.calibrate.bayes.result import Analysis, chains_dataset, describe_parameters, failure_notes
from cardiuq.calibrate.bayes.smc import normalised, resample
from cardiuq.calibrate.bayes.target import Tally, from_scores, require_some
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import Simulator
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

Advance = Callable[[int, FloatArray, FloatArray | None, np.random.Generator], tuple[ArrayLike, ArrayLike]]
_BEATS_PER_STEP, _MOST_STATES = 8, 200
_MOMENTS = ("mean", "sd", "low", "high")


@dataclass(frozen=True)
class Dynamics:
    """A model with memory: `advance(beat, points, states, rng)` returns the next states and the outputs.

    Both have a row for each point; NaN marks a failed run. At beat 0, `states` is None. A beat may be asked
    for several times. If `corrected`, the filters estimate the states too, and `advance` may add noise from
    `rng`. Otherwise states are only carried from beat to beat, so they stay physical.
    """

    outputs: Sequence[str]
    advance: Advance
    corrected: bool = False
    units: Mapping[str, str] = field(default_factory=dict)


def check(
    settings: AssimilationSettings, space: ParameterSpace, beats: Columns, known: Sequence[str] = ()
) -> FloatArray:
    """Return the measurements to be taken in, (n_beats, n_outputs), or refuse them. Nothing is simulated."""
    if not len(space):
        raise InputError("There is nothing to estimate. Give at least one parameter a prior.")
    for name in settings.drift:
        if name not in space.names:
            hint = suggest(name, space.names, "Give it a prior.")
            raise InputError(f"There is no parameter {name!r}. {hint}", key=("drift", name))
    require_outputs(settings.sd, known, ("sd",))
    return table(beats, list(settings.sd), "beat", (1, 100_000), ("sd",))


@one_thread()
def assimilate(
    model: Dynamics | Simulator | Function,
    space: ParameterSpace,
    beats: Columns,
    settings: AssimilationSettings,
    *,
    seed: int = 1,
    journal: Journal | None = None,
) -> Analysis:
    """Filter the beats. A simulator or function has no memory: each beat is one run."""
    observed, names = check(settings, space, beats, getattr(model, "outputs", ())), tuple(settings.sd)
    if not isinstance(model, Dynamics):
        direct = Direct(as_simulator(model, space, names), names)
        model = Dynamics(
            names, lambda beat, x, states, rng: (x[:, :0], direct(x)[0]), units=direct.simulator.units
        )
    job = _Filter(model, space, observed, settings)
    return job.outcome(drive("filter", job.init, job.step, seed, journal), stream(seed, "draws"))


@dataclass(frozen=True, eq=False)
class _Filter:
    model: Dynamics
    space: ParameterSpace
    observed: FloatArray
    settings: AssimilationSettings

    def init(self, rng: np.random.Generator) -> State:
        n = self.settings.members
        ensemble = Ensemble(exact_noise((n, len(self.space)), rng), np.empty((n, 0)), np.zeros(n))
        return {**ensemble._asdict(), "log_evidence": 0.0}

    def step(self, state: State, rng: np.random.Generator) -> State:
        ensemble, tally = Ensemble(*(state[name] for name in Ensemble._fields)), Tally()
        drift = np.array([self.settings.drift.get(name, 0.0) for name in self.space.names])
        sd, first = np.array(list(self.settings.sd.values())), int(state["step"]) * _BEATS_PER_STEP
        evidence, rows = float(state["log_evidence"]), dict[str, list[FloatArray]](filtered=[], forecast=[])
        for index in range(first, min(first + _BEATS_PER_STEP, len(self.observed))):
            if index and drift.any():
                beside = np.column_stack(ensemble[: 1 + self.model.corrected])
                ensemble = ensemble._replace(
                    scores=ensemble.scores + drift * exact_noise(ensemble.scores.shape, rng, beside)
                )
            beat = Beat(self._runner(index, tally, rng), self.observed[index], sd, self.model.corrected)
            states, outputs = beat.run(ensemble.scores, ensemble.states)
            noise = sd * exact_noise(outputs.shape, rng, np.nan_to_num(outputs))
            rows["forecast"].append(self._moments(outputs + noise, ensemble.log_weights))
            if self.settings.filter == "particle":
                ensemble, gain = particle_beat(beat, ensemble, states, outputs, drift > 0, rng)
            else:
                ensemble, gain = kalman_beat(beat, ensemble, states, outputs, rng)
            shown = [from_scores(self.space, ensemble.scores), ensemble.states][: 1 + self.model.corrected]
            rows["filtered"].append(self._moments(np.column_stack(shown), ensemble.log_weights))
            evidence += gain
        history = {name: np.concatenate([state[name], new] if first else [new]) for name, new in rows.items()}
        done = len(history["filtered"]) == len(self.observed)
        return {
            **ensemble._asdict(),
            **history,
            **tally.added_to(state),
            "log_evidence": evidence,
            "done": done,
        }

    def _runner(
        self, index: int, tally: Tally, rng: np.random.Generator
    ) -> Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]:
        columns, m = (
            [list(self.model.outputs).index(name) for name in self.settings.sd],
            len(self.model.outputs),
        )

        def run(scores: FloatArray, before: FloatArray) -> tuple[FloatArray, FloatArray]:
            given = self.model.advance(
                index, from_scores(self.space, scores), before.copy() if index else None, rng
            )
            (states, outputs), n = (
                (np.column_stack([np.array(part, dtype=float)]) for part in given),
                len(scores),
            )
            if outputs.shape != (n, m) or len(states) != n or states.shape[1] > _MOST_STATES:
                raise InputError(
                    f"For {n} points, `advance` must return ({n}, at most {_MOST_STATES}) states and ({n}, "
                    f"{m}) outputs, not {states.shape} and {outputs.shape}."
                )
            outputs = outputs[:, columns]
            failed = ~(np.isfinite(outputs).all(axis=1) & np.isfinite(states).all(axis=1))
            outputs[failed], tally.runs, tally.failed = (
                np.nan,
                tally.runs + n,
                tally.failed + int(failed.sum()),
            )
            return states, outputs

        return run

    def _moments(self, values: FloatArray, log_weights: FloatArray) -> FloatArray:
        """Return (4, n_columns), over the rows that did not fail."""
        ok, tail = ~np.isnan(values[:, 0]), (1 - self.settings.level) / 2
        require_some(int(ok.sum()), len(ok))
        values, weights = values[ok], normalised(log_weights[ok])
        ends = np.quantile(values, [tail, 1 - tail], axis=0, weights=weights, method="inverted_cdf")
        return np.vstack([weights @ values, np.sqrt(weights @ (values - weights @ values) ** 2), ends])

    def outcome(self, state: State, rng: np.random.Generator) -> Analysis:
        settings, d, beats = self.settings, len(self.space), np.arange(len(self.observed))
        rows = rng.permutation(resample(state["log_weights"], settings.members, rng))
        points, history = from_scores(self.space, state["scores"][rows]), state["filtered"].swapaxes(0, 1)
        filtered = {
            name: (("beat", "parameter"), part[:, :d]) for name, part in zip(_MOMENTS, history, strict=True)
        }
        if self.model.corrected:
            filtered |= {f"state_{_MOMENTS[k]}": (("beat", "state"), history[k, :, d:]) for k in (0, 1)}
        forecast = dict(zip(_MOMENTS, state["forecast"].swapaxes(0, 1), strict=True), observed=self.observed)
        groups = {
            "posterior": chains_dataset(self.space.names, points[None]),
            "filtered": xr.Dataset(filtered, {"beat": beats, "parameter": list(self.space.names)}),
            "forecast": xr.Dataset(
                {name: (("beat", "output"), part) for name, part in forecast.items()},
                {"beat": beats, "output": list(settings.sd)},
            ),
        }
        summary = settings.model_dump(include={"filter", "members", "level"}) | {"beats": len(beats)}
        summary |= {name: state[name] for name in ("runs", "failed", "log_evidence")}
        summary |= {"parameters": describe_parameters(self.space, points), **self._judged(forecast, state)}
        return Analysis.of(groups, summary, self.model.units)

    def _judged(self, forecast: dict[str, FloatArray], state: State) -> dict[str, Any]:
        """Score each beat's measurements against the forecast that was made before them."""
        errors, counts = self.observed - forecast["mean"], np.isfinite(self.observed).sum(axis=0)
        coverage = ((forecast["low"] <= self.observed) & (self.observed <= forecast["high"])).sum(
            axis=0
        ) / counts
        rmse, surprise = (np.nanmean(part**2, axis=0) for part in (errors, errors / forecast["sd"]))
        names, notes = list(self.settings.sd), failure_notes(state["runs"], state["failed"])
        for k in np.flatnonzero(surprise > 1 + 5 * np.sqrt(2 / counts) + 8 / counts):
            notes.append(
                f"The filter does not follow {names[k]}: its forecasts miss by {np.sqrt(surprise[k]):.1f} "
                "times what they allow for, so the intervals are too narrow. Let parameters drift more, or "
                "raise that `sd`."
            )
        if np.isnan(state["log_evidence"]):
            notes.append(
                "The particles could not reach the measurements of some beat. Do not use this result."
            )
        if self.settings.filter == "ensemble_kalman":
            notes.append(
                "This is an ensemble Kalman approximation. It is exact only for linear models with normal "
                "priors, and it cannot show separate modes."
            )
        scores = {name: {"coverage": coverage[k], "rmse": np.sqrt(rmse[k])} for k, name in enumerate(names)}
        return {"forecast": scores, "notes": notes}
