"""A source from values that a person points at: `--example FIELD=VALUE`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from msgspec import structs

from scrapeledger.commands.init.cards import id_pattern
from scrapeledger.commands.init.currency import currency_line
from scrapeledger.commands.init.feeds import json_data, table_query
from scrapeledger.commands.init.paging import add_html_paging, add_json_paging
from scrapeledger.commands.init.proposal import Proposal, SettingLine, SitePreview
from scrapeledger.commands.init.schemas import field_name, new_schema, type_of
from scrapeledger.config.schema import BUILT_IN, CURRENCY, FieldType, Schema
from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.errors import UsageError
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.learn.areas import Area
from scrapeledger.learn.fits import spread
from scrapeledger.learn.targets import FIELDS, ITEMS, Target, with_rules
from scrapeledger.learn.teaching import Example, learn_rules
from scrapeledger.page.page import Page
from scrapeledger.workspace.layout import Layout

Examples = Mapping[str, str | Sequence[str]]
"""Each field's value on the page. Several values are those of several items, in the same order for each field."""

_PRODUCT_NAMES = {"price": "price_cents", "list_price": "list_price_cents", "item_url": "product_url"}
_ONLY_OF_PRODUCTS = {"price_cents", "sku", "gtin", "in_stock"}
_WIDER: dict[FieldType, FieldType] = {"integer": "decimal"}
_MOST_CHECKED = 200


def propose_for_examples(workspace: Layout, site: SitePreview, examples: Examples) -> Proposal:
    """Raises UsageError for a value that no rule gives."""
    values = _by_field(examples)
    as_product = {_PRODUCT_NAMES.get(name, name): texts for name, texts in values.items()}
    fields = set(as_product) - {SOURCE_ID}
    is_product = fields <= site.source.schema.fields.keys() and bool(fields & _ONLY_OF_PRODUCTS)
    if is_product and len(as_product) == len(values):
        return _proposal(site, _taught(site, site.source.schema, as_product), as_product)
    types = {name: type_of(name, list(texts)) for name, texts in values.items() if name != SOURCE_ID}
    if not types:
        raise UsageError("The examples give only the key. Add an --example for a field.")
    numbers = _numbers_as_text(site, new_schema(workspace, site.source.name, types), values)
    types |= {name: kind for name, (kind, _) in numbers.items()}
    while True:
        if "money" in types.values():
            types.setdefault(CURRENCY, "text")
        source = _taught(site, new_schema(workspace, site.source.name, types), values)
        for name, (_, rules) in numbers.items():
            source = with_rules(source, FIELDS + name, rules)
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
        if not texts or not all(texts):
            raise UsageError(f"The example for {written!r} has no value. Write it as the page shows it.")
        values[name] = texts
    return values


def _taught(site: SitePreview, schema: Schema, values: dict[str, list[str]]) -> Source:
    """The source with a rule for each of the values."""
    page = site.page
    source = replace(site.source, schema=schema)
    currency = _currency(source, page, values)
    if currency and currency.active and isinstance(currency.value, dict):
        source = with_rules(source, FIELDS + CURRENCY, (Rule(**currency.value),))
    if page.is_xml():
        return _taught_xml(source, page, values)
    data = json_data(page)
    table = table_query(data)
    if table:
        source = with_rules(source, ITEMS, (Rule(json=table),))
    count = max(map(len, values.values()))
    rows = [{name: texts[n] for name, texts in values.items() if n < len(texts)} for n in range(count)]
    examples = [Example(page, row, "--example") for row in rows]
    # A source that has rules is taken to have its list already, so the learner looks for that without them.
    bare = replace(source, extract=structs.replace(source.extract, fields={}))
    lesson = learn_rules(bare, examples, is_list=True if isinstance(data, list) else None)
    if source.extract.fields:
        source = with_rules(source, ITEMS, lesson.source.extract.items)
        lesson = learn_rules(source, examples, is_list=bool(source.extract.items))
    for name, texts in values.items():
        if name not in lesson.source.extract.fields:
            shown = [spot.text for spot in Area.of(page).spots]
            _check_shown(values, shown)
            raise UsageError(f"No rule gives {name}={texts[0]!r}. Take all the examples from one item of the page.")
    return lesson.source


def _currency(source: Source, page: Page, values: dict[str, list[str]]) -> SettingLine | None:
    fields = source.schema.fields
    amounts = [texts[0] for name, texts in values.items() if name in fields and fields[name].type == "money"]
    if not amounts or CURRENCY in values or CURRENCY not in fields:
        return None
    line = currency_line(page, amounts)
    if line.active or page.is_xml():
        return line
    return currency_line(
        page, [spot.text for spot in Area.of(page).spots if len(spot.text) < 40 and amounts[0] in spot.text]
    )


def _check_shown(values: dict[str, list[str]], shown: list[str]) -> None:
    """Raises UsageError for the first value that is in none of the page's texts."""
    for name, texts in values.items():
        for text in texts:
            if not any(text.casefold() in each.casefold() for each in shown):
                nearest = get_close_matches(text, {each for each in shown if len(each) < 3 * len(text) + 20}, 1, 0.3)
                advice = f"The nearest text is {nearest[0]!r}." if nearest else "Copy it from the page's source."
                raise UsageError(f"The page does not show {text!r}, the example for {name}. {advice}")


