"""Running a job from the event loop, one step at a time, because MRML is not thread-safe."""

from collections.abc import Callable

import qt

from FetalSonoLib.logic import Job


class JobRunner:
    def __init__(self, bar: qt.QProgressBar, on_end: Callable[[str], None]) -> None:
        """`on_end` is called with a message that describes how the job ended."""
        self._bar, self._on_end = bar, on_end
        self._job: Job | None = None
        self._describe_outcome: Callable[[], str] = str
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._step)

    @property
    def is_running(self) -> bool:
        return self._job is not None

    def start(self, job: Job, describe_outcome: Callable[[], str]) -> None:
        self._job, self._describe_outcome = job, describe_outcome
        self._bar.setValue(0)
        self._timer.start(0)

    def cancel(self, *_: object) -> None:
        if self._job is not None:
            self._timer.stop()
            self._job.close()
            self._end("Cancelled. What was finished is kept.")

    def _step(self) -> None:
        try:
            self._bar.setValue(round(100 * next(self._job)))
        except StopIteration:
            self._end(self._describe_outcome())
        except Exception as error:  # Any failure must be reported, and must enable the panel again.
            self._end(f"Stopped: {error}")
        else:
            self._timer.start(0)

    def _end(self, message: str) -> None:
        self._job = None
        self._on_end(message)
