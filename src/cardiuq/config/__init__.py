"""The study file: reading it, checking it and pointing at its mistakes."""
