"""Forward uncertainty: how uncertain the outputs are, and which inputs make them so."""
