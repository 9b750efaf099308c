"""What a section of the report is made of. All text is plain; the page escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Rows of text. A folded table opens when its caption is clicked."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False


@dataclass(frozen=True)
class Plot:
    """A figure, which is also saved under `name` in the results' figures folder."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Film:
    """An animated GIF, which is also saved under `name` in the results' figures folder."""

    name: str
    gif: bytes
    caption: str


@dataclass(frozen=True)
class Listing:
    """Text shown as it is, folded under its caption."""

    caption: str
    text: str


@dataclass(frozen=True)
class Finding:
    """A statement for the conclusion: a few words in bold, then whole sentences."""

    lead: str
    text: str = ""
    caution: bool = False
    """Whether it limits how far the study can be trusted. Cautions come first."""


Block = str | Table | Plot | Film | Listing
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """A part of the page, and what it adds to the conclusion. With no blocks it adds only that."""

    title: str
    blocks: Sequence[Block] = ()
    findings: Sequence[Finding] = ()
