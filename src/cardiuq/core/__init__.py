"""The ideas that every other package shares: parameters, runs, observations and errors."""
