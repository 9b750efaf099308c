"""Gaussian processes on surfaces: activation maps, shapes and fields of parameters."""
