"""Scoring the bundles against a dataset, through the same code as measuring."""

from fetalsono.evaluation.cases import Case, measure_labelled
from fetalsono.evaluation.summary import Summary, evaluate

__all__ = ["Case", "Summary", "evaluate", "measure_labelled"]
