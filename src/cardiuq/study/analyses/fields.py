"""Maps of the tissue's uncertain fields and shape, for any study that has them."""

from dataclasses import replace

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis

ANALYSIS = replace(
    drawing_analysis(
        "fields",
        "field_maps",
        ("map_fields",),
        own_files("fields", "fields.nc"),
        lambda summary: f"Mapped the tissue's uncertainty under the {summary['inputs']}.",
    ),
    applies=lambda settings: settings.simulator.kind == "tissue" and bool(settings.simulator.coefficients()),
)
