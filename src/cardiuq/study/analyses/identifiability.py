"""Whether the data fix the parameters."""

from typing import Any

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis


def _headline(summary: dict[str, Any]) -> str:
    return " ".join(
        f"{' and '.join(found['data'])}: {sum(each['bounded'] == 'both' for each in figures)} of "
        f"{len(figures)} parameters are identifiable."
        for found in summary["sets"].values()
        for figures in [found["parameters"].values()]
    )


ANALYSIS = drawing_analysis(
    "identifiability",
    "recorded",
    ("identify",),
    own_files("identifiability", "identifiability.nc"),
    _headline,
)
