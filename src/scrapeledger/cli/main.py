"""The entry point: the one place where errors become exit codes."""

import io
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from scrapeledger.cli.app import app
from scrapeledger.cli.terminal import reporter
from scrapeledger.workspace.errors import BusyError, ScrapeError, UsageError, from_os_error

FAILED, BAD_USAGE, LOOK, BUSY = 1, 2, 3, 75


class _Terminated(BaseException):
    """SIGTERM or Ctrl-C, raised so that `finally` blocks run."""


def main() -> NoReturn:
    signals: list[int] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)
        raise _Terminated

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Whatever cron's locale: text from pages fits no other encoding.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        code = _run()
    except BaseException:
        # A library may have wrapped the interruption in an error of its own.
        if not signals:
            raise
    if signals:
        reporter.error("Stopped. Nothing is lost: run the command again to carry on.")
        code = 128 + signals[0]
    sys.exit(code)


def _run() -> int:
    try:
        try:
            app()
        finally:
            reporter.close()
            sys.stdout.flush()
    except SystemExit as done:
        return int(done.code or 0) or (LOOK if reporter.warnings else 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        reporter.error(str(from_os_error(error)))
    except ScrapeError as error:
        reporter.error(str(error))
        return BAD_USAGE if isinstance(error, UsageError) else BUSY if isinstance(error, BusyError) else FAILED
    return FAILED
