"""How an observation becomes a change.

An observation is one row of a run: what one page said about one item. By the time it comes here, `identity` has found
its item and `guards` has said which fields the run holds. Then, in this order:

1. If the run has several rows for the item, the closest to the stored values wins (`winners`).
2. If the item's page gives none of what it used to, a block page has answered. The row is ignored (`is_block_page`).
3. An item that is not in the store yet is added, and logs nothing (`new_item`).
4. Otherwise each field is compared with the value that was logged last (`observe`).
   - A field that was not read keeps its value, and is stale (`why_unread`).
   - A field's first value is no change.
   - A difference within the field's tolerance is no change, but small steps add up.
   - The same amount in another currency is a change.
   - If another version of the extractor saw the item last, both pages are compared as one version reads them. What
     only the version changed is a correction.

`absence` says what becomes of an item that a run lacks. Nothing here reads the store or a file.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from scrapeledger.config.schema import CURRENCY, Field
from scrapeledger.formats.money import different_currencies
from scrapeledger.formats.text import one_form
from scrapeledger.store.apply.records import (
    NEVER_READ,
    FieldValues,
    ItemKey,
    ItemRow,
    NewEvent,
    OpenRun,
    StoredItem,
    micros,
)
from scrapeledger.store.plan import HISTORY_GAP

PRICE = "price_cents"
JUMP_FACTOR = 2
USUAL_JUMPS = 2
"""After so many jumps, a number is known to move like that."""

# Why a field was not read.
OMITTED, UNREADABLE, HELD, BESIDE_PRICE = "omitted", "unreadable", "held", "beside an unread price"


# 1. Duplicates


def sightings(run: OpenRun, rows: list[ItemRow]) -> list[list[ItemRow]]:
    """One item's rows in groups of duplicates, oldest first.

    Our own crawl sees an item once. Another tool's archive may hold months of it, and there a sighting ends when one
    of its pages comes again, or a day after it began.
    """
    if run.batch.run.origin == "fetch":
        return [rows]
    groups: list[list[ItemRow]] = []
    pages: dict[str | None, int] = {}
    for row in sorted(rows, key=lambda row: (row.at, row.order)):
        if not groups or pages.get(row.url, row.at) != row.at or row.at - groups[-1][0].at > micros(HISTORY_GAP):
            groups.append([])
            pages = {}
        groups[-1].append(row)
        pages[row.url] = row.at
    return groups


def winners(run: OpenRun, rows: list[ItemRow], stored: FieldValues | None) -> Iterator[tuple[ItemRow, list[ItemRow]]]:
    """For each sighting of an item, the row that counts and all of the sighting's rows.

    The closest to the values before it wins, so that two pages that disagree never look like a change.
    """
    for duplicates in sightings(run, rows):
        ranked = sorted(duplicates, key=lambda row: row.order)
        if stored is not None:
            before = stored
            ranked.sort(key=lambda row: _distance(run, before, row.values))
        yield ranked[0], duplicates
        stored = ranked[0].values


def in_conflict(run: OpenRun, duplicates: Sequence[ItemRow]) -> bool:
    """Whether these rows disagree on a tracked value."""
    tracked = [field for field in run.fields_read if run.fields[field].track]
    return len({tuple(row.values[field] for field in tracked) for row in duplicates}) > 1


def _distance(run: OpenRun, old: FieldValues, new: FieldValues) -> tuple[int, float]:
    """How many tracked fields differ, and then how far apart the numbers are: from 0 each, to 1 if one is null."""
    differing, apart = 0, 0.0
    for field in run.fields_read:
        spec = run.fields[field]
        if spec.track and old[field] != new[field]:
            differing += _differs(spec, old[field], new[field])
            if spec.numeric and (old[field] is None or new[field] is None):
                apart += 1
            elif spec.numeric:
                one, other = float(old[field]), float(new[field])
                apart += abs(other - one) / (abs(other) + abs(one))
    return differing, apart


# 2. Block pages


def is_block_page(run: OpenRun, item: StoredItem, row: ItemRow) -> bool:
    """Whether a block or error page came instead of the item's. The item then counts as neither seen nor missed."""
    if not _is_retitled(run, item, row) or not run.rules.skips_block_pages or run.batch.accepted:
        return False
    # `lost_values` shows that the item once had more than a title, but a new version may read the title differently.
    had_more = bool(item.lost_values) and item.version == run.version
    return _only_a_title_is_left(run, item.values, row.values, row.url, had_more=had_more)


def _was_block_page(run: OpenRun, item: StoredItem, row: ItemRow) -> bool:
    """Whether the item has so far only been a block page and this is its real page: the same test, reversed."""
    if not _is_retitled(run, item, row) or not run.rules.checks_identity or item.lost_values:
        return False
    return _only_a_title_is_left(run, row.values, item.values, item.url, had_more=False)


