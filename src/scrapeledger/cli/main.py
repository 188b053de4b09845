"""The entry point: the one place where errors become exit codes."""

import gc
import io
import os
import signal
import sys
from pathlib import Path
from types import FrameType
from typing import NoReturn

from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import BusyError, Error, UsageError, from_os_error

FAILED, BAD_USAGE, LOOK, BUSY = 1, 2, 3, 75


class _Terminated(BaseException):
    """SIGTERM or Ctrl-C, raised so that `finally` blocks run."""


def main() -> NoReturn:
    if os.name != "posix":
        sys.exit("error: scrape-cli needs Linux or macOS. On Windows, install it in WSL.")
    _fill_closed_streams()
    # The libraries are hundreds of thousands of objects, which the usual thresholds would search again and again.
    gc.set_threshold(10_000, 20, 20)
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
        terminal.error("Stopped. Nothing is lost: run the command again to carry on.")
        code = 128 + signals[0]
    gc.freeze()  # Spares the interpreter those searches as it ends, too.
    sys.exit(code)


def _fill_closed_streams() -> None:
    """Open /dev/null for each closed standard stream. Otherwise stray output could land in the next file opened."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = Path(os.devnull).open(mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _run() -> int:
    from scrapeledger.cli.app import app  # It cannot be imported on Windows.

    try:
        try:
            app()
        finally:
            terminal.close()
            sys.stdout.flush()
    except SystemExit as done:
        return int(done.code or 0) or (LOOK if terminal.has_findings else 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        terminal.error(str(from_os_error(error)))
    except Error as error:
        terminal.error(str(error))
        return BAD_USAGE if isinstance(error, UsageError) else BUSY if isinstance(error, BusyError) else FAILED
    return FAILED
