"""Whole jobs, from a corpus to the Hub."""
