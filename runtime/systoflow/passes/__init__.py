"""The steps from a client graph to partitions, each a function from graph to graph."""
