"""Exams to files. The libraries behind the page, the PDF and DICOM load when the first report is written."""

from fetalsono.report.directory import ExamFolder

__all__ = ["ExamFolder"]
