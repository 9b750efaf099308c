"""Filters that take in observations one beat at a time."""
