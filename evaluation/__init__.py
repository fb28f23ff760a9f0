"""Scores the served pipeline, or a baseline, on a split."""

from .metrics import load_metric
from .report import evaluate

__all__ = ["evaluate", "load_metric"]
