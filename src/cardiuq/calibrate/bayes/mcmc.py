"""Markov chains, started from tempered particles and run until they pass their checks; and the evidence."""

from functools import partial

import numpy as np

from cardiuq.calibrate.bayes import modes
from cardiuq.calibrate.bayes.diagnostics import Diagnostics, grown, settled
from cardiuq.calibrate.bayes.driver import Journal, State, drive, once
from cardiuq.calibrate.bayes.guide import Guide
from cardiuq.calibrate.bayes.kernels import COSTS, Mover, renewal
from cardiuq.calibrate.bayes.methods import McmcSettings
from cardiuq.calibrate.bayes.polynomial import whitening
from cardiuq.calibrate.bayes.result import Draws, chains_dataset
from cardiuq.calibrate.bayes.smc import Reference, counted, default_particles, log_mean, temper
from cardiuq.calibrate.bayes.target import Particles, Target, log_posterior
from cardiuq.core.arrays import FloatArray
from cardiuq.core.seeds import stream

_FEWEST_DRAWS, _MOST_SWEEPS, _MOST_TEACHERS, _EVIDENCE_RUNS = 40, 400, 2400, 2000


def init(tempered: State, settings: McmcSettings, rng: np.random.Generator) -> State:
    """Start each chain at one of the tempered particles."""
    particles = Particles.of(tempered)
    chains = particles.take(rng.choice(len(particles.x), settings.chains, replace=False))
    return {
        **chains._asdict(),
        **{f"taught_{name}": array for name, array in particles._asdict().items()},
        **{name: tempered[name] for name in ("lengths", "runs", "failed")},
        "draws": np.empty((settings.chains, 0, chains.x.shape[1])),
        "lp": np.empty((settings.chains, 0)),
        "worth": np.ones(len(COSTS)),
        "thin": 1,
        "shortfall": np.inf,
    }


