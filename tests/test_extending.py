"""A new kind of simulator, emulator or calibrator is one module and one registration."""

import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest

import cardiuq
from cardiuq.calibrate.bayes.calibration import calibrate
from cardiuq.calibrate.bayes.method import Method
from cardiuq.calibrate.bayes.result import Draws
from cardiuq.calibrate.bayes.settings import CalibrationSettings
from cardiuq.config import kinds as simulators
from cardiuq.config.parameters import Parameter
from cardiuq.core.observations import Observations
from cardiuq.core.priors import Normal
from cardiuq.core.runs import Runs
from cardiuq.core.settings import Settings
from cardiuq.core.space import ParameterSpace
from cardiuq.emulate import kinds as emulators
from cardiuq.emulate.process import fit_emulator
from cardiuq.emulate.storage import emulators_from_dataset
from cardiuq.gp.model import Hyperparameters
from cardiuq.gp.posterior import Posterior


class Sum(Settings):
    kind: Literal["sum"]


class SumSimulator:
    parameters, outputs, units, fingerprint, baseline = ("a", "b"), ("y",), {"y": "1"}, "sum", np.zeros(2)

    def run(self, points, spare=False):
        values = (points @ [1, 2])[:, None]
        return Runs(self.parameters, points, self.outputs, values, np.full(len(points), "ok", dtype=object))


@dataclass
class Rough:
    """A process whose model is its length scales alone."""

    lengths: np.ndarray

    @classmethod
    def fit(cls, x, y, rng, options, **checks):
        emulator = fit_emulator(x, y, rng, kernel="matern32", **checks)
        return replace(emulator, model=cls(emulator.model.length_scales))


ROUGH = emulators.Kind(
    "Rough process",
    Rough,
    Rough.fit,
    lambda x, y, model: Posterior(x, y, Hyperparameters("matern32", "linear", model.lengths, 1e-8)),
    lambda model: {"lengths": ("parameter", model.lengths)},
    lambda stored: Rough(stored["lengths"]),
)


def test_a_new_simulator_and_emulator_serve_a_study(tmp_path, monkeypatch):
    summing = simulators.Kind(Sum, Parameter, lambda study, folder: SumSimulator())
    for registry, name, kind in ((simulators, "sum", summing), (emulators, "rough", ROUGH)):
        monkeypatch.setitem(sys.modules, f"new_{name}", SimpleNamespace(KIND=kind))
        monkeypatch.setitem(registry.MODULES, name, f"new_{name}")
    (tmp_path / "study.yaml").write_text(
        "simulator: {kind: sum}\nsensitivity: {runs: 30, emulator: rough}\n"
        "parameters: {a: &p {prior: uniform, low: 0, high: 1}, b: *p}"
    )
    found = cardiuq.load_study(tmp_path / "study.yaml").sensitivity()
    assert found.dataset["total"].values[0] == pytest.approx([0.2, 0.8], abs=0.01)
    stored = emulators_from_dataset(found.emulators)["y"]
    assert (stored.kind, stored.predict(stored.x)[0]) == ("rough", pytest.approx(stored.y))


class Importance(Method):
    title = "resampling the prior"
    runs: int = 50_000

    def draw(self, problem):
        space, rng = problem.target.space, np.random.default_rng(problem.seed)
        points = space.sample(self.runs, rng)
        weights = np.exp(problem.target.evaluate(space.to_scaled(points)).log_likelihood)
        return Draws(
            rng.choice(points, 2000, p=weights / weights.sum())[None], {"runs": self.runs, "failed": 0}
        )


def test_a_new_calibrator_gives_the_conjugate_posterior():
    class Extended(CalibrationSettings):
        importance: Importance = Importance()

    space, seen = ParameterSpace({"a": Normal(0, 1)}), Observations(["y"], [1.0], [1.0])
    draws = calibrate(lambda x: {"y": x[:, 0]}, space, seen, Extended(method="importance")).draws()
    assert (draws.mean(), draws.var()) == pytest.approx((0.5, 0.5), abs=0.05)