def _taught_xml(source: Source, page: Page, values: dict[str, list[str]]) -> Source:
    """XML names each of its values, so a rule is just the path from the item."""
    spots = list(_xml_spots(page.root))
    holders = {name: [spot for spot in spots if spot[2] == texts[0]] for name, texts in values.items()}
    for name, found in holders.items():
        if not found:
            _check_shown({name: values[name]}, [text for _, _, text in spots])
            raise UsageError(f"Give the whole text of its element or attribute as the example for {name}.")
    first = min(holders.values(), key=len)[0][0]
    item = page.root
    for element in [first, *first.iterancestors()]:
        within = set(element.iter())
        is_repeated = element.getparent() is not None and len(element.getparent().findall(element.tag)) > 1
        is_entry = is_repeated or _xml_name(element) in ("item", "entry")
        if is_entry and all(any(spot[0] in within for spot in found) for found in holders.values()):
            item = element
            break
    within = set(item.iter())

    def rule_for(element: Any, attr: str | None) -> Rules:
        steps = [element, *(each for each in element.iterancestors() if each in within)]
        return (Rule(css=" > ".join(map(_xml_name, reversed(steps))), attr=attr),)

    for name, found in holders.items():
        element, attr, _ = next(spot for spot in found if spot[0] in within)
        source = with_rules(source, FIELDS + name, rule_for(element, attr))
    if item is page.root:
        return with_rules(source, FIELDS + SOURCE_ID, source.extract.fields.get(SOURCE_ID, (Rule(url=True),)))
    source = with_rules(source, ITEMS, (Rule(css=_xml_name(item)),))
    areas = Area.of(page).items(source)
    named = {attr or _xml_name(element): rule_for(element, attr) for element, attr, _ in _xml_spots(item)}
    keys = [
        rules for word in ("id", "sku", "code", "link", "href") for name, rules in named.items() if name.endswith(word)
    ]
    for rules in [source.extract.fields.get(SOURCE_ID, ()), *keys, *source.extract.fields.values()]:
        if rules and len({Target(source, SOURCE_ID).reader(rules)(area).value for area in areas} - {None}) == len(
            areas
        ):
            return with_rules(source, FIELDS + SOURCE_ID, rules)
    return source


def _xml_spots(top: Any) -> Iterator[tuple[Any, str | None, str]]:
    """Each value, with its element and attribute."""
    for element in top.iter("{*}*"):
        if len(element) == 0:
            yield element, None, " ".join((element.text or "").split())
        yield from ((element, name, text.strip()) for name, text in element.attrib.items() if "{" not in name)


def _xml_name(element: Any) -> str:
    name = re.sub(r"^\{.*\}", "", element.tag).replace(".", r"\.")
    return f"{element.prefix}:{name}" if element.prefix else name


def _numbers_as_text(
    site: SitePreview, schema: Schema, values: dict[str, list[str]]
) -> dict[str, tuple[FieldType, Rules]]:
    """The type and the rules of each number that stands by itself on the page.

    A short number is also part of other texts, and a rule that cuts it from one of those can look as good.
    """
    names = [name for name, field in schema.fields.items() if field.type in ("integer", "decimal")]
    if not names:
        return {}
    as_text = {name: structs.replace(schema.fields[name], type="text") for name in names}
    try:
        source = _taught(site, structs.replace(schema, fields=schema.fields | as_text), values)
    except UsageError:
        return {}
    areas = spread(Area.of(site.page).items(source), _MOST_CHECKED)
    found = {}
    for name in names:
        target = Target(source, name)
        texts = [reading.value for reading in map(target.reader(), areas) if reading.value]
        if not any(rule.regex for rule in target.rules):
            found[name] = type_of(name, texts), target.rules
    return found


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
    proposal = Proposal("a page with your examples", sample=page)
    if source.schema.name != BUILT_IN:
        proposal.schema = source.schema
    fields = dict(source.extract.fields)
    key = fields.pop(SOURCE_ID, ())
    if not key:
        raise UsageError("Nothing tells the list's items apart. Add --example id=VALUE, with a value that does.")
    proposal.fields = [SettingLine(SOURCE_ID, _lasting(source, page, key), "each item's key")]
    currency = _currency(source, page, values)
    if currency:
        fields.pop(CURRENCY, None)
        proposal.fields.append(currency)
    proposal.fields += [SettingLine(name, _for_sales(source, page, name)) for name in fields]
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
        add_html_paging(site, page, proposal, items)
    return proposal


def _for_sales(source: Source, page: Page, name: str) -> Rules:
    """A card's price is the product reader's where that agrees on every card, since it also knows tomorrow's sale."""
    rules = source.extract.fields[name]
    if name != "price_cents" or not source.extract.items or source.extract.items[0].json or page.is_xml():
        return rules
    target = Target(source, name)
    by_reader = (Rule(product=name),)
    ours, theirs = target.reader(), target.reader(by_reader)
    for area in spread(Area.of(page).items(source), _MOST_CHECKED):
        value = ours(area).value
        if value not in (None, theirs(area).value) and not target.reads_decoy(rules[0], area):
            return rules
    return by_reader if any(theirs(area).value for area in Area.of(page).items(source)) else rules


def _lasting(source: Source, page: Page, key: Rules) -> Rules:
    """A key that is a link, cut down to the id in it."""
    if len(key) > 1 or key[0].attr != "href" or key[0].regex:
        return key
    read = Target(source, SOURCE_ID).reader(key)
    pattern = id_pattern([url for area in Area.of(page).items(source) for url in [read(area).value] if url])
    if pattern is None:
        return key
    return structs.replace(key[0], name="id", regex=pattern), structs.replace(key[0], name="link")
