"""What `cardiuq inspect` says about a model."""

from collections.abc import Iterator, Sequence

from cardiuq.cell.describe import Quantity, describe
from cardiuq.cell.library import load_model


def inspect_model(model: str) -> str:
    description = describe(load_model(model))
    lines = [description.name, *(f"  {role + ':':<9} {text}" for role, text in description.found.items())]
    lines += [
        "",
        f"States and their initial values ({len(description.states)}):",
        *_table(description.states),
    ]
    lines += ["", f"Constants ({len(description.constants)}):", *_table(description.constants)]
    return "\n".join(lines)


def _table(quantities: Sequence[Quantity]) -> Iterator[str]:
    names = max((len(each.name) for each in quantities), default=0)
    units = max((len(each.unit) for each in quantities), default=0)
    for each in quantities:
        description = " ".join(each.description.split())
        yield f"  {each.name:<{names}} {each.value:>12.6g}  {each.unit:<{units}}  {description}".rstrip()
