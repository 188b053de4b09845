import logging
import shutil
import threading
from datetime import timedelta

import pytest

from scrapeledger import Error, UsageError
from scrapeledger.alerts import notify, services
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

from support import shop
from support.batches import DOZEN, UNREADABLE, day_of, take, write_batch
from support.command import cli
from support.folders import on_day, write, write_archive, write_source
from support.histories import take_in, write_run
from support.site import Answer

DROPS = 'drop = "10%"'


def day(number, settings=None, **cents):
    items = {key: {"title": key, "price_cents": each} for key, each in cents.items()}
    return day_of(number, items, **settings or {})


def rebuild(workspace):
    workspace.store.unlink()
    ingest(workspace, Reporter())


def test_run_sends_its_own_changes_to_a_new_alert_and_outlasts_a_mistake(hooks, workspace, site):
    fetch = f'[fetch]\nurls = ["{site.url}/A"]\ndelay = 0\n'
    write_source(workspace, shop.SOURCE.replace("whole_crawls = true", "") + fetch)
    for price in (30, 20):
        site.routes["/A"] = shop.product_page("A", price)
        hooks.api.run()
    write(workspace, "alerts.toml", f'[a]\nto = "{hooks.url()}"\n{DROPS}\n[b]\nto = "{hooks.url("b")}"\ndrop = 5')
    site.routes["/A"] = shop.product_page("A", 10)
    with pytest.raises(UsageError, match=r"b\.drop"):
        hooks.api.run()
    text = f"1 change\n• Thing A (shop): 20.00 EUR → 10.00 EUR (-50%)\n{site.url}/A"
    assert hooks.taken == [("hook", f"a: {text}")]
    assert hooks.watch(DROPS, name="b", to=["b"]) == {"b": f"b: {text}"}


def test_a_destination_that_is_down_gets_it_later_and_the_other_not_twice(hooks, workspace, caplog):
    caplog.set_level(logging.DEBUG)
    take(workspace, day(0, A=100, B=100))
    hooks.watch(DROPS, to=["up-s3cret", "down-s3cret"])
    hooks.down.add("down-s3cret")
    take(workspace, day(1, A=50, B=100))
    assert list(hooks.notify()) == ["up-s3cret"]
    (finding,) = hooks.result.findings
    printed = cli(workspace, "notify", "--dry-run")
    assert "a: 1 change (for to[1])\n• A (shop)" in printed.stdout
    assert "s3cret" not in f"{finding}{printed}{caplog.text}{workspace.alerts_state.read_text()}"
    hooks.down.clear()
    assert [message.sent for message in hooks.api.notify(test=True)] == [True, True]
    take(workspace, day(2, A=50, B=50))
    titles = {name: text.splitlines()[0] for name, text in hooks.notify().items()}
    assert titles == {"up-s3cret": "a: 1 change", "down-s3cret": "a: 2 changes"}
    assert hooks.notify() == {}


def test_a_service_that_hangs_is_given_up(hooks, workspace, site, monkeypatch):
    monkeypatch.setattr(services, "TIME_LIMIT", 0.2)
    hooks.watch(DROPS)
    over = threading.Event()
    site.routes["/hook"] = lambda _: over.wait(30) and "ok"
    findings = hooks.api.notify(test=True).findings
    over.set()
    assert [finding.rule for finding in findings] == ["not sent"]


def test_what_is_due_outlasts_a_new_name_and_a_mended_url(hooks, workspace):
    take(workspace, day(0, A=100))
    hooks.watch(DROPS, to=["typo"])
    take(workspace, day(1, A=50))
    assert list(hooks.watch(DROPS, name="renamed")) == ["hook"]
    assert hooks.watch("drop = true", name="renamed", to=["hook", "added"]) == {}
    workspace.alerts_state.unlink()
    assert hooks.notify() == {}
    workspace.alerts_state.write_text('{"format": 3}')
    with pytest.raises(Error, match="format version 3"):
        hooks.notify()


def test_history_is_not_news(hooks, workspace):
    hooks.watch("drop = true\nnew = true")
    take(workspace, day(10, A=100, B=100))
    assert hooks.lines() == []
    take(workspace, day(11, A=100, B=100))
    assert hooks.lines() == []
    take(workspace, day(0, {"origin": "import"}, A=900, C=1), day(5, A=500, D=1))
    assert hooks.lines() == []
    take(workspace, day(11, A=100, B=50))  # A reparse.
    assert hooks.lines() == []
    take(workspace, day(12, {"version": "v2"}, A=10, B=50))  # The cause is unknown.
    assert hooks.lines() == []


@pytest.mark.parametrize(("scope", "sent"), [("same", 3), ("wider", 0)])
def test_many_new_items_just_after_an_edit_of_the_source_are_not_news(hooks, workspace, scope, sent):
    take(workspace, day(0, {"about_run": {"scope": "same"}}, A=100))
    hooks.watch("new = true")
    take(workspace, day(1, {"about_run": {"scope": scope}}, A=100, B=1, C=2, D=3))
    assert len(hooks.lines()) == sent


