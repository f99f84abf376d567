"""The page of agreement statistics. It needs the `monai` extra, for SciPy and Matplotlib."""

from fetalsono.evaluation.agreement.page import PAGE, write_agreement

__all__ = ["PAGE", "write_agreement"]
