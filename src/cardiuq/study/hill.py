"""Hill curves fitted to a table of doses and blocks, as samples that a drug's parameters can take."""

from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from cardiuq.calibrate.bayes.calibration import calibrate
from cardiuq.calibrate.bayes.forward import LogLikelihood
from cardiuq.cell.drug import unblocked
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.priors import LogNormal, LogUniform
from cardiuq.core.seeds import stream
from cardiuq.core.signals import Recorded
from cardiuq.core.space import ParameterSpace
from cardiuq.core.tables import Table, read_table, write_table
from cardiuq.study.points import check_output

SAMPLES = 2000
_DOSES, _BLOCKS = ("conc", "concentration", "dose"), ("block", "response", "inhibition")
_REACH = 1e4
"""The IC50's prior goes this many times beyond the doses."""


def sample_curve(doses: FloatArray, blocks: FloatArray, sd: float | None = None, seed: int = 1) -> FloatArray:
    """Return (SAMPLES, 2) draws of IC50 and slope. Blocks are fractions, with Gaussian errors of one sd."""
    given = doses[doses > 0]
    if len(given) < 3 or len(set(given)) < 2:
        raise InputError("A curve needs three or more measurements, at two or more doses above 0.")
    if blocks[doses == doses.min()].mean() > max(0.5, blocks[doses == doses.max()].mean() + 0.2):
        raise InputError("These fall as the dose rises. Give the share that is blocked, not what is left.")
    space = ParameterSpace(
        {"ic50": LogUniform(given.min() / _REACH, given.max() * _REACH), "hill": LogNormal(1.15, 0.6)}
    )
    recorded = Recorded(blocks, sd)

    def log_likelihood(points: FloatArray) -> FloatArray:
        curves = 1 - unblocked(doses, points[:, :1], points[:, 1:])
        return recorded.misfits(recorded.sums(curves))["log_likelihood"]

    found = calibrate(LogLikelihood(log_likelihood), space, seed=seed)
    if not found.summary["converged"]:
        raise InputError("The fit did not converge, as when the data have no scatter. Give their --sd.")
    return stream(seed, "hill").choice(found.draws(), SAMPLES, replace=False)


def write_curves(source: Path, output: Path, drug: str | None, sd: float | None, seed: int) -> str:
    """Fit each channel of one drug, write the samples, and return an account of them."""
    check_output(output, source, (".csv",))
    table = read_table(source, [*_DOSES, *_BLOCKS])
    dose, block = _column(table, _DOSES), _column(table, _BLOCKS)
    doses, blocks, rows = table.numbers(dose), table.numbers(block, missing=np.nan), _rows_of(table, drug)
    if (doses < 0).any():
        raise InputError(f"{table.where(int(doses.argmin()), dose)}: a dose cannot be negative.")
    whole = 100 if "%" in block or (np.abs(blocks) > 1.5).any() else 1
    channels, columns = _texts(table, "channel"), {}
    lines = [
        f"Blocks were read as {'percentages' if whole == 100 else 'fractions'}. Medians and 95% intervals:"
    ]
    for channel in dict.fromkeys(channels[rows]):
        own, prefix = rows & (channels == channel) & np.isfinite(blocks), f"{channel}_" * bool(channel)
        try:
            if len(units := set(_texts(table, "units")[own])) > 1:
                raise InputError(f"The doses are in {' and '.join(sorted(units))}. Convert them to one unit.")
            draws = sample_curve(doses[own], blocks[own] / whole, sd and sd / whole, seed)
        except InputError as error:
            raise InputError(f"{source}{f', {channel}' * bool(channel)}: {error}") from None
        for name, values in zip((f"{prefix}IC50", f"{prefix}h"), draws.T, strict=True):
            columns[name] = values
            lines.append(
                "  {:14} {:10.4g}  ({:.3g} to {:.3g})".format(name, *np.quantile(values, [0.5, 0.025, 0.975]))
            )
        if np.quantile(draws[:, 0], 0.975) > 100 * doses[own].max():
            lines.append(f"  The data set no upper limit on {prefix}IC50. Do not predict beyond their doses.")
    write_table(output, columns)
    return "\n".join([*lines, f"Wrote {output}: {SAMPLES:,} samples, in the doses' unit."])


def _column(table: Table, words: Sequence[str]) -> str:
    """Return the one column whose heading starts with one of the words."""
    found = [name for name in table.names if name.casefold().startswith(tuple(words))]
    if len(found) != 1:
        raise InputError(
            f"{table.path} needs exactly one column called {' or '.join(words)}. It has "
            f"{', '.join(table.names)}."
        )
    return found[0]


def _texts(table: Table, name: str) -> np.ndarray:
    """Return a column in which cells that differ only in case or form have the first one's spelling."""
    cells, spellings = table.text(name) if name in table else [""] * len(table), dict[str, str]()
    folded = (spellings.setdefault(normalize("NFKC", cell).casefold().rstrip("."), cell) for cell in cells)
    return np.array(list(folded), dtype=object)


def _rows_of(table: Table, drug: str | None) -> np.ndarray:
    drugs = np.array([name.casefold() for name in _texts(table, "drug")])
    known = sorted(set(drugs.tolist()))
    if (drug is None and len(known) > 1) or (drug and drug.casefold() not in known):
        hint = suggest(drug or "", known, f"Choose one with --drug: {', '.join(known[:30])}.")
        raise InputError(f"{table.path} has {f'no drug {drug!r}' if drug else 'several drugs'}. {hint}")
    return drugs == (drug.casefold() if drug else known[0])
