"""A population of models whose biomarkers are like those of measured cells."""

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis

ANALYSIS = drawing_analysis(
    "population",
    "cells",
    ("populate",),
    own_files("population", "population.nc"),
    lambda summary: "A population of {size:,} models, matched by {match}, from {runs:,} runs.".format(
        **summary
    ),
)
