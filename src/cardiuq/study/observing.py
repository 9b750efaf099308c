"""The command that turns recordings into an observations table."""

from collections.abc import Sequence
from pathlib import Path

from cardiuq.cell.observe import summarise
from cardiuq.cell.recordings import Recording
from cardiuq.core.errors import InputError
from cardiuq.core.tables import write_table
from cardiuq.study.points import check_output


def check_outputs(source: Path, output: Path, each: Path | None) -> None:
    for path in filter(None, (output, each)):
        check_output(path, source, (".csv",))
    if each and each.resolve() == output.resolve():
        raise InputError(f"{each}: --each and --output name the same file. Give them one each.")


def write_observations(
    recordings: Sequence[Recording],
    output: Path,
    each: Path | None,
    biomarkers: Sequence[str],
    discrepancies: Sequence[str],
    protocol: str | None,
    spontaneous: bool,
) -> str:
    """Write the tables, and return an account of them. Each discrepancy is text, as in `apd90=5`."""
    summary = summarise(
        recordings,
        biomarkers,
        dict(map(_discrepancy, discrepancies)),
        protocol=protocol,
        spontaneous=spontaneous,
    )
    if each:
        write_table(each, summary.each)
    write_table(output, summary.observations)
    rows = zip(*(summary.observations[column] for column in ("output", "value", "sd")), strict=True)
    figures = [f"  {name:20} {value:9.4g} +/- {sd:.2g}" for name, value, sd in rows]
    return "\n".join([*summary.notes, f"Wrote {output}: mean and standard error, in ms and mV.", *figures])


def _discrepancy(text: str) -> tuple[str, float]:
    name, _, sd = text.partition("=")
    try:
        return name.strip(), float(sd)
    except ValueError:
        raise InputError(f"--discrepancy {text!r} is not BIOMARKER=SD. Write it as in apd90=5.") from None
