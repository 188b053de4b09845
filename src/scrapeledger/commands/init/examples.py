"""The proposal that is learned from values on the page, which a person gives as `--example FIELD=VALUE`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from msgspec import structs

from scrapeledger.commands.init.cards import ProductCard
from scrapeledger.commands.init.currency import currency_line
from scrapeledger.commands.init.feeds import json_data, table_query
from scrapeledger.commands.init.paging import add_html_paging, add_json_paging
from scrapeledger.commands.init.proposal import Proposal
from scrapeledger.commands.init.schemas import field_name, new_schema, type_of
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.editing import SettingLine
from scrapeledger.config.schema import BUILT_IN, CURRENCY, FieldType, Schema
from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.errors import UsageError
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.learn.areas import Area, spread
from scrapeledger.learn.examples import Example, learn_rules, says_none
from scrapeledger.learn.lists import lists_around
from scrapeledger.learn.targets import FIELDS, ITEMS, Target, with_rules
from scrapeledger.page.page import Page

Examples = Mapping[str, str | Sequence[str]]
"""Each field's value on the page. Several values are those of several items, in the same order for each field."""

_PRODUCT_NAMES = {"price": "price_cents", "list_price": "list_price_cents", "item_url": "product_url"}
_ONLY_OF_PRODUCTS = {"price_cents", "sku", "gtin", "in_stock"}
_WIDER: dict[FieldType, FieldType] = {"integer": "decimal"}
_MOST_CHECKED = 200


def from_examples(examples: Examples, site: SitePreview) -> Proposal:
    """A source with the rules that the learner finds. Raises UsageError for a value that no rule gives."""
    values = _by_field(examples)
    as_product = {_PRODUCT_NAMES.get(name, name): texts for name, texts in values.items()}
    fields = set(as_product) - {SOURCE_ID}
    is_product = fields <= site.source.schema.fields.keys() and bool(fields & _ONLY_OF_PRODUCTS)
    if is_product and len(as_product) == len(values):
        return _proposal(site, _with_learned_rules(site, site.source.schema, as_product), as_product)
    types = {name: type_of(name, [*_shown(texts)]) for name, texts in values.items() if name != SOURCE_ID}
    if not types:
        raise UsageError("The examples give only the key. Add an --example for a field.")
    while True:
        if "money" in types.values():
            types.setdefault(CURRENCY, "text")
        source = _with_learned_rules(site, new_schema(site.workspace, site.source.name, types), values)
        # The other items may show that a field is wider than its example: 2.5 after 3, or "on request" after $5.
        narrow = [name for name, kind in types.items() if kind != "text" and _is_too_narrow(source, site.page, name)]
        if not narrow:
            return _proposal(site, source, values)
        types |= {name: _WIDER.get(types[name], "text") for name in narrow}
        if "money" not in types.values() and CURRENCY not in values:
            types.pop(CURRENCY, None)


def _by_field(examples: Examples) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for written, given in examples.items():
        name = SOURCE_ID if written.lower() in ("id", SOURCE_ID) else field_name(written)
        texts = [" ".join(str(text).split()) for text in (given if isinstance(given, list | tuple) else [given])]
        if name in values:
            raise UsageError(f"Two examples would both be the field {name}. Rename {written!r}.")
        if not _shown(texts) or not all(texts):
            raise UsageError(f"The example for {written!r} has no value. Write it as the page shows it.")
        values[name] = texts
    return values


def _shown(texts: list[str]) -> list[str]:
    return [text for text in texts if not says_none(text, is_text=True)]


def _with_learned_rules(site: SitePreview, schema: Schema, values: dict[str, list[str]]) -> Source:
    """The source with a rule for each of the values."""
    page = site.page
    source = replace(site.source, schema=schema)
    currency = _currency(source, page, values)
    if currency and currency.active and isinstance(currency.value, dict):
        source = with_rules(source, FIELDS + CURRENCY, (Rule(**currency.value),))
    data = json_data(page)
    table = table_query(data)
    if table:
        source = with_rules(source, ITEMS, (Rule(json=table),))
    count = max(map(len, values.values()))
    rows = [{name: texts[n] for name, texts in values.items() if n < len(texts)} for n in range(count)]
    examples = [Example(page, row, "--example") for row in rows]
    # A source that has rules is taken to have its list already, so the learner looks for that without them.
    without_fields = replace(source, extract=structs.replace(source.extract, fields={}))
    learned = learn_rules(without_fields, examples, is_list=True if isinstance(data, list) else None)
    if source.extract.fields:
        source = with_rules(source, ITEMS, learned.source.extract.items)
        learned = learn_rules(source, examples, is_list=bool(source.extract.items))
    for name, texts in values.items():
        if name not in learned.source.extract.fields:
            _check_shown(values, [spot.text for spot in Area.of(page).spots])
            raise UsageError(f"No rule gives {name}={texts[0]!r}. Take all the examples from one item of the page.")
    return learned.source


