"""A study, and the stages of its workflow."""
