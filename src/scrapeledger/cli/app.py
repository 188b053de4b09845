"""The list of commands, and how their help is laid out."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from scrapeledger.cli import demo, health, learning, queries, repair, rivals, stages, start, upkeep
from scrapeledger.cli.options import choose_workspace

COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Start here": {
        "demo": demo.demo,
        "init": start.init,
        "run": stages.run,
        "changes": queries.changes,
    },
    "The pipeline": {
        "fetch": stages.fetch,
        "parse": stages.parse,
        "ingest": stages.ingest,
        "reparse": stages.reparse,
        "compare-versions": repair.compare_versions,
    },
    "Write rules": {
        "try": start.try_,
        "learn": learning.learn,
        "mend": learning.mend,
    },
    "Read": {
        "items": queries.items,
        "history": queries.history,
        "trace": repair.trace,
        "sql": queries.sql,
        "report": health.report,
    },
    "Compare prices": {
        "match": rivals.match,
        "rivals": rivals.rivals,
    },
    "Send and receive": {
        "notify": stages.notify,
        "deliver": queries.deliver,
        "import": stages.import_,
        "export": stages.export,
    },
    "Look after": {
        "status": health.status,
        "stats": health.stats,
        "verify": upkeep.verify,
        "void": repair.void,
        "prune": upkeep.prune,
    },
}


def _refuse_repeats(command: Any, context: Any, words: list[str]) -> None:
    """Refuse an option that is given twice, where Typer would silently keep the last."""
    if context.resilient_parsing:
        return
    given = Counter(command.make_parser(context).parse_args(list(words))[2])
    for option, times in given.items():
        if times > 1 and not option.multiple:
            context.fail(f"{max(option.opts, key=len)} is given {times} times. Give it once.")


class _Groups(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """As Typer does it, but without Python's names for the arguments' types."""
        for kind in ("argument", "option"):
            records = (param.get_help_record(ctx) for param in self.get_params(ctx) if param.param_type_name == kind)
            if rows := [(re.sub(r" <[a-z\[\]]+>$", "", name), text) for name, text in filter(None, records)]:
                with formatter.section(f"{kind.title()}s"):
                    formatter.write_dl(rows)


# Plain help starts in half the time of rich's, and reads no text as markup.
app = typer.Typer(
    name="scrape-cli",
    cls=_Groups,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.callback()(choose_workspace)
for group in COMMANDS.values():
    for name, command in group.items():
        app.command(name, cls=_Command)(command)