def test_a_shard_that_comes_a_little_late_is_news(hooks, workspace):
    part = {"complete": False}
    take(workspace, day(0, A=100, B=100), day(1, part, A=100))
    hooks.watch(DROPS)
    take(workspace, day(0.9, part, A=50, B=50))
    assert hooks.lines() == ["B (shop): 1.00 → 0.50 (-50%)"]


def test_a_rebuilt_or_restored_store_repeats_nothing_and_loses_nothing(hooks, workspace, tmp_path):
    take(workspace, day(0, A=200, B=100), day(1, A=100, B=100))
    hooks.watch(DROPS)
    shutil.copy(workspace.store, tmp_path / "backup")
    take(workspace, day(2, A=50, B=100))
    assert len(hooks.lines()) == 1
    shutil.copy(tmp_path / "backup", workspace.store)
    assert hooks.lines() == []
    write_batch(workspace, day(3, A=50, B=50))
    rebuild(workspace)
    assert hooks.lines() == ["B (shop): 1.00 → 0.50 (-50%)"]
    write_batch(workspace, day(2, A=100, B=100))
    write_batch(workspace, day(3, A=100, B=50))
    rebuild(workspace)
    assert hooks.lines() == [f"Taken back: A (shop): “1.00 → 0.50” on {on_day(2):%Y-%m-%d} proved wrong."]
    assert hooks.lines() == []


def test_a_late_run_corrects_an_alert_unless_only_its_time_moves(hooks, workspace):
    take(workspace, day(0, A=100, B=100, C=100))
    hooks.watch(DROPS)
    take(workspace, day(4, A=50, B=50, C=95))
    assert len(hooks.lines()) == 2
    take(workspace, day(2, A=50, B=90, C=97))
    assert hooks.lines() == [f"Corrected: B (shop): 0.90 → 0.50, and not “1.00 → 0.50” on {on_day(4):%Y-%m-%d}."]


def test_a_void_takes_back_what_was_sent_and_its_undoing_tells_it_again(hooks, workspace):
    shop.load_day(workspace, shop.SOURCE, 0, {"A": 100})
    hooks.watch("drop = true\nnew = true")
    shop.load_day(workspace, shop.SOURCE, 1, {"A": 50, "B": 1})
    assert len(hooks.lines()) == 2
    hooks.api.void("shop", since=on_day(1))
    assert [line[:19] for line in hooks.lines()] == ["Taken back: Thing A", "Taken back: Thing B"]
    hooks.api.void("shop", since=on_day(1), undo=True)
    assert [line[:24] for line in hooks.lines()] == ["Right after all: Thing A", "Right after all: Thing B"]
    assert hooks.lines() == []


def test_an_item_that_was_not_new_at_that_price_is_corrected(hooks, workspace):
    take(workspace, day(0, A=5000))
    hooks.watch("below = 20")
    take(workspace, day(1, A=5000, B=100))
    assert hooks.lines() == ["B (shop): new, 1.00"]
    take(workspace, day(2, A=5000, B=150))
    assert hooks.lines() == []
    take(workspace, day(1, A=5000, B=10000))
    assert hooks.lines()[0].startswith("Corrected: B (shop): new, 100.00, and not “new, 1.00”")


def test_what_a_guard_holds_is_sent_once_accepted_as_one_digest(hooks, workspace):
    def stock(number, in_stock):
        return day_of(number, {key: values | {"in_stock": in_stock} for key, values in DOZEN.items()})

    take(workspace, stock(0, True))
    hooks.watch("sold_out = true")
    held = write_batch(workspace, stock(1, False))
    take(workspace, stock(2, False))
    hooks.api.ingest()
    assert hooks.notify() == {}
    hooks.api.ingest(held, accept=True)
    text = hooks.notify()["hook"]
    assert text.startswith("a: 12 changes\n") and text.count("sold out") == 10 and text.endswith("… and 2 more")
    take(workspace, stock(1, True), stock(2, True))
    text = hooks.notify()["hook"]
    assert text.startswith("a: 12 taken back\n") and text.endswith("… and 2 more")


@pytest.mark.parametrize("broken", [None, UNREADABLE], ids=["absent", "unreadable"])
def test_a_drop_that_a_broken_rule_hid_is_sent_once_it_is_mended(hooks, workspace, broken):
    def priced(cents):
        return {key: values | {"price_cents": cents} for key, values in DOZEN.items()}

    take(workspace, day_of(0, priced(100)))
    hooks.watch(DROPS)
    take(workspace, day_of(1, priced(broken)))
    assert hooks.lines() == []
    key = next(iter(DOZEN))
    take(workspace, day_of(1, priced(100) | {key: priced(50)[key]}))
    (line,) = hooks.lines()
    assert line.endswith("(-50%)")
    assert hooks.lines() == []


