"""Sequential assimilation of observations, beat by beat."""

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis

ANALYSIS = drawing_analysis(
    "assimilation",
    "cells",
    ("assimilate",),
    own_files("assimilation", "assimilation.nc"),
    lambda summary: "Assimilated {beats:,} beats, with {members:,} members.".format(**summary),
)
