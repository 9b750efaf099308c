"""Uncertainty quantification and calibration for cardiac electrophysiology."""
