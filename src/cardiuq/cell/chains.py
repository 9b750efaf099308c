"""Exact steps of Markov chains: the matrix exponential, and the random moves of counted channels.

A channel's joint state is numbered with its last chain changing fastest. Random numbers come from a state of
one word, so that each cell can have a stream of its own.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cardiuq.core.arrays import FloatArray
from cardiuq.core.files import digest
from cardiuq.core.jit import jit

Word = NDArray[np.uint64]


def keys_of(points: FloatArray, *seed: object) -> FloatArray:
    """Return a whole number for each point, from which its random numbers follow."""
    return np.array([int(digest([row.tobytes().hex(), *seed])[:13], 16) for row in points], dtype=float)


@jit
def exponential_change(matrix: FloatArray, result: FloatArray, scratch: FloatArray) -> None:
    """Write exp(matrix) - I, by scaling and squaring. This form keeps slow rates beside fast ones."""
    n, norm = len(matrix), 0.0
    for i in range(n):
        for j in range(n):
            norm += abs(matrix[i, j])
    squarings = max(math.frexp(norm)[1] + 3, 0) if norm < 1e100 else 0
    scale = 0.5**squarings if norm < 1e100 else np.nan
    result[:] = 0.0
    for step in range(9 + squarings):
        for i in range(n):
            for j in range(n):
                total = 0.0
                for k in range(n):
                    total += (matrix[i, k] if step < 9 else result[i, k]) * result[k, j]
                if step < 9:  # Horner's rule on the series.
                    scratch[i, j] = (matrix[i, j] + total) * scale / (9 - step)
                else:
                    scratch[i, j] = 2 * result[i, j] + total
        for i in range(n):
            for j in range(n):
                result[i, j] = scratch[i, j]


@jit
def uniform(word: Word) -> float:
    """SplitMix64 (Steele, Lea and Flood 2014)."""
    word[0] += np.uint64(0x9E3779B97F4A7C15)
    z = (word[0] ^ (word[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53 + 2.0**-54


@jit
def reseed(word: Word, key: float, step: float) -> None:
    word[0] = np.uint64(key)
    word[0] = np.uint64(uniform(word) * 2.0**63) ^ np.uint64(step)
    word[0] = np.uint64(uniform(word) * 2.0**63)


@jit
def binomial(n: float, p: float, word: Word) -> float:
    """By inversion where the mean is small, and otherwise by transformed rejection (Hörmann 1993)."""
    rare = min(p, 1 - p)
    k, odds = 0.0, rare / (1 - rare)
    if not (n > 0 and rare > 0):
        pass
    elif n * rare < 10:
        u, mass = uniform(word), math.exp(n * math.log1p(-rare))
        while u > mass and k < min(n, 200.0):
            u, mass, k = u - mass, mass * odds * (n - k) / (k + 1), k + 1
    else:
        spread, mode = math.sqrt(n * rare * (1 - rare)), np.floor((n + 1) * rare)
        b = 1.15 + 2.53 * spread
        a = -0.0873 + 0.0248 * b + 0.01 * rare
        while True:
            u, v = uniform(word) - 0.5, uniform(word)
            edge = 0.5 - abs(u)
            k = np.floor((2 * a / edge + b) * u + n * rare + 0.5)
            if 0 <= k <= n:
                if edge >= 0.07 and v <= 0.92 - 4.2 / b:
                    break
                height = math.lgamma(mode + 1) + math.lgamma(n - mode + 1) + (k - mode) * math.log(odds)
                height -= math.lgamma(k + 1) + math.lgamma(n - k + 1)
                if math.log(v * (2.83 + 5.1 / b) * spread / (a / edge**2 + b)) <= height:
                    break
    return n - k if p > 0.5 else k


@jit
def share_out(n: float, chances: FloatArray, counts: FloatArray, word: Word) -> None:
    """Add a multinomial draw to the counts."""
    left = 0.0
    for chance in chances:
        left += max(chance, 0.0)
    for i in range(len(chances) - 1):
        chance = max(chances[i], 0.0)
        taken = binomial(n, chance / left if chance < left else 1.0, word)
        counts[i] += taken
        n, left = n - taken, left - chance
    counts[-1] += n


@jit
def transition_matrix(rates: FloatArray, time_ms: float, space: FloatArray) -> FloatArray:
    """Return the chance of each state after each, from rates off the diagonal. `space` is (3, n, n)."""
    n, matrix, result = len(rates), space[0], space[1]
    for j in range(n):
        matrix[j, j] = 0.0
        for i in range(n):
            if i != j:
                matrix[i, j] = (0.0 if rates[i, j] < 0 else rates[i, j]) * time_ms
                matrix[j, j] -= matrix[i, j]
    exponential_change(matrix, result, space[2])
    for i in range(n):
        result[i, i] += 1
    return result


@jit
def move(counts: FloatArray, means: FloatArray, chances: FloatArray, stride: int, word: Word) -> None:
    """Take one chain's step in every joint state: at random for the `counts`, and exactly for the `means`."""
    n = len(chances)
    after = np.empty((2, n))
    for first in range(len(counts)):
        if first // stride % n == 0:
            after[:] = 0.0
            for j in range(n):
                if counts[first + j * stride] > 0:
                    share_out(counts[first + j * stride], chances[:, j], after[0], word)
                for i in range(n):
                    after[1, i] += chances[i, j] * means[first + j * stride]
            for i in range(n):
                counts[first + i * stride], means[first + i * stride] = after[0, i], after[1, i]
