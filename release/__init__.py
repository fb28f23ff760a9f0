"""Whole jobs: from a corpus to the Hub, and from a few examples to a taught model."""
