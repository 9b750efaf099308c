"""Drawing from the prior restricted to a region, and measuring the region's volume.

This is subset simulation (Au and Beck 2001), one wave at a time. The new wave's cutoff is lowered in steps
that each keep a quarter of the population, and the product of the shares kept is the volume. After each step
the population is refilled: by rejection while the region is large, and then by copying and moving the
survivors. Only the newest wave's cutoff is ever above the threshold, so no emulator is asked to guide the
search outside the region that it was fitted in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cardiuq.calibrate.implausibility import Scorer, within_all
from cardiuq.calibrate.moves import Allowed, Effort, mix
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

_KEPT = 0.25
_LEAST_FOR_REJECTION = 0.005
_LEAST_VOLUME = 1e-40
_BETWEEN_STEPS = Effort(renewal=1.0, moved=0.9, most_sweeps=30)
_LAST_STEP = Effort(renewal=3.0, moved=0.999, most_sweeps=100)


@dataclass(frozen=True, eq=False)
class Population:
    """Scaled points `x` drawn from a region, and the region's prior probability.

    Points of one `family` descend from the same independent draw. `settled_variance` is the volume's relative
    variance when those draws were made. `renewal` is as in `moves.Effort`, and inf for independent points.
    If the region is empty, the volume is 0 and `x` holds the least implausible points that were found.
    """

    x: FloatArray
    family: IntArray
    volume: float = 1.0
    settled_variance: float = 0.0
    renewal: float = np.inf

    @classmethod
    def of_prior(cls, space: ParameterSpace, size: int, rng: np.random.Generator) -> Population:
        return cls(space.to_scaled(space.sample(size, rng)), np.arange(size))

    @property
    def volume_se(self) -> float:
        return self.volume * self.relative_variance(self.family) ** 0.5

    def relative_variance(self, families: IntArray) -> float:
        """Families are independent, so their unequal success measures all the noise (Chan and Lai 2013)."""
        shares = np.bincount(families) / len(families)
        return self.settled_variance + max(float(shares @ shares) - 1 / len(self.x), 0.0)


@dataclass(frozen=True)
class Sampler:
    """Samples regions of `space` in which every constraint's score is at most `threshold`."""

    space: ParameterSpace
    threshold: float
    rng: np.random.Generator
    between: Effort = _BETWEEN_STEPS
    last: Effort = _LAST_STEP

    def sample(self, constraints: Sequence[Scorer], size: int) -> Population:
        population = Population.of_prior(self.space, size, self.rng)
        for count in range(1, len(constraints) + 1):
            sampler = self if count == len(constraints) else replace(self, last=self.between)
            population = sampler.narrow(population, constraints[:count])
        return population

    @one_thread()
    def narrow(self, start: Population, constraints: Sequence[Scorer]) -> Population:
        """Apply the last constraint to a population that meets the earlier ones."""
        if start.volume == 0:
            return start
        population, levels = start, [np.inf]
        while levels[-1] > self.threshold:
            scores = constraints[-1].score(population.x, self.threshold)
            lower = scores[scores < levels[-1]]
            if not len(lower) or _stalled(levels, self.threshold) or population.volume < _LEAST_VOLUME:
                # The search can be drawn into a hollow that misses points already known to pass.
                passed = constraints[-1].within(start.x, self.threshold)
                if passed.any():
                    return self._refill(start, passed, constraints, self.threshold)
                return replace(population, volume=0.0)
            levels.append(float(np.sort(lower)[min(int(_KEPT * len(scores)), len(lower)) - 1]))
            population = self._refill(population, scores <= levels[-1], constraints, levels[-1])
        return population

    def _refill(
        self, population: Population, kept: BoolArray, constraints: Sequence[Scorer], level: float
    ) -> Population:
        size, volume = len(population.x), population.volume * float(kept.mean())
        checks = [(constraint, self.threshold) for constraint in constraints[:-1]] + [
            (constraints[-1], level)
        ]
        if volume >= _LEAST_FOR_REJECTION:
            # The first wave is the cheapest to ask, and turns away most of the prior.
            x, rate = self._by_rejection(partial(within_all, checks), size, volume)
            # The rate is the better estimate, but after a small cut its noise could make the volume grow.
            if kept.mean() < 0.8:
                return Population(x, np.arange(size), rate, (1 - rate) / size)
            return Population(
                x, np.arange(size), volume, population.relative_variance(population.family[kept])
            )
        survivors = np.flatnonzero(kept)
        parents = np.sort(np.resize(self.rng.permutation(survivors), size))
        effort = self.between if level > self.threshold else self.last
        x, renewal = mix(
            population.x[parents], partial(within_all, checks[::-1]), self.space, effort, self.rng
        )
        return Population(x, population.family[parents], volume, population.settled_variance, renewal)

    def _by_rejection(self, allowed: Allowed, size: int, volume: float) -> tuple[FloatArray, float]:
        """Return `size` independent draws, and the share of the prior's draws that passed."""
        found, missing, tried = [], size, 0
        while missing > 0:
            x = Population.of_prior(self.space, min(int(1.05 * missing / volume) + 100, 2**15), self.rng).x
            found.append(x[allowed(x)])
            missing, tried = missing - len(found[-1]), tried + len(x)
        return np.concatenate(found)[:size], (size - missing) / tried


def _stalled(levels: list[float], threshold: float) -> bool:
    """Whether the cutoff is settling on a least score above the threshold.

    Eight steps pass first, since a well may lie in a plateau. After that the search ends once its pace is
    slowing and could not reach the threshold in 60 more steps, a further factor of 1e-36.
    """
    if len(levels) < 9:
        return False
    earlier, recent = levels[-5] - levels[-3], levels[-3] - levels[-1]
    return recent <= earlier and 30 * recent < levels[-1] - threshold
