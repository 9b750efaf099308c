"""Emulators that stand in for the simulator, trained in rounds where the posterior lies.

Each round fits them to the runs nearest the last round's draws, samples the posterior that they give, and
simulates some of those draws. The new runs test the emulators before they join the training runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
lazy from scipy.spatial import KDTree

from cardiuq.calibrate.bayes.driver import Journal, State, drive, once
from cardiuq.calibrate.bayes.forward import Direct, Forward, values_of
from cardiuq.calibrate.bayes.guide import distinct
from cardiuq.calibrate.bayes.polynomial import whitening
from cardiuq.calibrate.bayes.settings import EmulatorSettings
from cardiuq.calibrate.bayes.target import require_some
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.parallel import shared_map
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.design.cube import latin_hypercube
from cardiuq.emulate.emulator import FEWEST_RUNS, Emulator
from cardiuq.emulate.failure import FailureModel, fit_failure_model
from cardiuq.emulate.levels import TwoLevels, fit_over
from cardiuq.emulate.process import fit_emulator

Explore = Callable[[Forward, int], FloatArray]
"""From a forward model and a seed to points, in own units, that cover where it will be used."""

_MOST_TRAINING_RUNS, _MOST_OUTPUTS = 600, 200


@dataclass(frozen=True, eq=False)
class Emulated:
    """An emulator for each output, and a model of where runs fail."""

    space: ParameterSpace
    emulators: Sequence[Emulator | TwoLevels]
    failure: FailureModel | None

    @classmethod
    def of(
        cls,
        space: ParameterSpace,
        points: FloatArray,
        values: FloatArray,
        focus: FloatArray,
        seed: int,
        cheap: Sequence[Any] = (),
        resolution: FloatArray | None = None,
    ) -> Emulated:
        """Fit to runs, with NaN where they failed, for use near any `focus`, over any `cheap` level."""
        x, ok = space.to_scaled(points), ~np.isnan(values[:, 0])
        require_some(int(ok.sum()), len(ok), max(FEWEST_RUNS, len(space) + 3))
        failure = fit_failure_model(x, ~ok, stream(seed, "failures"))
        x, values, distance = x[ok], values[ok], np.zeros(ok.sum())
        if len(focus):
            near = space.to_scaled(focus)
            axes = whitening(near)
            distance = _nearest(x @ axes, near @ axes)
        rows = np.argsort(distance, kind="stable")[:_MOST_TRAINING_RUNS]
        checked = distance[rows] <= distance[rows[min(max(len(rows) // 2, 60), len(rows) - 1)]]

        def fit(index: int) -> Emulator | TwoLevels:
            column = values[rows, index]
            return (partial(fit_over, cheap[index]) if cheap else fit_emulator)(
                x[rows],
                column,
                stream(seed, "emulator", index),
                checked=checked,
                focus=float(np.median(column[checked])),
                resolution=0.0 if resolution is None else resolution[index],
            )

        return cls(space, shared_map(fit, range(values.shape[1])), failure)

    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        x = self.space.to_scaled(points)
        mean, variance = np.stack([np.array(emulator.predict(x)) for emulator in self.emulators], axis=2)
        lost = ~(np.isfinite(mean) & np.isfinite(variance)).all(axis=1)
        if self.failure:
            lost |= self.failure.probability(x) > 0.5
        mean[lost], variance[lost] = np.nan, 0.0
        return mean, variance

    def widened(self, factors: FloatArray) -> Emulated:
        reason = "Its errors on fresh runs were larger than it foresaw."
        pairs = zip(self.emulators, factors, strict=True)
        return replace(
            self, emulators=[emulator.widened(float(factor), reason) for emulator, factor in pairs]
        )


def _nearest(x: FloatArray, others: FloatArray) -> FloatArray:
    return KDTree(others).query(x, k=[min(5, len(others))])[0][:, 0]


@dataclass(frozen=True, eq=False)
class Training:
    """`scale` is each output's standard deviation in the likelihood, against which errors are judged."""

    direct: Direct
    space: ParameterSpace
    scale: FloatArray
    settings: EmulatorSettings
    seed: int
    journal: Journal
    cheap: Runs | None = None
    """Runs of a cheap level of the simulator."""

    @cached_property
    def _cheap(self) -> Sequence[Any]:
        if self.cheap is None:
            return ()
        values = values_of(self.cheap, self.direct.outputs)
        if np.isnan(values[:, 0]).mean() > 0.5:
            raise InputError("Most runs of the cheap level fail. Make it less coarse.", key=("cheap_level",))
        points = self.cheap.points
        return Emulated.of(self.space, points, values, points[:0], self.seed, (), self._resolution).emulators

    @property
    def _resolution(self) -> FloatArray:
        """Errors this far within the tolerance are not worth the time that it takes to lower them."""
        return self.settings.tolerance * self.scale / 50

    def train(self, explore: Explore, start: FloatArray | None, runs: Runs | None) -> Emulated:
        """Run rounds until the emulators' errors are within the tolerance, and return them."""
        if len(self.scale) > _MOST_OUTPUTS:
            raise InputError(
                f"At most {_MOST_OUTPUTS} outputs can be emulated. Observe fewer, or use the simulator "
                "itself.",
                key=("emulator",),
            )
        if not self.settings.max_rounds and runs is None:
            raise InputError(
                "With no rounds, emulators need existing runs. Raise it.", key=("emulator", "max_rounds")
            )
        init = lambda rng: self._init(start, runs, rng)  # noqa: E731
        state = drive(
            "emulators", init, lambda state, rng: self._step(explore, state, rng), self.seed, self.journal
        )
        return self._fitted(state).widened(state["widening"])

    def _init(self, start: FloatArray | None, runs: Runs | None, rng: np.random.Generator) -> State:
        n, nothing = self.settings.runs_per_round, np.empty((0, len(self.space)))
        focus = nothing if start is None else start[rng.permutation(len(start))[: max(n, 1000)]]
        pending = (
            focus[:n] if len(focus) >= n else self.space.from_unit(latin_hypercube(n, len(self.space), rng))
        )
        return {
            "points": nothing if runs is None else runs.points,
            "values": np.empty((0, len(self.scale)))
            if runs is None
            else values_of(runs, self.direct.outputs),
            "pending": pending if self.settings.max_rounds and (runs is None or len(runs) < n) else nothing,
            "foreseen": np.empty((2, 0, len(self.scale))),
            "focus": focus,
            "widening": np.ones(len(self.scale)),
            "rounds": 0,
            "runs": 0,
        }

    def _step(self, explore: Explore, state: State, rng: np.random.Generator) -> State:
        """Either choose points or simulate them, so that the state is saved just before each batch."""
        if not len(state["pending"]):
            emulated = self._fitted(state)
            focus = rng.permutation(distinct(explore(emulated, int(rng.integers(2**62)))))
            pending = focus[: self.settings.runs_per_round]
            if not self.settings.max_rounds:
                return {"focus": focus, "done": True}
            return {"focus": focus, "pending": pending, "foreseen": np.array(emulated(pending))}
        values, rounds = self.direct(state["pending"])[0], state["rounds"] + 1
        new = {
            "points": np.concatenate([state["points"], state["pending"]]),
            "values": np.concatenate([state["values"], values]),
            "pending": state["pending"][:0],
            "rounds": rounds,
            "runs": state["runs"] + len(values),
            "done": rounds >= self.settings.max_rounds,
        }
        if state["foreseen"].size:
            check = self._judged(values, *state["foreseen"])
            new["done"] |= check["passed"]
            new["widening"] = np.clip(np.nan_to_num(check["overconfidence"], nan=1.0), 1, 3)
        return new

    def _fitted(self, state: State) -> Emulated:
        return Emulated.of(
            self.space,
            state["points"],
            state["values"],
            state["focus"],
            self.seed,
            self._cheap,
            self._resolution,
        )

    def _judged(self, values: FloatArray, mean: FloatArray, variance: FloatArray) -> dict[str, Any]:
        both = ~np.isnan(values[:, 0] + mean[:, 0])
        count, errors, variance = both.sum() or np.nan, (values - mean)[both], variance[both]
        error = np.sqrt((errors**2).sum(axis=0) / count) / self.scale
        sd = np.sqrt(variance.sum(axis=0) / count) / self.scale
        # Errors that are negligible beside the observation's own need not be foreseen.
        overconfidence = np.sqrt((errors**2 / (variance + (0.05 * self.scale) ** 2)).sum(axis=0) / count)
        failed = float(np.isnan(values[:, 0]).mean())
        passed = bool(np.maximum(error, sd).max() <= self.settings.tolerance and failed <= 0.05)
        return {
            "error": error,
            "sd": sd,
            "overconfidence": overconfidence,
            "failed": failed,
            "passed": passed,
        }

    def check(
        self, emulated: Emulated, draws: FloatArray
    ) -> tuple[dict[str, xr.Dataset], dict[str, Any], list[str]]:
        """Simulate some of the final draws. Return the datasets, the summary and the notes of the outcome."""
        trained, names = self.journal.states["emulators"], list(self.direct.outputs)
        outputs = {
            name: {"verdict": emulator.validation.verdict, "widening": emulator.validation.widening}
            for name, emulator in zip(names, emulated.emulators, strict=True)
        }
        summary = {"rounds": trained["rounds"], "runs": trained["runs"], "passed": None, "outputs": outputs}
        summary["cheap_runs"] = 0 if self.cheap is None else len(self.cheap)
        if not self.settings.max_rounds:
            return {}, summary, ["The emulators were not checked against fresh runs where the draws lie."]
        points = stream(self.seed, "check").permutation(distinct(draws))[: self.settings.check_runs]
        once("emulator_design", lambda rng: {"points": points}, self.seed, self.journal)
        values = once(
            "emulator_check", lambda rng: {"values": self.direct(points)[0]}, self.seed, self.journal
        )["values"]
        mean, variance = emulated(points)
        check = self._judged(values, mean, variance)
        for index, name in enumerate(names):
            outputs[name] |= {key: check[key][index] for key in ("error", "sd", "overconfidence")}
        summary |= {
            "runs": trained["runs"] + len(points),
            "passed": check["passed"],
            "failed": check["failed"],
        }
        arrays = {"simulated": values, "emulated": mean, "emulated_sd": np.sqrt(variance)}
        dataset = xr.Dataset(
            {key: (("run", "output"), array) for key, array in arrays.items()}, {"output": names}
        )
        return {"emulator_check": dataset}, summary, [] if check["passed"] else [self._complaint(check)]

    def _complaint(self, check: dict[str, Any]) -> str:
        advice = "Raise the emulator's max_rounds or runs_per_round, or use the simulator itself."
        if check["failed"] > 0.05:
            return f"The simulator failed on {check['failed']:.0%} of the emulators' draws. {advice}"
        worst = int(np.maximum(check["error"], check["sd"]).argmax())
        honest = check["overconfidence"].max() <= 1.5
        effect = (
            "widens the result"
            if honest
            else "is more than the emulators allow for, so the result may be wrong"
        )
        return (
            f"Where the draws lie, the emulator of {self.direct.outputs[worst]} errs by "
            f"{check['error'][worst]:.2g} and allows for {check['sd'][worst]:.2g} of the observation's "
            f"standard deviation. That {effect}. {advice}"
        )
