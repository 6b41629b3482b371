"""Sessions, plans and the executor."""
