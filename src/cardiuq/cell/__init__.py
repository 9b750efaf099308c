"""Single cells: pacing protocols and biomarkers."""
