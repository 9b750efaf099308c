"""Space-filling designs on the unit cube, and space-filling subsets of samples."""