def _is_retitled(run: OpenRun, item: StoredItem, row: ItemRow) -> bool:
    return run.titles_in(item.values) != run.titles_in(row.values)


def _only_a_title_is_left(run: OpenRun, old: FieldValues, new: FieldValues, url: str | None, *, had_more: bool) -> bool:
    """From `old` to `new`, the title became another text or went, and every other value became null or false."""
    titles = run.title_fields
    compared_fields = [field for field in run.fields_read if field != CURRENCY]
    has_rules = run.batch.info.extractor.fixed_fields is not None

    def holds_without(constants: list[str]) -> bool:
        is_retitled, has_lost, new_titles = False, had_more, 0
        for field in compared_fields:
            spec, was, now = run.fields[field], old[field], new[field]
            is_the_title = [field] == titles
            if field in constants and not is_the_title:
                continue
            from_page = _is_given(now)
            if from_page and spec.type == "text" and not is_the_title and not has_rules:
                from_page = url is None or now not in url
            if field in titles:
                remains = was is not None and from_page and was in now  # "Kettle (discontinued)" is still the kettle.
                is_retitled |= was is not None and now != was
                new_titles += from_page and spec.track
            elif spec.track:
                remains = from_page
            else:
                # An error page has a description of its own, and the site's logo and the page's address as well.
                remains = from_page and now == was and not field.endswith("url")
            if remains:
                return False
            has_lost |= spec.track and not is_the_title and _is_given(was) and not _is_given(now)
        return is_retitled and has_lost and new_titles <= 1

    # The first test is looser, and saves nearly every run the query that the second needs.
    return len(compared_fields) > 1 and holds_without(run.may_be_constant) and holds_without(run.constants)


def _is_given(value: object) -> bool:
    """Whether the page supplied this value. False does not count, since an `exists` rule gives it on any page."""
    return value is not None and value is not False


# 3. New items


def new_item(run: OpenRun, row: ItemRow, item_id: int) -> StoredItem:
    """The item that a row is the first observation of."""
    item = StoredItem(dict(row.values), item_id, row.source_id, row.at, row.at, run.id, run.version)
    for field in _maybe_unread(run, row):
        if why_unread(run, row, field):
            item.values[field] = None
            item.stale[field] = NEVER_READ
    if row.key != row.source_id:
        item.keys = (ItemKey(row.key, run.started_at),)
    item.price_form = row.price_form
    _stamp(run, item, row)
    return item


# 4. Known items


class OtherVersions(NamedTuple):
    """How other versions read the two pages that are compared. A field is missing where that is not known."""

    earlier: FieldValues
    """How the run's version reads the page that the item was last seen on."""
    later: FieldValues
    """How the item's last version reads the run's page."""
    third_earlier: FieldValues
    third_later: FieldValues
    """How a third version reads each of the two pages."""


class _Comparison(Struct, gc=False):
    """One field's values on the last page and on the new one."""

    before: Any
    after: Any
    """These two are as one version reads them, wherever that is known. If the field is unread, they are equal."""
    is_unread: bool
    is_one_version: bool
    reread: Any
    """The last page's value as it is read now, if that is known."""


def observe(run: OpenRun, item: StoredItem, row: ItemRow, others: OtherVersions | None) -> list[NewEvent]:
    """Apply a row to its item, and return the events. `others` is for an item that another version saw last."""
    events: list[NewEvent] = []
    if item.delisted_at is not None:
        events.append(_event("change", 0, False, True, run, item, row, "listed"))
        events[0].cause = "site"
    if _was_block_page(run, item, row):
        item.stale = dict.fromkeys(item.values, NEVER_READ)

    # Most fields are unchanged, and are skipped.
    old, new = item.values, row.values
    in_play = {field for field, value in new.items() if value != old[field]}
    if item.stale or item.logged or others or row.unreadable or run.fields_lacking or run.outcome.held_fields:
        in_play.update(item.stale, item.logged, _maybe_unread(run, row), *(others or ()))
    if CURRENCY in in_play or row.price_form != item.price_form:
        in_play.update(run.amounts)

    # The currency goes last, since the amounts depend on what it was.
    currency = _compare(run, item, row, CURRENCY, others) if CURRENCY in new else None
    for field in in_play:
        if field != CURRENCY:
            _settle(run, item, row, field, _compare(run, item, row, field, others), currency, events)
    if currency and CURRENCY in in_play:
        _settle(run, item, row, CURRENCY, currency, None, events)

    if not (run.amounts and run.amounts[0] in item.stale):
        item.price_form = row.price_form
    if item.version != run.version:
        item.version, item.version_since = run.version, row.at
    item.delisted_at = item.missing_since = item.miss_held = item.miss_basis = item.miss_unasked = None
    _stamp(run, item, row)
    return events


