"""Uncertainty quantification and calibration for cardiac electrophysiology."""

lazy from cardiuq.core.errors import InputError
lazy from cardiuq.store.results import Results, open_results
lazy from cardiuq.study.arrays import tissue_study
lazy from cardiuq.study.study import Study, load_study

__version__ = "0.1.0"
__all__ = ["InputError", "Results", "Study", "load_study", "open_results", "tissue_study"]
