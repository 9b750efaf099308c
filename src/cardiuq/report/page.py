"""Assemble the sections into one page, and save its figures."""

import base64
import re
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import matplotlib.style
from jinja2 import Environment

from cardiuq.core.files import replacing
from cardiuq.report.blocks import Film, Plot, Section
from cardiuq.report.drawing import STYLE
from cardiuq.report.sections import assumptions, provenance
from cardiuq.report.wording import listed
from cardiuq.store.results import Results

_PIXELS_PER_INCH = 120
_FORMATS = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}  # Undated, so the same results give the same files.


def write_report(results: Results) -> None:
    """Write the results folder's report.html and figures/, and remove the figures of any earlier report."""
    page, figures = results.layout.report, results.layout.figures
    # The user's own matplotlibrc would upset the margins.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing"
        )  # SVG keeps text, so the viewer's fonts draw it.
        sections = [section for build in builders(results) if (section := build(results))]
        plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
        images = {plot.name: _save(plot, number, figures) for number, plot in enumerate(plots, start=1)}
    films = [block for section in sections for block in section.blocks if isinstance(block, Film)]
    images |= {film.name: _save_film(film, figures) for film in films}
    figures.mkdir(exist_ok=True)
    for path in figures.iterdir():
        if path.suffix[1:] in (*_FORMATS, "gif") and path.stem not in images:
            path.unlink()

    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["anchor"] = lambda text: re.sub(r"\W+", "-", text.lower())
    template = environment.from_string(files(__package__).joinpath("template.html").read_text("utf-8"))
    findings = [finding for section in sections for finding in section.findings]
    done = [
        name.replace("_", " ").replace("hierarchical", "hierarchical model") for name in results.spec.analyses
    ]
    html = template.render(
        title=results.name,
        subtitle=f"{listed(done).capitalize()} of {provenance.simulator_name(results)}",
        findings=sorted(findings, key=lambda finding: not finding.caution),
        sections=[section for section in sections if section.blocks],
        images=images,
    )
    with replacing(page) as scratch:
        scratch.write_text(html, encoding="utf-8")


def builders(results: Results) -> list[Callable[[Results], Section | None]]:
    """In the order of the page and of its conclusion. One that has nothing to say returns None."""
    names = [name for sections in results.spec.report.values() for name in sections]
    own = [import_module(f"cardiuq.report.sections.{name}").build for name in names]
    return [*own, assumptions.build, provenance.build]


def _save_film(film: Film, folder: Path) -> dict[str, object]:
    with replacing(folder / f"{film.name}.gif") as scratch:
        scratch.write_bytes(film.gif)
    return {"file": f"{folder.name}/{film.name}.gif", "data": base64.b64encode(film.gif).decode()}


def _save(plot: Plot, number: int, folder: Path) -> dict[str, object]:
    """Save a figure in each format, and return what the page needs to show it."""
    for suffix, metadata in _FORMATS.items():
        with replacing(folder / f"{plot.name}.{suffix}") as scratch:
            plot.figure.savefig(scratch, format=suffix, metadata=metadata)
    width, height = (round(inches * _PIXELS_PER_INCH) for inches in plot.figure.get_size_inches())
    return {
        "number": number,
        "file": f"{folder.name}/{plot.name}.pdf",
        "data": base64.b64encode((folder / f"{plot.name}.svg").read_bytes()).decode(),
        "width": width,
        "height": height,
    }
