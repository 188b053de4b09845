"""The files and commands of docs/recipes.md, against sites on loopback."""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from scrapeledger import Workspace
from scrapeledger.workspace.layout import Layout

from support.command import SCRAPE_CLI, change_log, select
from support.docs import CHECKOUT, section
from support.docs import blocks as blocks_in
from support.folders import on_day, response_record, write
from support.repositories import Repo, prices
from support.shop import SALE_AWARE, SOURCE, write_day
from support.site import Answer

pytestmark = pytest.mark.sweep

PAGES = (CHECKOUT / "docs" / "recipes.md").read_text() + (CHECKOUT / "docs" / "importing.md").read_text()
RECIPES = {text.partition("\n")[0]: text for text in PAGES.split("\n## ")[1:]}


def follow(title, workspace, site):
    """Saves the recipe's files, runs its commands, and gives the CSV that the last one prints."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.S)
    for text in (text for language, text in blocks if language == "toml"):
        local = re.sub(r"https://\w+\.example", site.url, text).replace("[fetch]", "[fetch]\ndelay = 0")
        write(workspace, text.partition("\n")[0].removeprefix("# "), local)
    env = os.environ | {"PATH": f"{Path(SCRAPE_CLI).parent}:{os.environ['PATH']}"}
    for command in (line for language, text in blocks if language == "sh" for line in text.splitlines()):
        if command.startswith("scrapy "):
            continue  # The test has saved what the spider would.
        done = subprocess.run(command, shell=True, cwd=workspace.root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return list(csv.DictReader(done.stdout.splitlines()))


def values(rows):
    return [tuple(row.values()) for row in rows]


def kettle(price, currency="EUR"):
    offer = {"@type": "Offer", "price": price, "priceCurrency": currency}
    data = {"@type": "Product", "sku": "K1", "name": "Kettle", "offers": offer}
    return f'<script type="application/ld+json">{json.dumps(data)}</script>'


def test_only_what_changed_since_yesterday(workspace, site):
    days = []
    for price in (45, 39, 39):
        site.routes["/p/kettle"] = kettle(price)
        days.append([(row["op"], row["field"]) for row in follow("Only what changed since yesterday", workspace, site)])
    assert days == [[("new", "")], [("change", "price_cents")], []]


def test_removing_a_source_leaves_nothing_of_it(workspace):
    for source, key in (("shop", "UNWANTED"), ("other", "A")):
        write(workspace, f"sources/{source}.toml", SOURCE)
        for day, price in enumerate((5, 4)):
            write_day(workspace, day, {key: price}, source)
    Workspace(workspace.root).run()
    (commands,) = blocks_in(section("docs/operations.md", "Remove a source"), "sh")
    env = os.environ | {"PATH": f"{Path(SCRAPE_CLI).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=workspace.root, env=env, check=True)
    assert [(key, old, new) for key, _, old, new, _ in change_log(workspace)] == [("A", 500, 400)]
    assert not [path for path in workspace.root.rglob("*") if "shop" in path.name]
    assert Workspace(workspace.root).verify().ok


def test_a_shopify_style_api(workspace, site):
    def page(*skus):
        variants = [{"id": ord(sku), "sku": sku, "price": "24.50", "available": sku != "B"} for sku in skus]
        return Answer.json({"products": [{"title": "Cap", "vendor": "Acme", "variants": variants}] if skus else []})

    for number, answer in enumerate([page("A", "B"), page("C"), page()], 1):
        site.routes[f"/products.json?limit=250&page={number}"] = answer
    rows = follow("A Shopify-style API", workspace, site)
    assert values(rows) == [("A", "Cap", "2450", "true"), ("B", "Cap", "2450", "false"), ("C", "Cap", "2450", "true")]


def test_a_graphql_api(workspace, site, monkeypatch):
    def answer(visit):
        assert visit.headers["Authorization"] == "Bearer t0k3n-of-the-test"
        after = json.loads(visit.body).get("variables", {}).get("after")
        title = {None: "Cap", "after-Cap": "Hat"}[after]
        node = {"id": f"gid://{title}", "title": title, "price": {"amount": "24.5", "currencyCode": "EUR"}}
        page_info = {"hasNextPage": after is None, "endCursor": f"after-{title}"}
        return Answer.json({"data": {"products": {"nodes": [node], "pageInfo": page_info}}})

    monkeypatch.setenv("CATALOG_TOKEN", "t0k3n-of-the-test")
    site.routes["/graphql"] = answer
    assert values(follow("A GraphQL API", workspace, site)) == [("Cap", "2450", "EUR"), ("Hat", "2450", "EUR")]
    assert site.paths.count("/graphql") == 2


def test_one_shop_in_two_markets(workspace, site):
    pages = {"market=de": kettle("39.90"), "market=se": kettle(449, "SEK")}
    site.routes["/p/kettle"] = lambda visit: pages[visit.headers["Cookie"]]
    assert follow("One shop in two markets", workspace, site) == [{"source_id": "K1", "EUR": "3990", "SEK": "44900"}]


def test_a_git_scraping_repository(workspace, site):
    repo = Repo(workspace.root.parent / "job-history")
    for day, jobs in enumerate([prices(A=1, B=1), prices(A=2, B=1), prices(A=2)], 1):
        repo.commit(day, jobs, "jobs.json")
    rows = follow("A history in git", workspace, site)
    assert {(row["source_id"], row["new_value"]) for row in rows} == {("A", "200"), ("B", "false")}


@pytest.fixture
def bucket_settings():
    """The environment in which `aws` reaches a bucket on loopback, and nothing else."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    login = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    boto3.client("s3", "us-east-1", endpoint_url=url, **login).create_bucket(Bucket="my-bucket")
    yield {name.upper(): value for name, value in login.items()} | {
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "PATH": f"{Path(SCRAPE_CLI).parent}:{os.environ['PATH']}",
    }
    server.stop()


