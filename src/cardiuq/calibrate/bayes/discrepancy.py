"""Model discrepancy as a Gaussian process over control inputs (Kennedy and O'Hagan 2001; Plumlee 2017).

    reality(u) = simulator(x, u) + delta(u)

delta is integrated out of the likelihood, where it adds its covariance to the measurements'.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cardiuq.calibrate.bayes.settings import DiscrepancySettings
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.priors import LogUniform, Prior

Terms = Mapping[str, FloatArray]
"""The calibrated terms of an observation model by name, each (n_points,)."""


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """Independent processes, one for each named group of outputs.

    The rows of `constraints`, (n_constraints, n_outputs), are combinations of delta that are held at zero.
    """

    groups: Mapping[str, DiscrepancySettings]
    observations: Observations
    constraints: FloatArray | None = None

    def __post_init__(self) -> None:
        seen: set[str] = set()
        for name, group in self.groups.items():
            key = ("discrepancy", name, "inputs")
            if twice := seen & set(group.inputs):
                raise InputError(f"{min(twice)!r} has two discrepancy terms. Keep it in one.", key=key)
            if not set(group.inputs) & set(self.observations.outputs):
                raise InputError("None of these outputs is observed. Check their names.", key=key)
            seen |= set(group.inputs)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Every output that has a control input, observed or not."""
        return tuple(output for group in self.groups.values() for output in group.inputs)

    @cached_property
    def observed(self) -> tuple[IntArray, IntArray]:
        """Where the observed outputs lie in `outputs`, and in the observations."""
        row = {name: index for index, name in enumerate(self.observations.outputs)}
        pairs = [(index, row[name]) for index, name in enumerate(self.outputs) if name in row]
        own, rows = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
        return own, rows

    @property
    def orthogonal(self) -> list[str]:
        """The observed outputs whose discrepancy is orthogonal to the simulator's gradient."""
        groups = [group for group in self.groups.values() if group.form == "orthogonal"]
        return [name for name in self.observations.outputs if any(name in group.inputs for group in groups)]

    @property
    def priors(self) -> dict[str, Prior]:
        """The size may be anything from a tenth of the noise to that of the observations themselves."""
        priors: dict[str, Prior] = {}
        for name, group in self.groups.items():
            data = self.observations.select([o for o in group.inputs if o in self.observations.outputs])
            noise = float(np.median(data.sd))
            if group.sd is None:
                priors[f"{name}_discrepancy_sd"] = LogUniform(
                    noise / 10, max(np.abs(data.value).max(), 10 * noise)
                )
            if group.length is None:
                priors[f"{name}_discrepancy_length"] = LogUniform(0.1, 3.0)
        return priors

    def against(self, gradient: FloatArray) -> Discrepancy:
        """Forbid whatever moving the parameters could do: sum of gradient * delta / variance = 0.

        `gradient` is (n_parameters, n_orthogonal), for a step as wide as the prior.
        """
        sd = np.sqrt(self.observations.select(self.orthogonal).variance)
        _, effect, directions = np.linalg.svd(gradient / sd, full_matrices=False)
        # A direction in which the whole prior moves the outputs by less than the noise explains nothing.
        directions = directions[effect > 1]
        if len(directions) >= len(sd):
            raise InputError(
                f"The parameters can explain any change in these {len(sd)} observations, which leaves no "
                "room for an orthogonal discrepancy. Observe more, or use `form: kennedy_ohagan`.",
                key=("discrepancy",),
            )
        constraints = np.zeros((len(directions), len(self.outputs)))
        constraints[:, [self.outputs.index(name) for name in self.orthogonal]] = directions / sd
        return replace(self, constraints=constraints)

    def covariance(self, terms: Terms) -> FloatArray:
        """Return the prior covariance over `outputs`, (n_points or 1, n_outputs, n_outputs): Matérn 5/2."""
        n = max((len(values) for name, values in terms.items() if "_discrepancy_" in name), default=1)
        total, first = np.zeros((n, len(self.outputs), len(self.outputs))), 0
        for (name, group), distance in zip(self.groups.items(), self._distances, strict=True):
            sd = np.reshape(group.sd or terms[f"{name}_discrepancy_sd"], (-1, 1, 1))
            length = np.reshape(group.length or terms[f"{name}_discrepancy_length"], (-1, 1, 1))
            r, block = np.sqrt(5) * distance / length, slice(first, first + len(distance))
            total[:, block, block] = sd**2 * ((1 + r + r**2 / 3) * np.exp(-r) + 1e-10 * np.eye(len(distance)))
            first += len(distance)
        if self.constraints is not None and len(self.constraints):
            cross = self.constraints @ total
            total -= cross.transpose(0, 2, 1) @ np.linalg.solve(cross @ self.constraints.T, cross)
        return total

    @cached_property
    def _distances(self) -> list[FloatArray]:
        """In units of the observed inputs' range, so that what is predicted has no bearing on the fit."""
        distances = []
        for group in self.groups.values():
            inputs = np.array([np.atleast_1d(value) for value in group.inputs.values()], dtype=float)
            width = np.ptp(inputs[[name in self.observations.outputs for name in group.inputs]], axis=0)
            width = np.where(width > 0, width, np.ptp(inputs, axis=0))
            inputs /= np.where(width > 0, width, 1.0)
            distances.append(np.linalg.norm(inputs[:, None] - inputs, axis=2))
        return distances