def _currency(source: Source, page: Page, values: dict[str, list[str]]) -> SettingLine | None:
    fields = source.schema.fields
    amounts = [_shown(texts)[0] for name, texts in values.items() if name in fields and fields[name].type == "money"]
    if not amounts or CURRENCY in values or CURRENCY not in fields:
        return None
    line = currency_line(page, amounts)
    if line.active:
        return line
    return currency_line(
        page, [spot.text for spot in Area.of(page).spots if len(spot.text) < 40 and amounts[0] in spot.text]
    )


def _check_shown(values: dict[str, list[str]], shown: list[str]) -> None:
    """Raises UsageError for the first value that is in none of the page's texts."""
    for name, texts in values.items():
        for text in _shown(texts):
            if not any(text.casefold() in each.casefold() for each in shown):
                nearest = get_close_matches(text, {each for each in shown if len(each) < 3 * len(text) + 20}, 1, 0.3)
                advice = f"The nearest text is {nearest[0]!r}." if nearest else "Copy it from the page's source."
                raise UsageError(f"The page does not show {text!r}, the example for {name}. {advice}")


def _is_too_narrow(source: Source, page: Page, name: str) -> bool:
    target = Target(source, name)
    read = target.reader()
    areas = spread(Area.of(page).items(source), _MOST_CHECKED)
    readings = list(map(read, areas))
    unreadable = sum(reading.is_unreadable for reading in readings)
    # A few items without an amount do not make the others' amounts text.
    return unreadable > (len(readings) / 5 if target.kind == "money" else 0)


def _proposal(site: SitePreview, source: Source, values: dict[str, list[str]]) -> Proposal:
    page = site.page
    proposal = Proposal("a page with your examples", sample=[page])
    if source.schema.name != BUILT_IN:
        proposal.schema = source.schema
    fields = dict(source.extract.fields)
    key = fields.pop(SOURCE_ID, ())
    if not key:
        raise UsageError("Nothing tells the list's items apart. Add --example id=VALUE, with a value that does.")
    proposal.fields = [SettingLine(SOURCE_ID, key, "each item's key")]
    currency = _currency(source, page, values)
    if currency:
        fields.pop(CURRENCY, None)
        proposal.fields.append(currency)
    proposal.fields += [SettingLine(name, _field_rules(source, page, name)) for name in fields]
    if not source.extract.items:
        names = [name for name in values if name != SOURCE_ID]
        proposal.extract.append(SettingLine("required", names[-1:], "so that a block page changes nothing"))
        return proposal
    items = source.extract.items[0]
    proposal.kind = "a list with your examples"
    proposal.extract.append(SettingLine("items", items, "a row for each match"))
    if items.json and not items.css:
        add_json_paging(site, proposal, items.json)
    elif not page.is_xml():
        proposal.sample = add_html_paging(site, proposal, items)
        proposal.cards = _rows_of_list(source, page)
    return proposal


def _rows_of_list(source: Source, page: Page) -> list[ProductCard]:
    """The rows that are built like a middle item, whether `items` takes them or not."""
    area = Area.of(page)
    items = area.items(source)
    middle = items[len(items) // 2].node
    _, members = next(lists_around(middle, area)) if middle else (None, [])
    return [ProductCard(page, node) for node in members if node.text(strip=True) and node.css_first("th + th") is None]


def _field_rules(source: Source, page: Page, name: str) -> Rules:
    """A field's rules. The product reader takes the price if it agrees on every card, since it also knows sales."""
    rules = source.extract.fields[name]
    if name != "price_cents" or not source.extract.items or source.extract.items[0].json or page.is_xml():
        return rules
    target = Target(source, name)
    by_reader = (Rule(product=name),)
    ours, theirs = target.reader(), target.reader(by_reader)
    for area in spread(Area.of(page).items(source), _MOST_CHECKED):
        value = ours(area).value
        if value not in (None, theirs(area).value) and not target.is_misled(rules[0], area):
            return rules
    return by_reader if any(theirs(area).value for area in Area.of(page).items(source)) else rules
