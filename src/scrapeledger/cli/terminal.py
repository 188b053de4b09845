"""Standard error: progress on a terminal, and plain lines in a log."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from scrapeledger.results import Finding
from scrapeledger.showing import printable
from scrapeledger.workspace.reporting import Listener

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_REDRAW_SECONDS = 0.1


class Terminal(Listener):
    """Shows a command's work as it happens."""

    def __init__(self) -> None:
        self.prints_paths = False
        self.has_findings = False
        self._interactive = sys.stderr is not None and sys.stderr.isatty()
        self._lock = threading.RLock()
        self._bars: Progress | None = None
        self._tasks: dict[str, tuple[TaskID, float]] = {}

    def progress(self, label: str, done: int, total: int | None = None) -> None:
        if not self._interactive:
            return
        with self._lock:
            task, drawn_at = self._tasks.get(label, (None, 0.0))
            if done == total:
                self._finish(label)
            elif time.monotonic() - drawn_at > _REDRAW_SECONDS:
                bars = self._bars = self._bars or _start_bars()
                task = bars.add_task(label) if task is None else task
                bars.update(task, completed=done, total=total)
                self._tasks[label] = task, time.monotonic()

    def note(self, message: str) -> None:
        self._say("", "", message)

    def found(self, finding: Finding) -> None:
        self.has_findings = True
        self._say("warning: ", "yellow", str(finding))

    def wrote(self, path: Path) -> None:
        if self.prints_paths:
            print(path, flush=True)

    def error(self, message: str) -> None:
        for line in message.split("\n"):
            self._say("error: ", "red", line)

    def close(self) -> None:
        with self._lock:
            for label in list(self._tasks):
                self._finish(label)

    def _finish(self, label: str) -> None:
        if self._bars and label in self._tasks:
            self._bars.remove_task(self._tasks.pop(label)[0])
            if not self._tasks:
                self._bars.stop()
                self._bars = None

    def _say(self, prefix: str, colour: str, message: str) -> None:
        line = printable(message.replace("\n", " "))
        with self._lock:
            if not self._interactive:
                # A log that nobody reads any more, or that is full, is no reason to stop a crawl.
                with suppress(OSError):
                    os.write(sys.stderr.fileno(), f"{prefix}{line}\n".encode())
                return
            from rich.console import Console
            from rich.text import Text

            console = self._bars.console if self._bars else Console(stderr=True)
            console.print(Text.assemble((prefix, f"bold {colour}"), line), soft_wrap=True)


def _start_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
    bars.start()
    return bars


terminal = Terminal()
