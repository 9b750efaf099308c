"""From a model file to an expression graph, and from the graph to vector machine code."""
