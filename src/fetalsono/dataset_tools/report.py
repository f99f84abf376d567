"""The messages of a job over many files."""

from dataclasses import dataclass, field


@dataclass
class Report:
    """A problem is an input that was skipped or is invalid. A note is a warning."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_problem(self, location: object, cause: object) -> None:
        self.problems.append(f"{location}: {cause}")

    def add_note(self, location: object, message: str) -> None:
        self.notes.append(f"{location}: {message}")
