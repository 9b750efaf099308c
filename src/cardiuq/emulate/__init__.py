"""Validated stand-ins for a simulator: its outputs, and where it fails."""
