"""Dependence between parameters, through a Gaussian copula.

Each parameter keeps its own prior. Its *normal score* is the standard normal value with the same probability
below it, and the scores are jointly normal.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.settings import Settings


class Correlation(Settings):
    """An entry of the study file's `correlations`."""

    between: list[str] = Field(min_length=2, max_length=2)
    """The two names."""
    value: float = Field(gt=-1, lt=1)
    """The correlation of the two parameters' normal scores."""


def correlation_matrix(names: Sequence[str], entries: Sequence[Correlation]) -> FloatArray | None:
    """Return the matrix for `ParameterSpace`, or None with no entries. Pairs not listed have 0."""
    matrix, seen = np.eye(len(names)), set()
    for index, entry in enumerate(entries):
        key = ("correlations", index, "between")
        for name in entry.between:
            if name not in names:
                hint = suggest(name, names, "Add it to `parameters`.")
                raise InputError(f"There is no parameter {name!r}. {hint}", key=key)
        i, j = sorted(map(list(names).index, entry.between))
        if i == j:
            raise InputError("A correlation needs two different parameters. Change one.", key=key)
        if (i, j) in seen:
            raise InputError("This pair is listed twice. Remove one entry.", key=key)
        seen.add((i, j))
        matrix[i, j] = matrix[j, i] = entry.value
    return matrix if entries else None
