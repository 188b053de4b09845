"""The entry point: the list of commands, and the one place where errors become exit codes."""

import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

import typer

from scrapeledger.cli import compare, demo, health, prune, queries, stages, start, trace, transfer, verify
from scrapeledger.cli.options import choose_workspace
from scrapeledger.cli.terminal import reporter
from scrapeledger.workspace.errors import BusyError, ScrapeError, UsageError, from_os_error

FAILED, BAD_USAGE, LOOK, BUSY = 1, 2, 3, 75

COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Start": {
        "init": start.init,
        "try": start.try_,
        "demo": demo.demo,
    },
    "Collect": {
        "run": stages.run,
        "fetch": stages.fetch,
        "parse": stages.parse,
        "ingest": stages.ingest,
    },
    "Read": {
        "changes": queries.changes,
        "history": queries.history,
        "sql": queries.sql,
        "report": health.report,
    },
    "Repair and audit": {
        "compare-versions": compare.compare_versions,
        "reparse": stages.reparse,
        "trace": trace.trace,
        "stats": health.stats,
    },
    "Look after": {
        "status": health.status,
        "verify": verify.verify,
        "prune": prune.prune,
        "import": transfer.import_,
        "export": transfer.export,
    },
}

app = typer.Typer(
    name="scrape-cli",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.callback()(choose_workspace)
for group, commands in COMMANDS.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=group)(command)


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
