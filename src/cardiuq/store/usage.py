"""What this process has used."""

import resource
import sys


def peak_memory_mb() -> float:
    """Return the most memory that this process has held, plus that of its largest finished child."""
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
