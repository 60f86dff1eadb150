"""The line of progress on a terminal: a bar with the time left, or a status with the time taken."""

import math
import threading
from typing import TYPE_CHECKING

from pkdsl.output.messages import Progress

if TYPE_CHECKING:
    import rich.progress

DELAY_SECONDS = 0.3
"""A job that ends sooner shows nothing, and is spared the time that drawing takes."""


class ProgressLine:
    """Shows the latest `Progress` on standard error, from `DELAY_SECONDS` after the first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: Progress | None = None
        self._timer: threading.Timer | None = None
        self._display: rich.progress.Progress | None = None

    def update(self, progress: Progress) -> None:
        with self._lock:
            if self._latest and _job(self._latest) != _job(progress):
                self._erase()
            self._latest = progress
            if self._display:
                (task,) = self._display.task_ids
                self._display.update(task, description=progress.label, completed=progress.done)
            elif self._timer is None:
                self._timer = threading.Timer(DELAY_SECONDS, self._draw)
                self._timer.daemon = True
                self._timer.start()

    def clear(self) -> None:
        """Make way for other output. The next update brings the line back."""
        with self._lock:
            self._erase()

    def _erase(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._display:
            self._display.stop()
        self._latest = self._timer = self._display = None

    def _draw(self) -> None:
        with self._lock:
            if self._latest and not self._display:  # it may have been cleared meanwhile
                self._display = _started_display(self._latest)


def _job(progress: Progress) -> tuple[str, int] | None:
    """What tells one bar from the next. A status only changes its text."""
    return None if progress.total is None else (progress.label, progress.total)


def _started_display(progress: Progress) -> "rich.progress.Progress":
    import rich.console
    import rich.progress

    label = rich.progress.TextColumn("{task.description}", markup=False)
    columns: list[str | rich.progress.ProgressColumn]
    if progress.total is None:
        columns = [rich.progress.SpinnerColumn("line"), label, rich.progress.TimeElapsedColumn()]
    else:
        bar, count = rich.progress.BarColumn(), rich.progress.MofNCompleteColumn()
        columns = [label, bar, count, rich.progress.TimeRemainingColumn(), "left"]
    display = rich.progress.Progress(
        *columns,
        console=rich.console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=math.inf,  # one refit can take longer than rich's default of 30 s
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.add_task(progress.label, total=progress.total, completed=progress.done)
    display.start()
    display.console.show_cursor()  # rich hides it, and a killed process would leave it hidden
    return display