def is_unchanged(run: OpenRun, item: StoredItem, row: ItemRow) -> bool:
    """Whether the row equals the previous observation, so that `note_sighting` is all that it needs."""
    return item.digest == row.digest and item.version == run.version and not run.outcome.held_fields


def note_sighting(run: OpenRun, item: StoredItem, row: ItemRow) -> None:
    """Record when and where the item was seen last."""
    item.last_seen, item.batch, item.capture_id = row.at, run.id, row.capture_id


def why_unread(run: OpenRun, row: ItemRow, field: str, stored: Any = None) -> str | None:
    """Why the row has no usable value for a field, or None if it has one. `stored` is the value so far."""
    if field in run.fields_lacking:
        return OMITTED
    value, outcome = row.values[field], run.outcome
    if value is None and row.unreadable and field in row.unreadable:
        return UNREADABLE
    if field in outcome.held_fields and (field in outcome.held_jumps or value is outcome.held_flips.get(field)):
        return None if field == CURRENCY and names_other_currency(stored, row) else HELD
    keeps = run.rules.keeps_currency if field == CURRENCY else run.rules.keeps_list_prices and field in run.amounts
    if value is None and stored is not None and field != PRICE and keeps:
        # A page whose price cannot be read does not show that a sale has ended, or that the currency has gone.
        is_priceless = PRICE in run.fields_read and why_unread(run, row, PRICE)
        return BESIDE_PRICE if is_priceless else None
    return None


def names_other_currency(currency: str | None, row: ItemRow) -> bool:
    """Whether the sign in the row's price rules out this currency, as `$` rules out GBP."""
    return different_currencies(currency, row.price_form) is not None


def is_jump(old: Any, new: Any) -> bool:
    """Whether a number has more than halved or doubled."""
    return bool(old) and new is not None and (abs(new) > JUMP_FACTOR * abs(old) or abs(new) * JUMP_FACTOR < abs(old))


def count_jump(item: StoredItem, field: str) -> None:
    """Count a jump in the item's number, so that the field guard learns which numbers often jump."""
    item.jumps[field] = min(item.jumps.get(field, 0) + 1, USUAL_JUMPS)


def _maybe_unread(run: OpenRun, row: ItemRow) -> list[str]:
    errors = [field for field in row.unreadable if field in row.values] if row.unreadable else ()
    return [*run.fields_lacking, *run.outcome.held_fields, *errors]


def _compare(run: OpenRun, item: StoredItem, row: ItemRow, field: str, others: OtherVersions | None) -> _Comparison:
    stored = item.values[field]
    may_be_unread = row.values[field] is None or run.outcome.held_fields
    is_unread = bool(may_be_unread and why_unread(run, row, field, stored))
    earlier, later = _as_one_version_reads(run, item, row, field, others) if others else (None, None)

    if earlier is None and item.version != run.version and _is_old_spelling(run, field, stored, row.values[field]):
        earlier = row.values[field]

    before = item.logged.get(field, stored)
    if earlier is not None and earlier != stored:
        before = earlier
    after = row.values[field] if later is None else later

    last_version_read_it = item.stale.get(field, item.last_seen) >= (item.version_since or item.first_seen)
    is_one_version = earlier is not None or (
        last_version_read_it and (later is not None or item.version == run.version)
    )
    return _Comparison(before, before if is_unread else after, is_unread, is_one_version, earlier)


def _is_old_spelling(run: OpenRun, field: str, stored: Any, read: Any) -> bool:
    """Whether the stored text is the same as the new one, but from before text was normalised."""
    is_text = run.rules.normalises_text and run.fields[field].type == "text" and stored and stored != read
    return bool(is_text and one_form(stored).strip() == read)


def _as_one_version_reads(
    run: OpenRun, item: StoredItem, row: ItemRow, field: str, others: OtherVersions
) -> tuple[Any, Any]:
    """What to put in place of the last page's value, and of the new page's. None leaves a value as it is."""
    stored = item.values[field]
    earlier = others.earlier.get(field)
    # A stale value is older than the last page. If that page differs, it may be the site that moved.
    is_usable = field not in item.stale or earlier == stored
    if earlier is not None and is_usable and earlier is not run.outcome.held_flips.get(field):
        return earlier, None
    if field in others.later:
        return None, others.later[field]
    versions_differ = field not in item.stale and not why_unread(run, row, field) and row.values[field] != stored
    if versions_differ and field in others.third_earlier and field in others.third_later:
        return others.third_earlier[field], others.third_later[field]
    return None, None


