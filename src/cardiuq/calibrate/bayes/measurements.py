"""Tables with a row for each cell or beat, and a column for each output."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key, suggest

Columns = Mapping[str, ArrayLike]
"""Each output's measurements, with NaN where there is none."""
MOST_OUTPUTS = 200


def require_outputs(names: Iterable[str], known: Sequence[str], key: Key) -> None:
    """Refuse a name that is not among the `known` outputs, if there are any."""
    for name in names:
        if known and name not in known:
            hint = suggest(name, known, f"It gives {', '.join(known[:30])}.")
            raise InputError(f"The simulator has no output {name!r}. {hint}", key=(*key, name) if key else ())


def table(
    columns: Columns, names: Sequence[str], row: str, limits: tuple[int, int], key: Key = ()
) -> FloatArray:
    """Return (n_rows, n_names). `limits` are the fewest values in a column, and the most rows."""
    if len(names) > MOST_OUTPUTS:
        raise InputError(f"At most {MOST_OUTPUTS} outputs can be fitted. Choose fewer.", key=key)
    arrays: list[FloatArray] = []
    for name in names:
        where = (*key, name) if key else ()
        if name not in columns:
            hint = suggest(name, columns, "Add it to the measurements.")
            raise InputError(f"No {row} has a measurement of {name!r}. {hint}", key=where)
        try:
            arrays.append(values := np.asarray(columns[name], dtype=float))
        except TypeError, ValueError:
            raise InputError(f"The measurements of {name!r} must be numbers or NaN.", key=where) from None
        if values.ndim != 1 or values.shape != arrays[0].shape or np.isinf(values).any():
            raise InputError(f"{name!r} needs one finite number or NaN for each {row}.", key=where)
        if (count := np.isfinite(values).sum()) < limits[0] or len(values) > limits[1]:
            raise InputError(
                f"{name!r} is measured in {count:,} of {len(values):,} {row}s. Give at least {limits[0]} "
                f"measurements, and at most {limits[1]:,} {row}s.",
                key=where,
            )
    return np.column_stack(arrays)
