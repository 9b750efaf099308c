"""Files of runs and results, and the store that keeps every finished run."""
