"""Feature columns: from a dict of raw features to the rows of numbers that a network takes."""
