"""A map of activation with its uncertainty, from the times observed at the probes."""

from typing import Any

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis


def _headline(summary: dict[str, Any]) -> str:
    return " ".join(each["text"] for each in summary["protocols"].values())


ANALYSIS = drawing_analysis(
    "activation_map",
    "activation",
    ("map_activation",),
    own_files("activation_map", "activation_map.nc"),
    _headline,
)
