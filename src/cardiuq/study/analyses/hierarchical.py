"""The hierarchical model: how cells differ, apart from how little is known of each."""

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis

ANALYSIS = drawing_analysis(
    "hierarchical",
    "cells",
    ("calibrate_cells",),
    own_files("hierarchical", "hierarchical.nc"),
    lambda summary: "Calibrated {cells:,} cells together, with {runs:,} runs.".format(**summary),
)
