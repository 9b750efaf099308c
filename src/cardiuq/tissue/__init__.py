"""The monodomain equation on grids and surfaces."""