def test_a_delisting_by_a_run_with_no_item_is_sent(hooks, workspace):
    take(workspace, day(0, A=100), day(1, A=100))
    hooks.watch("delisted = true")
    take(workspace, day_of(2, {}, about_run={"started_at": on_day(2), "ended_at": on_day(2)}))
    (line,) = hooks.lines()
    assert line.endswith("delisted")


def test_a_finding_is_told_when_it_begins_and_when_it_ends(hooks, workspace, monkeypatch):
    write_source(workspace, shop.SOURCE)
    take(workspace, *(day(number, A=100) for number in range(3)))

    def on(number):
        monkeypatch.setattr(notify, "now", lambda: min(on_day(number) + timedelta(hours=1), now()))
        return hooks.lines()

    write(workspace, "alerts.toml", f'[a]\nto = "{hooks.url()}"\nhealth = true\nsource = "shop"')
    assert on(2) == []
    assert [line[:44] for line in on(5)] == ["shop: stopped. The last run was 3 days ago, "]
    assert on(6) == []
    take(workspace, day(7, A=50))
    assert on(7) == ["Resolved: shop: stopped."]


def test_an_outage_resolves_nothing(hooks, workspace, monkeypatch):
    def after(number, items, **run):
        write_run(workspace, number, items, **run)
        take_in(workspace)
        monkeypatch.setattr(notify, "now", lambda: on_day(number) + timedelta(hours=1))
        return [line.partition(".")[0] for line in hooks.lines()]

    write(workspace, "alerts.toml", f'[a]\nto = "{hooks.url()}"\nhealth = true')
    items = {"A": {"title": "Kettle", "price_cents": 100}}
    assert after(0, items, damaged=1) == ["shop: damaged run"]
    assert after(1, {}, failed=1, problem="status 503") == ["shop: partial run"]
    assert after(2, items) == ["Resolved: shop: damaged run", "Resolved: shop: partial run"]


def test_an_item_is_followed_across_a_move(hooks, workspace):
    old, new = shop.url_of("steel-kettle"), shop.url_of("kettle-in-steel")

    def load(number, pages):
        write_archive(workspace, on_day(number), pages)
        shop.load(workspace)
        return [line.partition("”")[0] for line in hooks.lines()]

    write_source(workspace, shop.SOURCE.replace('source_id = { css = "code" }', "source_id = { url = true }"))
    hooks.watch(f'item = "{new}"\nnew = true\ndrop = true')
    assert load(0, {old: shop.product_page("K", 30)}) == []
    assert load(2, {new: shop.product_page("K", 30)}) == ["Thing K (shop): new, 30.00 EUR"]
    moved = {old: Answer(status=301, headers={"Location": new}), new: shop.product_page("K", 30)}
    assert load(1, moved) == ["Taken back: Thing K (shop): “new, 30.00 EUR"]
    assert load(3, {new: shop.product_page("K", 15)}) == ["Thing K (shop): 30.00 EUR → 15.00 EUR (-50%)"]


def test_a_count_of_what_is_taken_back_admits_what_was_forgotten(hooks, workspace, monkeypatch):
    monkeypatch.setattr(notify, "_MOST_REMEMBERED", 12)
    take(workspace, day(0, **{f"K{key}": 100 for key in range(30)}))
    hooks.watch(DROPS)
    for number, falling in ((1, range(12)), (2, range(30))):
        take(workspace, day(number, **{f"K{key}": 20 + 2 * key if key in falling else 100 for key in range(30)}))
        hooks.notify()
    take(workspace, *(day(number, **{f"K{key}": 100 for key in range(30)}) for number in (1, 2)))
    assert hooks.notify()["hook"].startswith("a: at least 16 taken back\n")


@pytest.mark.parametrize(
    ("address", "keys", "link"),
    [
        ("all", ["A", "B"], None),
        ("api/A", ["A"], None),
        ("all", ["https://shop.example/p/a", "B"], "https://shop.example/p/a"),
        ("all", ["https://other.example/p/a", "B"], None),
    ],
)
def test_a_link_is_the_items_own_page_and_no_list_or_api(hooks, workspace, address, keys, link):
    rules = 'source_id = { json = "id" }\nprice_cents = { json = "price" }'
    write_source(workspace, f'[extract]\nitems = {{ json = "@" }}\n[extract.fields]\n{rules}')
    for number, price in enumerate((30, 20)):
        items = [{"id": key, "price": price if key == keys[0] else 5} for key in keys]
        write_archive(workspace, on_day(number), {f"https://shop.example/{address}": Answer.json(items)})
        shop.load(workspace)
        sent = hooks.watch(DROPS)
    assert sent["hook"].splitlines()[2:] == ([link] if link else [])
