"""Simulators that users supply."""
