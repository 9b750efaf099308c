"""From a model, priors and observations to draws, by the method that the settings name."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.calibrate.bayes import optimise
from cardiuq.calibrate.bayes.discrepancy import Discrepancy
from cardiuq.calibrate.bayes.driver import Journal, State, once
from cardiuq.calibrate.bayes.emulation import Training
from cardiuq.calibrate.bayes.fit import fit_dataset, fit_summary
from cardiuq.calibrate.bayes.forward import Direct, Forward, Function, LogLikelihood, Misfit, as_simulator
from cardiuq.calibrate.bayes.likelihood import Likelihood
from cardiuq.calibrate.bayes.method import Problem
from cardiuq.calibrate.bayes.methods import OptimiseSettings
from cardiuq.calibrate.bayes.result import Analysis, Draws, chains_dataset, describe_parameters, failure_notes
from cardiuq.calibrate.bayes.settings import CalibrationSettings, LikelihoodSettings, emulator_settings
from cardiuq.calibrate.bayes.target import Target, extended
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, under
from cardiuq.core.observations import Observations
from cardiuq.core.runs import Runs, Simulator
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread


def calibrate(
    model: Simulator | Function | LogLikelihood,
    space: ParameterSpace,
    observations: Observations | None = None,
    settings: CalibrationSettings | None = None,
    *,
    seed: int = 1,
    start: FloatArray | None = None,
    runs: Runs | None = None,
    cheap: Runs | None = None,
    journal: Journal | None = None,
) -> Analysis:
    """Calibrate a simulator or a function of (n, n_parameters) points, or sample a ready likelihood.

    `start` holds draws from the region that is not ruled out. `runs` exist already, and emulators learn from
    them, and from any runs of a `cheap` level. With a `journal`, an interrupted call resumes to the same
    result.
    """
    settings = settings or CalibrationSettings()
    if start is not None and (np.ndim(start) != 2 or np.shape(start)[1] != len(space)):
        raise InputError(f"`start` needs a column for each of {space.names}, not shape {np.shape(start)}.")
    job = _Job(space, settings, seed, start, journal or Journal())
    with one_thread():
        if isinstance(model, LogLikelihood):
            return job.of_likelihood(model)
        if observations is None:
            raise InputError("There is nothing to calibrate to. Give observations, or a LogLikelihood.")
        return job.of_simulator(as_simulator(model, space, observations.outputs), observations, runs, cheap)


def needing_outputs(settings: CalibrationSettings) -> str | None:
    """Return the first key whose setting a ready log likelihood cannot serve."""
    needs = {
        "method": settings.chosen.needs_outputs,
        "likelihood": settings.likelihood != LikelihoodSettings(power=settings.likelihood.power),
        "discrepancy": settings.discrepancy,
        "emulator": settings.emulator,
    }
    return next((key for key, needed in needs.items() if needed), None)


def check(
    settings: CalibrationSettings,
    space: ParameterSpace,
    observations: Observations,
    known: tuple[str, ...] = (),
) -> Likelihood:
    """Return the observation model, or refuse settings that do not suit the study. Nothing is simulated."""
    likelihood = Likelihood(
        observations, settings.likelihood, Discrepancy(settings.discrepancy, observations), known
    )
    method, gaussian = settings.method, settings.likelihood.distribution == "gaussian"
    extended(space, likelihood.priors)
    if settings.discrepancy and not gaussian:
        raise InputError(
            "A discrepancy term needs Gaussian errors. Remove one of them.", key=("discrepancy",)
        )
    if settings.chosen.needs_outputs and likelihood.priors:
        raise InputError(
            f"{method} cannot calibrate {next(iter(likelihood.priors))}. Give its value, or use mcmc.",
            key=("method",),
        )
    if settings.chosen.needs_gaussian and not gaussian:
        raise InputError(
            f"{method} weighs squared errors. For other distributions, use mcmc.", key=("method",)
        )
    if not settings.chosen.takes_power and settings.likelihood.power != 1:
        raise InputError(
            f"{method} has no likelihood to raise to a power. Remove it.", key=("likelihood", "power")
        )
    with under(method):
        settings.chosen.check(space)
    return likelihood


@dataclass(frozen=True, eq=False)
class _Job:
    space: ParameterSpace
    settings: CalibrationSettings
    seed: int
    start: FloatArray | None
    journal: Journal

    def of_likelihood(self, model: LogLikelihood) -> Analysis:
        settings, power = self.settings, self.settings.likelihood.power
        if needing_outputs(settings):
            raise InputError(
                "A ready log likelihood or misfit has no outputs, so it takes mcmc or optimise, with no "
                "emulator, discrepancy or observation model but `power`. Otherwise give a simulator and "
                "observations."
            )
        target = Target.of_likelihood(self.space, model, power)
        draws = self._draw(target, None)
        groups, summary = self._described(target, draws, normalised=not isinstance(model, Misfit))
        return Analysis.of(groups, summary, {})

    def of_simulator(
        self, simulator: Simulator, observations: Observations, runs: Runs | None, cheap: Runs | None
    ) -> Analysis:
        likelihood = check(self.settings, self.space, observations, simulator.outputs)
        direct = Direct(simulator, observations.outputs)
        forward: Forward = direct
        if emulator := emulator_settings(self.settings.emulator):
            scale = np.sqrt(observations.variance)
            training = Training(direct, self.space, scale, emulator, self.seed, self.journal, cheap)
            forward = emulated = training.train(
                partial(self._explore, likelihood, simulator.outputs), self.start, runs
            )
        if likelihood.discrepancy.orthogonal:
            discrepancy = likelihood.discrepancy.against(self._gradient(forward, likelihood))
            likelihood = Likelihood(observations, self.settings.likelihood, discrepancy, simulator.outputs)
        target = self._target(forward, likelihood)
        draws = self._draw(target, likelihood)
        groups, summary = self._described(target, draws, normalised=True)
        points = draws.points.reshape(-1, len(target.space))
        groups |= fit_dataset(
            target, likelihood, points, self.settings.predictive_draws, self.seed, self.journal
        )
        summary["fit"], notes = fit_summary(groups["fit"], observations)
        summary["likelihood"] = self.settings.likelihood.model_dump(
            include={"distribution", "degrees_of_freedom", "power"}
        )
        summary["discrepancy"] = {name: group.form for name, group in self.settings.discrepancy.items()}
        summary["notes"] += notes
        if emulator:
            checked, summary["emulator"], notes = training.check(emulated, points[:, : len(self.space)])
            groups, summary["exact"], summary["notes"] = groups | checked, False, summary["notes"] + notes
        units = dict.fromkeys(likelihood.priors, "1") | dict(simulator.units)
        for name, group in self.settings.discrepancy.items():
            units[f"{name}_discrepancy_sd"] = next((units[o] for o in group.inputs if o in units), "unknown")
        return Analysis.of(groups, summary, units)

    def _target(self, forward: Forward, likelihood: Likelihood) -> Target:
        space = extended(self.space, likelihood.priors)
        return Target(space, len(self.space), forward, len(likelihood.observations), likelihood.log_density)

    def _explore(
        self, likelihood: Likelihood, known: tuple[str, ...], forward: Forward, seed: int
    ) -> FloatArray:
        """Draw from the posterior at half its power, whose wider spread covers the tails too."""
        own = likelihood.settings.model_copy(update={"power": likelihood.settings.power / 2})
        halved = Likelihood(likelihood.observations, own, likelihood.discrepancy, known)
        problem = Problem(
            self._target(forward, halved), halved, self.settings.max_runs, self.start, seed, Journal()
        )
        return self.settings.chosen.explore(problem)[:, : len(self.space)]

    def _gradient(self, forward: Forward, likelihood: Likelihood) -> FloatArray:
        """Return the slopes of the orthogonal outputs at the least-squares fit, in scaled coordinates."""
        observations, d = likelihood.observations, len(self.space)
        target, search = (
            self._target(forward, Likelihood(observations)),
            OptimiseSettings(starts=8, objective="likelihood"),
        )
        best = optimise.search(
            target, search, self.settings.max_runs, self.start, self.seed, self.journal, "least_squares"
        )
        centre = self.space.to_scaled(best.points[0])

        def differences(rng: np.random.Generator) -> State:
            low, high = optimise.bounds(self.space)
            x = np.clip(centre + 0.02 * np.concatenate([np.eye(d), -np.eye(d)]), low, high)
            values = forward(self.space.from_scaled(np.concatenate([x, centre])))[0]
            # Where the run on one side fails, the centre takes its place.
            failed = np.isnan(values[:-1, :1])
            x, values = np.where(failed, centre, x), np.where(failed, values[-1], values[:-1])
            return {
                "slopes": (values[:d] - values[d:]) / np.maximum((x[:d] - x[d:]).diagonal(), 1e-12)[:, None]
            }

        columns = [observations.outputs.index(name) for name in likelihood.discrepancy.orthogonal]
        return once("gradient", differences, self.seed, self.journal)["slopes"][:, columns]

    def _draw(self, target: Target, likelihood: Likelihood | None) -> Draws:
        problem = Problem(target, likelihood, self.settings.max_runs, self.start, self.seed, self.journal)
        return self.settings.chosen.draw(problem)

    def _described(
        self, target: Target, draws: Draws, *, normalised: bool
    ) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
        names, power = target.space.names, self.settings.likelihood.power
        parameters = {
            name: entry | {key: values[index] for key, values in draws.by_variable.items()}
            for index, (name, entry) in enumerate(describe_parameters(target.space, draws.points).items())
        }
        summary: dict[str, Any] = {
            "method": self.settings.method,
            "exact": False,
            "converged": None,
            "notes": list(draws.notes),
        }
        summary |= {"log_evidence": None, "log_evidence_se": None, **draws.summary, "parameters": parameters}
        if power != 1 or not normalised:
            summary |= {"log_evidence": None, "log_evidence_se": None}
        notes = summary["notes"]
        if power != 1:
            notes.append(f"The likelihood is raised to the power {power:g}, so this is a tempered posterior.")
        notes += failure_notes(draws.summary["runs"], draws.summary["failed"])
        return {"posterior": chains_dataset(names, draws.points), **draws.groups}, summary
