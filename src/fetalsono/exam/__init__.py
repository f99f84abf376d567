"""Files to exams: which belong together, how old the fetus is, and what was found in all of them."""

from fetalsono.exam.builder import ExamBuilder
from fetalsono.exam.exam import Exam, ExamFile
from fetalsono.exam.fetuses import normalize_fetus_label
from fetalsono.exam.grouping import ExamKey, ScanHeader, StudyKey, get_study_key
from fetalsono.exam.survey import ExamError, Survey, SurveyEntry

__all__ = [
    "Exam",
    "ExamBuilder",
    "ExamError",
    "ExamFile",
    "ExamKey",
    "ScanHeader",
    "StudyKey",
    "Survey",
    "SurveyEntry",
    "get_study_key",
    "normalize_fetus_label",
]