@pytest.mark.skipif(not shutil.which("aws"), reason="needs the AWS command line")
def test_a_stateless_ci_runner(tmp_path, site, bucket_settings):
    recipe = RECIPES["A stateless CI runner"]
    source = f'[fetch]\nurls = ["{site.url}/p/kettle"]\ndelay = 0'
    dying_before_the_rows = 'aws() { [[ $3 == rows ]] && kill -9 $$; command aws "$@"; }\n'
    for price, prelude, status in ((45, "", 0), (42, dying_before_the_rows, -9), (39, "", 0)):
        site.routes["/p/kettle"] = kettle(price)
        (tmp_path / str(price)).mkdir()
        runner = Layout.at(tmp_path / str(price))
        write(runner, "sources/kettles.toml", source)
        job = ["bash", "-c", prelude + blocks_in(recipe, "bash")[0]]
        done = subprocess.run(job, cwd=runner.root, env=bucket_settings, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
    assert select(runner, "SELECT new_value FROM product_changes ORDER BY changed_at") == [("4200",), ("3900",)]
    assert Workspace(runner.root).verify().ok


def test_a_spider_as_a_source_file(workspace, site):
    def card(number, salary):
        return f'<li class="job"><a href="/jobs/{number}">More</a><b class="salary">{salary}</b></li>'

    write(workspace, "schema/job.toml", blocks_in((CHECKOUT / "docs" / "schemas.md").read_text(), "toml")[0])
    site.routes = {"/jobs": card(1, "£31,000") + '<a href="?page=2">Next</a>', "/jobs?page=2": card(2, "£28,500")}
    site.routes |= {"/jobs/1": "<h1>Baker</h1>", "/jobs/2": "<h1>Editor</h1>"}
    rows = follow("A spider as a source file", workspace, site)
    assert values(rows) == [("1", "Baker", "3100000"), ("2", "Editor", "2850000")]


def test_moving_in_from_scrapy(workspace, site):
    for day, price in ((1, 45), (2, 42.5)):
        item = {"sku": "K1", "name": ["Kettle"], "price": price}
        write(workspace, f"feeds/2026-03-0{day}T06-00-00+00-00.jsonl", json.dumps(item))
    url = f"{site.url}/p/kettle"
    write(workspace, "warcs/spider.warc.gz", gzip.compress(response_record(url, on_day(5), kettle(41))))
    site.routes = {"/sitemap.xml": f"<urlset><url><loc>{url}</loc></url></urlset>", "/p/kettle": kettle(39)}
    changes = {(row["old_value"], row["new_value"]) for row in follow("Moving in from Scrapy", workspace, site)}
    assert changes == {("4500", "4250"), ("4250", "4100"), ("4100", "3900")}


def test_keeping_the_spider(workspace, site):
    workspace.captures("spider").mkdir(parents=True)
    for day, price in ((1, 45), (2, 39)):
        pages = {"/": '<a href="/p/K1">Kettle</a>', "/p/K1": kettle(price)}
        records = (gzip.compress(response_record(site.url + path, on_day(day), body)) for path, body in pages.items())
        with zipfile.ZipFile(workspace.captures("spider") / f"shop-{day}.wacz", "w") as wacz:
            wacz.writestr("archive/shop.warc.gz", b"".join(records))
    (change,) = follow("Keeping the spider", workspace, site)
    assert (change["source_id"], change["old_value"], change["new_value"]) == ("K1", "4500", "3900")


def test_checking_a_pull_request(tmp_path, site):
    base = Repo(tmp_path / "base")
    write_day(Layout.at(base.folder), 0, {"A": (5, 4)})
    base.commit(1, SOURCE, "sources/shop.toml")
    base.git("clone", ".", "../checkout")
    checkout = Layout.at(tmp_path / "checkout")
    follow("Checking a pull request", checkout, site)
    write(checkout, "sources/shop.toml", SALE_AWARE)
    with pytest.raises(AssertionError, match="100% of the rows differ"):
        follow("Checking a pull request", checkout, site)
    assert not (checkout.root / "rows").exists()
