"""The `labels.jsonl` format, which `dataset_tools` converts to and the annotation server `label` exports."""

from fetalsono.label_format.class_directories import CLASS_DIRECTORY_GRADES
from fetalsono.label_format.files import LABELS_FILE, read_abnormal_cases, read_labels, write_labels
from fetalsono.label_format.label import ANY_HEAD, BORDERLINE, HC18_DIRECTORY, Label, LabelError
from fetalsono.label_format.splits import select_split

__all__ = [
    "ANY_HEAD",
    "BORDERLINE",
    "CLASS_DIRECTORY_GRADES",
    "HC18_DIRECTORY",
    "LABELS_FILE",
    "Label",
    "LabelError",
    "read_abnormal_cases",
    "read_labels",
    "select_split",
    "write_labels",
]
