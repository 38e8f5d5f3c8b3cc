"""Telling the user what is going on, on standard error."""

import time
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from privguard.rendering.terminal import make_console
from privguard.report.text import printable

_QUIET_SECONDS = 20  # the longest that a log goes without a line


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """A bar with the time left in a terminal, and plain lines anywhere else."""

    def __init__(self, shown: bool) -> None:
        self._console = make_console(stderr=True)
        self._console.quiet = not shown
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        self._bar = Bar(
            *columns,
            TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            disable=not (shown and self._console.is_terminal),
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("Starting", total=None, left="")
        self._stage = ""
        self._done = 0.0
        self._total = 1.0
        self._started = self._spoke = time.monotonic()
        self._estimated = False

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        """A copy in another process is silent."""
        return Progress, (False,)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def note(self, *lines: str) -> None:
        for line in lines:
            self._console.print(printable(line), soft_wrap=True)

    def expect(self, work: float) -> None:
        """Start the clock on `work` units, of any size so long as `advance` uses the same."""
        self._total = max(work, 1e-9)
        self._done = 0.0
        self._started = time.monotonic()

    def stage(self, description: str) -> None:
        self._stage = description
        self._show(speak=True)

    def advance(self, work: float) -> None:
        self._done += work
        first_estimate = not self._estimated and self._left() != ""
        self._estimated |= first_estimate
        self._show(speak=first_estimate or time.monotonic() - self._spoke > _QUIET_SECONDS)

    def _left(self) -> str:
        elapsed = time.monotonic() - self._started
        if elapsed < 3 or self._done <= 0:
            return ""
        return f"about {duration(elapsed * max(self._total / self._done - 1, 0))} left"

    def _show(self, speak: bool) -> None:
        left = self._left()
        self._bar.update(
            self._task, description=printable(self._stage)[:48], completed=self._done, total=self._total, left=left
        )
        if speak and self._bar.disable:
            self._spoke = time.monotonic()
            line = f"[{min(self._done / self._total, 1):4.0%}] {self._stage}"
            self.note(f"{line} ({left})" if left else line)
