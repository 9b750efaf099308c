"""Protocols ranked and optimised by the information that they are expected to give.

A protocol's gain is half the log determinant of 1 + C F, averaged over draws from the prior, where C is the
prior's covariance and F the Fisher information. For a linear model this is the expected gain in nats.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.calibrate.bayes import optimise
from cardiuq.calibrate.bayes.driver import Journal
from cardiuq.calibrate.bayes.methods import OptimiseSettings
from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.calibrate.bayes.target import Target
from cardiuq.calibrate.identify.data import Data, Source
from cardiuq.calibrate.identify.information import best_step
from cardiuq.calibrate.identify.settings import DesignSettings, Redesign
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.priors import LogUniform, Prior, Uniform
from cardiuq.core.seeds import stream
from cardiuq.core.signals import Recorded, Tracer
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

OPTIMISED = "optimised"
_MOST_VALUES = 8_000_000


@dataclass(frozen=True, eq=False)
class Plan:
    """The choices that make a protocol: a share of the time for each step, and for a clamp its voltage."""

    settings: Redesign
    like: Tracer
    is_clamp: bool

    @property
    def shortest_ms(self) -> float:
        return self.settings.shortest or (20.0 if self.is_clamp else 250.0)

    @property
    def space(self) -> ParameterSpace:
        steps = range(self.settings.steps)
        priors: dict[str, Prior] = {f"share{k}": LogUniform(1, 30) for k in steps}
        return ParameterSpace(
            priors | {f"mv{k}": Uniform(*self.settings.voltages) for k in steps if self.is_clamp}
        )

    def keys(self, choice: FloatArray) -> dict[str, Any]:
        """Return the protocol as a study file has it, in whole mV and, but for its end, whole ms."""
        n, length = self.settings.steps, self.like.length_ms
        ends = np.cumsum(self.shortest_ms + (length - n * self.shortest_ms) * choice[:n] / choice[:n].sum())
        edges = np.r_[0, ends[:-1].round(0 if self.shortest_ms >= 5 else 3), length]
        lengths = np.diff(edges).round(6).tolist()
        if not self.is_clamp:
            return {"times": edges[:-1].tolist(), "duration": length}
        voltages = np.clip(choice[n:].round(), *self.settings.voltages).tolist()
        return {"segments": [{"voltage": v, "duration": t} for v, t in zip(voltages, lengths, strict=True)]}


def plan_of(settings: DesignSettings, tracers: Mapping[str, Tracer], *, is_clamp: bool) -> Plan | None:
    """Refuse whatever can be known to be wrong. Nothing is simulated."""
    if not tracers:
        raise InputError("This needs `kind: clamp`, or a cell's protocols of `times`.")
    if not (asked := settings.optimise):
        return None
    if asked.like not in tracers:
        hint = suggest(asked.like, tracers, f"Choose among {', '.join(tracers)}.")
        raise InputError(f"There is no protocol {asked.like!r} to follow. {hint}", key=("optimise", "like"))
    if OPTIMISED in tracers:
        raise InputError(f"The new protocol is called {OPTIMISED}. Rename yours.", key=("optimise",))
    plan = Plan(asked, tracers[asked.like], is_clamp)
    if asked.steps * plan.shortest_ms >= plan.like.length_ms:
        raise InputError(
            f"{asked.steps} steps of at least {plan.shortest_ms:g} ms do not fit in {plan.like.length_ms:g}. "
            "Lower `steps` or `shortest`.",
            key=("optimise",),
        )
    return plan


@dataclass(frozen=True, eq=False)
class _Judge:
    """`root` is a square root of the prior's covariance in scaled coordinates."""

    space: ParameterSpace
    settings: DesignSettings
    root: FloatArray

    def source(self, tracer: Tracer) -> Source:
        blank = np.where(tracer.masked, np.nan, 0.0)
        return Source(tracer, Recorded(blank, self.settings.sd, self.settings.correlation))

    def precisions(self, tracer: Tracer, x: FloatArray, step: float) -> FloatArray:
        """Return 1 + C F at each draw. A run that fails says nothing."""
        d, recorded, parts = len(self.space), self.source(tracer).recorded, []
        for block in np.array_split(
            x, min(len(x) * (d + 1) * len(tracer.time_ms) // _MOST_VALUES + 1, len(x))
        ):
            moved = block[:, None] + step * np.vstack([np.zeros(d), np.eye(d)])
            rows = recorded.whitened(tracer.signals(self.space.from_scaled(moved.reshape(-1, d))))
            rows = rows.reshape(len(block), d + 1, -1)
            slopes = rows[:, 1:] - rows[:, :1]
            parts.append(slopes @ slopes.swapaxes(1, 2) / (step * self.settings.sd) ** 2)
        fisher = np.concatenate(parts)
        fisher[~np.isfinite(fisher).all(axis=(1, 2))] = 0
        return np.eye(d) + self.root.T @ fisher @ self.root

    def sds(self, precisions: FloatArray) -> FloatArray:
        """Return each parameter's posterior sd as a share of its prior's, at each draw."""
        covariance = self.root @ np.linalg.inv(precisions) @ self.root.T
        return np.sqrt(np.abs(covariance.diagonal(axis1=1, axis2=2)) / np.square(self.root).sum(axis=1))


def _gains(precisions: FloatArray) -> FloatArray:
    return np.log(np.maximum(np.linalg.eigvalsh(precisions), 1)).sum(axis=1) / 2


def _working_draws(space: ParameterSpace, tracers: Mapping[str, Tracer], n: int, seed: int) -> FloatArray:
    """Return scaled draws from the prior at which some protocol can be simulated."""
    rng, found = stream(seed, "design draws"), []
    for _ in range(2000):
        points = space.sample(16, rng)
        works = np.any([np.isfinite(each.signals(points)[:, 0]) for each in tracers.values()], axis=0)
        found += list(points[works])
        if len(found) >= n:
            return space.to_scaled(np.array(found[:n]))
    raise InputError(f"Only {len(found)} of 32,000 draws from the prior can be simulated. Narrow the priors.")


@one_thread()
def design(
    space: ParameterSpace,
    tracers: Mapping[str, Tracer],
    settings: DesignSettings,
    *,
    is_clamp: bool,
    seed: int = 1,
    journal: Journal | None = None,
) -> Analysis:
    plan, n = plan_of(settings, tracers, is_clamp=is_clamp), settings.draws
    own, others = np.split(_working_draws(space, tracers, 5 * n, seed), [n])
    spread = np.cov(space.to_scaled(space.sample(20_000, stream(seed, "design prior"))).T)
    judge, keys = _Judge(space, settings, np.linalg.cholesky(np.atleast_2d(spread))), None
    first = plan.like if plan else next(iter(tracers.values()))
    # A one-sided difference is less accurate than the central one for which the step is chosen.
    step = best_step(Data(space, {"": judge.source(first)}), own[0]) / 3
    if plan:

        def gain(choices: FloatArray) -> FloatArray:
            trials = (plan.like.redesigned(plan.keys(choice)) for choice in choices)
            return np.array([_gains(judge.precisions(each, own, step)).mean() for each in trials])

        target, search = (
            Target.of_likelihood(plan.space, gain),
            OptimiseSettings(starts=1, objective="likelihood", population=12),
        )
        best = optimise.search(target, search, plan.settings.trials, None, seed, journal or Journal())
        timing = plan.keys(best.points[0, 0])
        tracers, keys = {**tracers, OPTIMISED: plan.like.redesigned(timing)}, plan.like.sampling | timing
    precisions = [judge.precisions(each, others, step) for each in tracers.values()]
    gains, sds = np.array(list(map(_gains, precisions))), np.array(list(map(judge.sds, precisions)))
    groups = {
        "draws": xr.Dataset(
            {
                "point": (("draw", "parameter"), space.from_scaled(others)),
                "gain": (("protocol", "draw"), gains, {"units": "nat"}),
                "sd_share": (("protocol", "draw", "parameter"), sds, {"units": "1"}),
            },
            {"protocol": list(tracers), "parameter": list(space.names)},
        )
    }
    ranking = {}
    for index in np.argsort(-gains.mean(axis=1), kind="stable"):
        name, tracer = list(tracers.items())[index]
        shown = slice(None, None, len(tracer.time_ms) // 2000 + 1)
        signals = tracer.signals(space.from_scaled(others[:5]))[:, shown]
        groups[f"trace.{name}"] = xr.Dataset(
            {"simulated": (("draw", "time_ms"), signals, {"units": tracer.unit})},
            {"time_ms": ("time_ms", tracer.time_ms[shown], {"units": "ms"})},
        )
        ranking[name] = {
            "length_ms": tracer.length_ms,
            "gain": gains[index].mean(),
            "gain_se": gains[index].std(ddof=1) / np.sqrt(len(others)),
            "best_in": np.mean(gains.argmax(axis=0) == index),
            "sd_share": dict(zip(space.names, np.median(sds[index], axis=0), strict=True)),
        }
    return Analysis.of(groups, {"protocols": ranking, OPTIMISED: keys, "draws": len(others), "notes": []}, {})
