"""Python's containers, whether the tracer holds their items or the graph holds the object."""
