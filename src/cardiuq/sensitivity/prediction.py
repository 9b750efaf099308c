"""Outputs and traces at samples of the inputs, drawn from emulators with their error."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.priors import LogNormal, Normal
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream
from cardiuq.emulate.binary import BinaryEmulator, fit_binary, is_binary
from cardiuq.emulate.components import Components, fit_field
from cardiuq.emulate.emulator import FEWEST_RUNS, Emulator
from cardiuq.emulate.jump import Jump
from cardiuq.gp.model import Hyperparameters
from cardiuq.gp.moments import normal_moments
from cardiuq.sensitivity.screen import JUMPS, Verdict, enough, failing_inputs, is_constant, judge_emulator
from cardiuq.sensitivity.statistics import Doubt, Prediction
from cardiuq.sensitivity.training import Training

_MOST_TRACES = 4000
_REDRAWS = (np.arange(64) + 0.5) / 64


@dataclass(frozen=True, eq=False)
class Predictor:
    """Carries the training `runs` to (n_samples, n_parameters) `points`. An output needs `fewest` runs."""

    training: Training
    runs: Runs
    points: FloatArray
    fewest: int
    _failing: dict[bytes, BoolArray] = field(default_factory=dict)

    @cached_property
    def x(self) -> FloatArray:
        return self.training.space.to_scaled(self.points)

    @cached_property
    def x_runs(self) -> FloatArray:
        return self.training.space.to_scaled(self.runs.points)

    def failing(self, failed: BoolArray) -> BoolArray:
        """Draw which samples fail, given which runs did. Failures with no pattern say nothing of a sample."""
        if failed.tobytes() not in self._failing:
            rng, drawn = stream(self.training.seed, "failures"), np.zeros(len(self.x), dtype=bool)
            if len(failed) >= FEWEST_RUNS and failing_inputs(self.x_runs, failed, rng) is not None:
                model = fit_binary(self.x_runs, failed, rng, kind=self.training.options(len(failed))["kind"])
                drawn = rng.random(len(self.x)) < model.probability(self.x)
            self._failing[failed.tobytes()] = drawn
        return self._failing[failed.tobytes()]

    def output(self, name: str) -> Prediction:
        y, nothing = self.runs[name], np.full(len(self.x), np.nan)
        failed = ~np.isfinite(y)
        for verdict in (enough(failed, self.fewest), self.training.judge_nodes(y)):
            if not verdict.ok:
                return Prediction(nothing, verdict)
        gaps = np.where(self.failing(failed), np.nan, 0)
        if is_constant(y[~failed]):
            reason = (
                f"All {(~failed).sum()} runs gave this one value, though a rarer one cannot be ruled out."
            )
            values = gaps + np.median(y[~failed])
            return Prediction(
                values, Verdict(reason=reason), doubt=Doubt(values, y[:0], y[:0], (~failed).sum())
            )
        normal = self._normal_inputs()
        emulator = self.training.fit(self.runs, name, plain=normal is not None)
        check, rng = emulator.validation, stream(self.training.seed, "draws", name)
        if not len(check.simulated):
            verdict = Verdict(reason=check.reason)
            values, doubt = self._continuous(emulator, rng)
        elif isinstance(emulator.model, Jump):
            verdict, (values, doubt) = (
                Verdict(reason=JUMPS),
                self._across(emulator.model, check.simulated, rng),
            )
        elif is_binary(y[~failed]):
            # Draws of yes and no keep their variance however little is explained, so none is too poor.
            verdict, (values, doubt) = Verdict(), self._binary(BinaryEmulator(emulator), rng)
        else:
            verdict, (values, doubt) = judge_emulator(check.unexplained), self._continuous(emulator, rng)
        if not verdict.ok:
            return Prediction(nothing, verdict, emulator.kind, emulator=emulator)
        moments = None
        if normal is not None and isinstance(emulator.model, Hyperparameters) and np.isfinite(gaps).all():
            moments = normal_moments(emulator.x, emulator.y, emulator.model, *normal)
            moments = replace(moments, mean_sd=check.widening * moments.mean_sd)
        return Prediction(values + gaps, verdict, emulator.kind, doubt, emulator, moments)

    def _continuous(self, emulator: Emulator, rng: np.random.Generator) -> tuple[FloatArray, Doubt]:
        check, warp = emulator.validation, emulator.warp
        mean, sd = emulator.posterior.mean(self.x), np.sqrt(emulator.latent_variance(self.x)) / check.widening
        # The widening makes intervals hold. A distribution needs the errors' own mean square instead.
        left_out, left_out_sd = warp.forward(check.loo_mean), check.loo_sd / warp.stretch(check.loo_mean)
        errors = warp.forward(check.simulated) - left_out
        scale = np.sqrt(np.sum(errors**2) / np.sum(left_out_sd**2)) if len(errors) else check.widening
        redrawn = warp.inverse(left_out[:, None] + scale * np.outer(left_out_sd, ndtri(_REDRAWS)))
        values = warp.inverse(mean + scale * sd * rng.standard_normal(len(mean)))
        return values, Doubt(warp.inverse(mean), check.simulated, redrawn)

    def _across(
        self, jump: Jump, simulated: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, Doubt]:
        """Draw each sample's side of a jump, and then its value there."""
        (near, near_doubt), (far, far_doubt) = (self._continuous(side, rng) for side in jump.sides)
        redrawn = jump.left_out[0][..., None].repeat(len(_REDRAWS), axis=2)
        redrawn[0, ~jump.beyond], redrawn[1, jump.beyond] = near_doubt.redrawn, far_doubt.redrawn
        redrawn = np.where(
            jump.boundary.left_out[:, None] > rng.permutation(_REDRAWS), redrawn[1], redrawn[0]
        )
        chance = jump.boundary.chance(self.x)
        centres = np.where(chance > 0.5, far_doubt.centres, near_doubt.centres)
        values = np.where(rng.random(len(chance)) < chance, far, near)
        return values, Doubt(centres, simulated, redrawn[: len(simulated)])

    def _binary(self, model: BinaryEmulator, rng: np.random.Generator) -> tuple[FloatArray, Doubt]:
        chance, redrawn = model.probability(self.x), (model.left_out[:, None] > _REDRAWS).astype(float)
        doubt = Doubt(np.round(chance), model.emulator.validation.simulated, redrawn)
        return (rng.random(len(chance)) < chance).astype(float), doubt

    def _normal_inputs(self) -> tuple[FloatArray, FloatArray] | None:
        """Return the scaled inputs' mean and covariance, if the closed form applies."""
        space, settings = self.training.space, self.training.settings
        if settings.emulator != "gp" or settings.kernel != "squared_exponential":
            return None
        unbounded = [
            isinstance(p, Normal | LogNormal) and p.low is p.high is None for p in space.priors.values()
        ]
        if self.training.samples is not None or not all(unbounded):
            return None
        mean, high = space.to_scaled(space.quantiles(np.outer([0.5, 0.75], np.ones(len(space)))))
        sd = (high - mean) / ndtri(0.75)
        return mean, np.outer(sd, sd) * (np.eye(len(sd)) if space.correlation is None else space.correlation)

    def traces(self, name: str) -> FloatArray:
        """Return drawn traces, (n, n_times): the emulator's mean, plus its error on a random run."""
        values, rng = self.runs.traces[name].values, stream(self.training.seed, "draws", name)
        whole = np.asarray(np.isfinite(values).all(axis=1))
        if whole.sum() < FEWEST_RUNS or not self.training.judge_nodes(values).ok:
            return values[:0]
        x = self.x[~self.failing(~whole)]
        x = x[np.sort(rng.permutation(len(x))[:_MOST_TRACES])]
        if self.training.settings.chaos.quadrature:
            nodes, components = len(self.training.quadrature.nodes), Components.of(values[whole])
            scores = components.scores(values[whole])
            expansions = self.training.quadrature.expansions(scores[:nodes], 0)
            means, checks = (
                components.fields(np.column_stack([each(points) for each in expansions]))
                for points in (x, self.x_runs[whole][nodes:])
            )
            errors = values[whole][nodes:] - checks
        else:
            model = fit_field(self.x_runs[whole], values[whole], rng, **self.training.options(len(values)))
            means, errors = model.mean(x), model.errors
        return means + errors[rng.integers(len(errors), size=len(x))]
