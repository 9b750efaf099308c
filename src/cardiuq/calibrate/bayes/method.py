"""Ways to calibrate. To add one, subclass `Method`, and make it a field of `CalibrationSettings`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from cardiuq.core.settings import Settings
lazy from cardiuq.calibrate.bayes.result import Draws
lazy from cardiuq.calibrate.bayes.smc import Reference, default_particles, temper
lazy from cardiuq.core.seeds import stream
lazy from cardiuq.core.space import ParameterSpace

if TYPE_CHECKING:
    from cardiuq.calibrate.bayes.driver import Journal
    from cardiuq.calibrate.bayes.likelihood import Likelihood
    from cardiuq.calibrate.bayes.target import Target
    from cardiuq.core.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Problem:
    """`start` holds any draws from the region that history matching kept."""

    target: Target
    observed: Likelihood | None
    max_runs: int
    start: FloatArray | None
    seed: int
    journal: Journal

    @property
    def likelihood(self) -> Likelihood:
        """The observation model, which every method that `needs_outputs` is given."""
        assert self.observed is not None
        return self.observed


class Method(Settings):
    """A method's settings, what it needs, and its algorithm, which it imports only when it runs."""

    title: ClassVar[str]
    """As in "fitted by ..."."""
    needs_outputs: ClassVar[bool] = False
    """It cannot work from a log likelihood alone, so cannot calibrate noise or fit recordings."""
    needs_gaussian: ClassVar[bool] = False
    takes_power: ClassVar[bool] = True

    @abstractmethod
    def draw(self, problem: Problem) -> Draws: ...

    def check(self, space: ParameterSpace) -> None:
        """Refuse settings that do not suit these parameters."""

    def most_runs(self, max_runs: int) -> int:
        """Return a bound on the evaluations, for the plan, or 0 if there is none."""
        return max_runs

    def explore(self, problem: Problem) -> FloatArray:
        """Return rough draws, (n, n_variables), at which emulators are trained."""
        target, seed = problem.target, problem.seed
        reference = Reference.of(target.space, problem.start, stream(seed, "reference"))
        state = temper(target, reference, default_particles(target.space), problem.max_runs, seed, None)
        return target.space.from_scaled(state["x"])
