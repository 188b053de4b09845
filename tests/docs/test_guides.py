"""The README, the tutorial and the guides print what they show."""

import csv
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from scrapeledger import Workspace

from support.command import select
from support.docs import CHECKOUT, blocks, run_shell
from support.folders import write_source
from support.manual import Reader, shows
from support.site import Answer

CARD_RULES = """
[extract]
items = { css = ".card" }

[extract.fields]
source_id = { css = ".card", attr = "data-sku" }
currency = { value = "EUR" }
price_cents = { css = ".price" }
"""


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


@pytest.fixture
def reader(site, monkeypatch, capfd, workspace):
    monkeypatch.chdir(workspace.root)
    return Reader(site, monkeypatch, capfd)


@pytest.fixture
def checkout(workspace):
    for folder in ("sources", "captures"):
        shutil.copytree(CHECKOUT / "captures_fixture" / folder, workspace.root / "captures_fixture" / folder)
    return workspace.root


@pytest.mark.sweep
def test_the_readme(reader):
    reader.follow("README.md", Tuesday=lambda: reader.shop.reprice("K1", "32.00"))


@pytest.mark.sweep
def test_the_tutorial_and_the_guides_that_go_on_in_its_workspace(reader, site, monkeypatch):
    shop = reader.shop
    monkeypatch.setenv("ALERT_URL", site.url.replace("http", "json") + "/hook")
    reader.other_routes["/hook"] = "Thanks"

    def tuesday():
        shop.reprice("K1", "32.00")
        shop.products["T2"].in_stock = False

    reader.follow("docs/tutorial.md", Tuesday=tuesday, Wednesday=lambda: shop.reprice("J4", "9.00"))
    sent = json.loads([visit for visit in site.visits if visit.path == "/hook"][-1].body)
    message = f"{sent['title']}\n{sent['message']}".replace(site.url, "https://shop.example")
    assert shows(blocks(page("tutorial.md"), "text")[0], message)
    assert "Kettle" in Path("week.html").read_text()

    reader.follow("docs/reading.md")
    reader.follow("docs/delisting.md", Thursday=lambda: shop.products.pop("L3"))
    reader.follow("docs/health.md")

    shop.reprice("M5", "15.00")
    for stage in ("fetch shop", "parse shop", "ingest"):
        reader.type(f"scrape-cli {stage}")
    reader.follow("docs/alerts.md")

    Path("old.csv").write_text("seen,sku,price\n2026-02-01,K1,45.00\n2026-02-15,K1,42.00\n")
    reader.follow("docs/operations.md")
    reader.follow("docs/importing.md")


def test_seeing_who_undercuts_us(reader, workspace):
    reader.follow("docs/rivals.md", Tuesday=lambda: reader.shop.reprice("K1", "32.00"))
    (statement,) = blocks(page("rivals.md"), "sql")
    assert [row[1:] for row in select(workspace, statement)] == [(1, pytest.approx(-15.8, abs=0.1))]
    assert Path("undercuts.xlsx").exists()


def test_starting_a_source(reader):
    def job(number, title, pay):
        return f'<li class="job"><a href="/jobs/{number}">{title}</a><span class="pay">{pay}</span></li>'

    jobs = [job(101, "Baker", "£24,000"), job(102, "Editor", "£31,500"), job(103, "Welder", "£28,000")]
    reader.other_routes["/jobs"] = f"<h1>Jobs</h1><ul>{''.join(jobs)}</ul>"
    reader.follow("docs/starting.md")


def test_signing_in(reader, workspace, monkeypatch):
    def login(visit):
        if parse_qs(visit.body.decode()).get("password") == ["open-sesame"]:
            return Answer('<a class="logout">Sign out</a>', headers={"Set-Cookie": "trade=yes"})
        return '<form id="login" method="post"><input name="email"><input name="password" type="password"></form>'

    def kettle(visit):
        if visit.headers["Cookie"] == "trade=yes":
            return public.replace("40.00", "30.00") + '<a class="logout">Sign out</a>'
        return public

    public = reader.shop.routes()["/p/kettle"]
    reader.other_routes = {"/login": login, "/p/kettle": kettle}
    monkeypatch.setenv("TRADE_EMAIL", "ann@shop.example")
    monkeypatch.setenv("TRADE_PASSWORD", "open-sesame")
    reader.follow("docs/sessions.md")
    assert select(workspace, "SELECT price_cents FROM products") == [(3000,)]


def test_mending_a_redesign(reader, workspace, site):
    def redesign():
        reader.shop.price_class = "amount"
        reader.shop.reprice("K1", "32.00")

    write_source(workspace, f'[fetch]\nurls = ["{site.url}/catalog", "{site.url}/catalog?page=2"]\n{CARD_RULES}')
    reader.type("scrape-cli run")
    reader.follow("docs/redesign.md", Tuesday=redesign)
    assert select(workspace, "SELECT old_value, new_value FROM product_changes") == [("4000", "3200")]


def test_repairing_a_parser_bug(reader, checkout):
    run_shell("".join(blocks(page("repair.md"), "sh")), checkout)
    reader.today = datetime.now(UTC)
    reader.type("cd practice")
    reader.follow("docs/repair.md")
    with Path("corrections.csv").open() as delivered:
        assert {row["source_id"] for row in csv.DictReader(delivered)} == {"KW-008", "KW-033", "KW-071"}


def test_the_python_examples_and_the_queries(checkout):
    script = "".join(blocks(page("python.md"), "python")) + "test_a_sale_price()"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=checkout, text=True)
    assert printed == "".join(blocks(page("python.md"), "text"))
    sample = Workspace(checkout / "captures_fixture")
    for query in blocks(page("store.md") + page("formats.md"), "sql"):
        assert sample.sql(query.replace("now()", "TIMESTAMPTZ '2026-12-27 12:00Z'")).num_rows, query
