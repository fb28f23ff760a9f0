"""Whole jobs: from a corpus to the Hub or to a paper's table, and from a few examples to a taught model."""
