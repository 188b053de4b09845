import csv
import os
import re
import shutil
import subprocess
import sys

import pytest
import typer.main

from scrapeledger.cli.app import COMMANDS, app
from scrapeledger.config.schema import load_schema
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.workspace.layout import Layout

from support.command import cli, select
from support.docs import CHECKOUT, blocks, run_shell, section
from support.folders import write, write_source

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


@pytest.fixture
def checkout(tmp_path):
    for folder in ("sources", "captures"):
        shutil.copytree(CHECKOUT / "captures_fixture" / folder, tmp_path / "captures_fixture" / folder)
    return tmp_path


def test_the_walk_through_prints_what_the_readme_shows_and_the_ready_queries_run(checkout):
    walk = section("README.md", "A walk through")
    printed = run_shell("".join(blocks(walk, "sh")), checkout)
    assert blocks(walk, "text")[0].strip() in printed
    sample = Layout.at(checkout / "captures_fixture")
    for query in blocks(page("store.md") + page("formats.md"), "sql"):
        # The sample's pages are old, but its store has only just learnt of them.
        then = query.replace("known_at := now() - INTERVAL 3 DAY", "known_at := current_timestamp")
        then = then.replace("now()", "TIMESTAMPTZ '2026-12-27 12:00Z'")
        answer = cli(sample, "sql", then, "--format", "jsonl").stdout
        assert bool(answer) != ("product_corrections" in query), query


def test_repairing_a_parser_bug(checkout):
    printed = run_shell("".join(blocks(page("repair.md"), "sh")), checkout)
    practice = Layout.at(checkout / "practice")
    assert "10 of 691 rows" in printed
    assert select(practice, "SELECT price_cents FROM products WHERE source_id = 'KW-008'") == [(4549,)]
    with (practice.root / "corrections.csv").open() as delivered:
        assert {row["source_id"] for row in csv.DictReader(delivered)} == {"KW-008", "KW-033", "KW-071"}
    assert (practice.root / "evidence.zip").stat().st_size


def test_the_python_examples_print_what_the_page_shows(checkout):
    script = "".join(blocks(page("python.md"), "python")) + "test_a_sale_price()"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=checkout, text=True)
    assert printed == "".join(blocks(page("python.md"), "text"))


def test_the_example_files_load(workspace):
    (schema,) = blocks(page("schemas.md"), "toml")
    assert load_schema(write(workspace, "schema/job.toml", schema)).version == 2
    for text in (blocks(page(name), "toml")[0] for name in ("sources.md", "extracting.md", "fetching.md")):
        assert load_extractor(workspace, write_source(workspace, text)).version


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}, anchor


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", section("README.md", "Docs")))
    assert listed == {path.name for path in CHECKOUT.glob("docs/*.md")}


def test_the_command_reference_follows_the_code():
    group = typer.main.get_command(app)
    root = typer.Context(group, info_name="scrape-cli", terminal_width=110, **group.context_settings)
    parts = ["# Commands", "This page is generated from `--help`.", f"```text\n{group.get_help(root)}\n```"]
    for name in (name for names in COMMANDS.values() for name in names):
        command = group.commands[name]
        parts += [f"## {name}", f"```text\n{command.get_help(typer.Context(command, root, name))}\n```"]
    reference = "\n\n".join(parts) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        (CHECKOUT / "docs" / "commands.md").write_text(reference)
    assert page("commands.md") == reference, "Run: UPDATE_DOCS=1 sh .ci/test tests/docs"
