"""Calibration to many cells: populations of models, and the hierarchical model."""
