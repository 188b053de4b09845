"""A tiny shop's pages and source file, and the stages run in this process, which is quicker than the command."""

from scrapeledger.commands.parse import parse, reparse
from scrapeledger.config.source import load_source
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

from support.command import select
from support.folders import on_day, write_archive, write_source

SOURCE = """
whole_crawls = true
delist_after_days = 0

[extract.fields]
source_id = { css = "code" }
title = { css = "h1" }
currency = { value = "EUR" }
price_cents = { css = "#regular" }
in_stock = { css = "button", exists = true }
"""
SALE_AWARE = SOURCE.replace('{ css = "#regular" }', '[{ name = "sale", css = "#sale" }, { css = "#regular" }]')


def url_of(sku):
    return f"https://shop.example/item/{sku}"


def product_page(sku, price, sale=None, *, in_stock=True, title=None):
    parts = [f"<code>{sku}</code><h1>{title or f'Thing {sku}'}</h1>"]
    parts += [f'<p id="{name}">{amount} €</p>' for name, amount in (("regular", price), ("sale", sale)) if amount]
    return "".join(parts) + "<button>Buy</button>" * in_stock


def write_day(workspace, day, prices, source="shop"):
    """`prices` maps a SKU to its price in euros, or to (regular, sale)."""
    pages = {url_of(sku): product_page(sku, *(p if isinstance(p, tuple) else (p,))) for sku, p in prices.items()}
    return write_archive(workspace, on_day(day), pages, source)


def load(workspace, source="shop"):
    reporter = Reporter()
    parse(workspace, load_source(workspace, source), reporter)
    ingest(workspace, reporter)
    return reporter


def repair(workspace, since=None, until=None, source="shop"):
    reporter = Reporter()
    reparse(workspace, load_source(workspace, source), reporter, Window(since, until))
    ingest(workspace, reporter)
    return reporter


def load_day(workspace, source, day, prices):
    write_source(workspace, source)
    path = write_day(workspace, day, prices)
    load(workspace)
    return path


def causes(workspace):
    return {cause for (cause,) in select(workspace, "SELECT cause FROM product_changes")}


def corrections(workspace):
    return select(
        workspace, "SELECT kind, old_value::INT, new_value::INT, changed_at FROM product_corrections ORDER BY 4, 1"
    )