def _settle(
    run: OpenRun,
    item: StoredItem,
    row: ItemRow,
    field: str,
    compared: _Comparison,
    currency: _Comparison | None,
    events: list[NewEvent],
) -> None:
    """Log what one field's comparison shows, and store the field."""
    spec = run.fields[field]
    before, after = compared.before, compared.after
    is_unread, is_one_version = compared.is_unread, compared.is_one_version
    stored, read = item.values[field], row.values[field]
    logged = item.logged.get(field, stored)
    last_read = item.stale.get(field, item.last_seen)
    is_first = last_read == NEVER_READ
    is_comparable = not is_unread and not is_first

    is_change = is_comparable and _differs(spec, before, after)
    old_currency = new_currency = None
    if spec.type == "money":
        old_currency, new_currency, is_other = _currencies(item, row, field, currency, is_unread=is_unread)
        if is_other and is_comparable and after is not None and not is_change:
            is_change = True
            is_one_version = is_one_version and (currency.is_one_version if currency else item.version == run.version)

    if spec.track:
        where = run, item, row, field, old_currency, new_currency
        if before != logged:
            events.append(_event("parser", 1, logged, before, *where))
        if is_first and not is_unread and read != stored:
            events.append(_event("first", 2, stored, read, *where))
        if is_change:
            change = _event("change", 2, before, after, *where)
            change.cause, change.previous_seen_at = "site" if is_one_version else "unknown", last_read
            events.append(change)
            if (
                field in run.numbers
                and is_jump(before, after)
                and run.rules.holds_jumps
                and old_currency == new_currency
            ):
                count_jump(item, field)
        last_logged = after if is_change else before
        if is_comparable and after != read and last_logged != read:
            events.append(_event("parser", 3, last_logged, read, *where))
        if read is None and is_comparable and _is_given(stored) and run.rules.skips_block_pages:
            item.lost_values = True

    item.stale.pop(field, None)
    item.logged.pop(field, None)
    item.currency.pop(field, None)
    if is_unread:
        item.values[field] = stored if compared.reread is None else compared.reread
        item.stale[field] = last_read
        if currency and old_currency:
            # A stale amount keeps its currency, as the run's version names it.
            is_unmoved = not currency.is_unread and old_currency == currency.after
            if kept := row.values[CURRENCY] if is_unmoved else old_currency:
                item.currency[field] = kept
    else:
        item.values[field] = read
    log_is_behind = is_unread or not (is_change or is_first or after != read)
    if log_is_behind and field in run.numbers and before is not None and before != item.values[field]:
        item.logged[field] = before


def _currencies(
    item: StoredItem, row: ItemRow, field: str, currency: _Comparison | None, *, is_unread: bool
) -> tuple[str | None, str | None, bool]:
    """The currency of an amount before and after, and whether they are known to differ.

    Where a page names no currency, but its sign rules out the other page's, that sign stands for it.
    """
    old = new = None
    is_known = False
    if currency:
        old, new = currency.before, currency.after
        is_stale = field in item.stale
        kept = item.currency.get(field)
        # A stale amount has its own currency, unless that is the item's, which a new version may have corrected.
        if is_stale and (kept is None or kept != item.values[CURRENCY]):
            old = kept
        is_known = old is not None or (not is_stale and item.stale.get(CURRENCY) != NEVER_READ)
    was, now = old or item.price_form, new or row.price_form
    if was != now and not is_unread and (signs := different_currencies(was, now)):
        return old or signs[0], new or signs[1], True
    return old, new, is_known and old != new


def _differs(spec: Field, old: Any, new: Any) -> bool:
    if spec.tolerance and old is not None and new is not None:
        return bool(abs(new - old) > spec.tolerance)
    return bool(old != new)


def _event(
    kind: str,
    step: int,
    old: Any,
    new: Any,
    run: OpenRun,
    item: StoredItem,
    row: ItemRow,
    field: str,
    old_currency: str | None = None,
    new_currency: str | None = None,
) -> NewEvent:
    place = row.at, item.last_seen, row.url, row.capture_id
    return NewEvent(
        item.id, item.source_id, run.id, field, kind, step, old, new, *place, None, old_currency, new_currency
    )


def _stamp(run: OpenRun, item: StoredItem, row: ItemRow) -> None:
    note_sighting(run, item, row)
    item.url, item.requested_url, item.linked_from = row.url, row.requested_url, row.linked_from
    # Under a hold the same row means something else, so the next one must go through the rules again.
    item.digest = None if run.outcome.held_fields else row.digest
