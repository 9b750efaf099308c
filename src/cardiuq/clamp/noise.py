"""The clamped current of a finite number of channels, whose counts in each state move exactly."""

from functools import reduce

import numpy as np

from cardiuq.cell import chains
from cardiuq.cell.channels import current_in, joint_patterns
from cardiuq.clamp.command import Steps
from cardiuq.clamp.current import Current
from cardiuq.compiler.gating import channel_chains
from cardiuq.compiler.graph import evaluate
from cardiuq.compiler.model import VOLTAGE
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.jit import jit


class Channels:
    def __init__(self, current: Current, number: int, baseline: FloatArray) -> None:
        self.current, self.number = current, number
        self.chains = channel_chains(current.gating, current.system, baseline)
        self.flows = [current_in(current.recorded[1], pattern) for pattern in joint_patterns(self.chains)]

    def signal(self, point: FloatArray, gates: FloatArray, steps: Steps, key: float) -> FloatArray:
        """Return one point's samples, from channels that are shared out by these values of the gates."""
        inputs: dict = dict(enumerate(point))
        inputs |= zip((state.name for state in self.current.gating.states), gates, strict=True)
        means = reduce(np.kron, [np.array(evaluate(chain.occupancy, inputs)) for chain in self.chains])
        voltages, which = np.unique(steps.middle_mv, return_inverse=True)
        sizes = np.array([len(chain.values) for chain in self.chains])
        rates = np.zeros((len(voltages), len(sizes), sizes.max(), sizes.max()))
        for k, chain in enumerate(self.chains):
            values = evaluate(list(chain.rates.values()), inputs | {VOLTAGE: voltages})
            for (i, j), value in zip(chain.rates, values, strict=True):
                rates[:, k, i, j] = value
        if not (np.isfinite(rates).all() and np.isfinite(means).all()):
            return np.full(len(steps.sampled), np.nan)
        counts = _follow(float(self.number), means, sizes, rates, which, steps.length_ms, steps.sampled, key)
        flows = evaluate(self.flows, inputs | {VOLTAGE: steps.start_mv[steps.sampled]})
        flowing = sum(flow * count for flow, count in zip(flows, counts.T, strict=True))
        return np.asarray(flowing / self.number)


@jit
def _follow(
    number: float,
    means: FloatArray,
    sizes: IntArray,
    rates: FloatArray,
    which: IntArray,
    length_ms: FloatArray,
    sampled: IntArray,
    key: float,
) -> FloatArray:
    """Return the counts at each sample. Step i has the rates `rates[which[i]]`."""
    word, counts, kept = np.zeros(1, np.uint64), np.zeros(len(means)), np.empty((len(sampled), len(means)))
    chains.reseed(word, key, 0.0)
    chains.share_out(number, means, counts, word)
    spaces, taken = [np.empty((3, n, n)) for n in sizes], 0
    for step in range(len(which)):
        while taken < len(sampled) and sampled[taken] == step:
            kept[taken], taken = counts, taken + 1
        stride = len(means)
        for k, n in enumerate(sizes):
            if step == 0 or which[step] != which[step - 1] or length_ms[step] != length_ms[step - 1]:
                chains.transition_matrix(rates[which[step], k, :n, :n], length_ms[step], spaces[k])
            stride //= n
            chains.move(counts, means, spaces[k][1], stride, word)
    return kept