def step(
    target: Target,
    tempered: FloatArray,
    settings: McmcSettings,
    max_runs: int,
    state: State,
    rng: np.random.Generator,
) -> State:
    """Refit the proposals to all the draws so far, lengthen the chains, and check them.

    The `tempered` particles stay among those draws, so that a mode which no chain is in can still be reached.
    """
    target, chains, thin = counted(target), Particles.of(state), int(state["thin"])
    teachers = Particles(*(state[f"taught_{name}"] for name in Particles._fields))
    past = state["draws"].reshape(-1, tempered.shape[1])
    mover = Mover(target, log_posterior, np.concatenate([tempered, past[:: len(past) // 3000 + 1]]), teachers)
    axes, kinds, lengths = whitening(mover.draws), mover.kinds, state["lengths"]
    chance = (state["worth"][kinds] / state["worth"][kinds].max()) ** 4 + 0.03
    count = state["draws"].shape[1] * np.clip(state["shortfall"] - 0.9, 0.1, 0.6)
    count = int(np.clip(count, _FEWEST_DRAWS, max(_MOST_SWEEPS // thin, _FEWEST_DRAWS)))
    gains, uses, visited = np.zeros((len(COSTS), len(axes))), np.zeros(len(COSTS)), []
    for sweep, kind in enumerate(rng.choice(kinds, count * thin, p=chance / chance.sum())):
        before, (chains, wish) = chains.x, mover.move(kind, chains, state["lengths"], rng)
        lengths = np.clip(lengths * (wish / state["lengths"]) ** (1 / (1 + uses[kind] / 2)), 1e-3, 1)
        gains[kind] += renewal(before, chains.x, axes)
        uses[kind] += 1
        if (sweep + 1) % thin == 0:
            visited.append(chains)

    speed = 1 / np.mean(1 / (gains / np.maximum(uses, 1)[:, None] + 1e-9), axis=1) / COSTS
    trust = np.where(state["step"] == 0, uses > 0, uses / (uses + 3))
    known = np.where(state["step"] == 0, speed.max(), state["worth"])
    teachers = Particles.joined([teachers, *visited[::4]])
    teachers = teachers.take(rng.permutation(len(teachers.x))[:_MOST_TEACHERS])
    new = {"draws": [chain.x for chain in visited], "lp": [log_posterior(chain) for chain in visited]}
    longer, counts = grown(state, new, thin), target.tally.added_to(state)
    shortfall = Diagnostics.of(settled(np.asarray(longer["draws"]))).shortfall(settings.rhat, settings.ess)
    return {
        **chains._asdict(),
        **{f"taught_{name}": array for name, array in teachers._asdict().items()},
        **longer,
        **counts,
        "lengths": lengths,
        "worth": trust * speed + (1 - trust) * known,
        "shortfall": shortfall,
        "done": (shortfall <= 1 and _passes(target, longer, settings))
        or counts["runs"] >= max_runs
        or np.greater(longer["thin"], 512),
    }


def _passes(target: Target, state: State, settings: McmcSettings) -> bool:
    return Diagnostics.of(_points(target, state)).shortfall(settings.rhat, settings.ess) <= 1


def _points(target: Target, state: State) -> FloatArray:
    draws = settled(state["draws"])
    return target.space.from_scaled(draws.reshape(-1, draws.shape[2])).reshape(draws.shape)


def bridge(target: Target, draws: FloatArray, lp: FloatArray, ess: float, rng: np.random.Generator) -> State:
    """Estimate the log evidence and its standard error by bridge sampling (Meng and Wong 1996).

    Half of the chains shape a guide, and the other half are compared with fresh draws from it.
    """
    target, half, d = counted(target), len(draws) // 2, draws.shape[2]
    guide = Guide.of(target.space, draws[:half].reshape(-1, d))
    fresh = target.evaluate(guide.sample(_EVIDENCE_RUNS, rng))
    stride, good = lp[half:].size // 20_000 + 1, np.isfinite(log_posterior(fresh))
    old = lp[half:].ravel()[::stride] - guide.log_density(draws[half:].reshape(-1, d)[::stride])
    new = np.full(_EVIDENCE_RUNS, -np.inf)
    new[good] = log_posterior(fresh)[good] - guide.log_density(fresh.x[good])
    n_old, estimate = float(np.clip(ess / 2, 1, len(old))), float(np.median(old))
    if not good.any():
        return {"log_evidence": np.nan, "error": np.nan, **target.tally.added_to({})}
    for _ in range(100):
        above = new - np.logaddexp(np.log(n_old) + new, np.log(len(new)) + estimate)
        below = -np.logaddexp(np.log(n_old) + old, np.log(len(new)) + estimate)
        estimate = log_mean(above) - log_mean(below)
    variance = sum(
        np.var(np.exp(terms - log_mean(terms))) / n for terms, n in ((above, len(new)), (below, n_old))
    )
    return {"log_evidence": estimate, "error": np.sqrt(variance), **target.tally.added_to({})}


def sample(
    target: Target,
    settings: McmcSettings,
    max_runs: int,
    start: FloatArray | None,
    seed: int,
    journal: Journal,
) -> Draws:
    reference = Reference.of(target.space, start, stream(seed, "reference"))
    n = settings.particles or default_particles(target.space)
    tempered = temper(target, reference, n, max_runs, seed, journal)
    searched = modes.search(target, tempered, settings.searches, max_runs, seed, journal)
    advance = partial(step, target, searched["x"], settings, max_runs)
    state = drive("chains", partial(init, searched, settings), advance, seed, journal)
    points, lp = _points(target, state), settled(state["lp"])
    checks = Diagnostics.of(points)
    evidence = once(
        "evidence", partial(bridge, target, settled(state["draws"]), lp, checks.ess.min()), seed, journal
    )
    runs, notes = int(state["runs"] + evidence["runs"]), []
    if checks.shortfall(settings.rhat, settings.ess) > 1:
        notes.append(checks.complaint(target.space.names, settings.rhat, settings.ess, runs))
    elif tempered["power"] < 1:
        notes.append(
            "The runs ran out before tempering reached the posterior, so modes may be missing. Raise "
            "max_runs."
        )
    elif searched["unexplored"]:
        notes.append(
            "The posterior has more modes than could be explored, so these draws miss part of it. Raise "
            "mcmc.particles and max_runs, or narrow the priors."
        )
    converged = not notes
    if searched["found"]:
        notes.append(
            "Tempering missed part of the posterior, which the search for modes found and added. Narrower "
            "modes may still be missing: raise mcmc.searches and mcmc.particles, and compare."
        )
    summary = {
        "exact": True,
        "converged": converged,
        "runs": runs,
        "failed": state["failed"] + evidence["failed"],
        "log_evidence": evidence["log_evidence"] if converged else None,
        "log_evidence_se": evidence["error"] if converged else None,
        "mcmc": {
            "started_from": "region" if reference.guide else "prior",
            "stages": tempered["step"],
            "tempering_runs": tempered["runs"],
            "search_runs": searched["runs"] - tempered["runs"],
            "modes_added": searched["found"],
            "chains": points.shape[0],
            "draws": points.shape[1],
            "rhat": checks.rhat.max(),
            "ess": checks.ess.min(),
        },
    }
    return Draws(
        points, summary, notes, {"sample_stats": chains_dataset(["lp"], lp[..., None])}, checks._asdict()
    )
