"""The reading of input files for the commands that run a model."""
