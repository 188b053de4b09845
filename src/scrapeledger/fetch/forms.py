"""Forms as a browser sends them: a table of fields encoded, and a page's own form filled in."""

import codecs
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time
from difflib import get_close_matches
from typing import Any
from urllib.parse import quote_plus

from selectolax.lexbor import LexborNode

from scrapeledger.errors import suggest
from scrapeledger.fetch.urls import PLACEHOLDER, resolve
from scrapeledger.page.markup import Selector, attribute, is_same
from scrapeledger.page.page import Page
from scrapeledger.page.rules import base_url

URL_ENCODED = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_PLAIN = "text/plain"
_IN_A_TABLE = ":is(table, thead, tbody, tfoot, tr) > form"
_TABLE_TAG = re.compile(r"</?(?:table|thead|tbody|tfoot|tr|td|th)(?:\s[^>]*)?>", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n|\r|\n")
_BUTTONS = ("submit", "image")
_BOXES = ("checkbox", "radio")

FormFields = list[tuple[str, str]]
"""Names and values, in the order in which they are sent."""


def fields_of(table: Mapping[str, Any]) -> FormFields:
    """A `form` table's fields. A list gives its name once for each value."""
    return [(name, _text(value)) for name, written in table.items() for value in _listed(written)]


def url_encoded(fields: Iterable[tuple[str, str]], charset: str = "utf-8") -> str:
    """The fields as a body or a query. Placeholders stay as they are."""

    def encoded(text: str) -> str:
        pieces = PLACEHOLDER.split(text)
        pieces[::2] = (form_escaped(piece, charset) for piece in pieces[::2])
        pieces[1::2] = (f"${{{name}}}" for name in pieces[1::2])
        return "".join(pieces)

    return "&".join(f"{encoded(name)}={encoded(value)}" for name, value in fields)


def form_escaped(text: str, charset: str) -> str:
    """One name or value. A character that the charset lacks goes as an HTML reference."""
    return quote_plus(_LINE_END.sub("\r\n", text), "*", charset, "xmlcharrefreplace").replace("~", "%7E")


@dataclass
class FilledForm:
    """A page's form, ready to be sent."""

    action: str
    method: str
    enctype: str
    charset: str
    fields: FormFields
    hidden: FormFields
    """The fields that the page filled in and does not show."""
    passwords: list[str]
    """What was written into its password boxes."""

    def body(self) -> tuple[str, str]:
        """The Content-Type and the text of a POST."""
        lines = [(name, _LINE_END.sub("\r\n", value)) for name, value in self.fields]
        if self.enctype == _PLAIN:
            return _PLAIN, "".join(f"{name}={value}\r\n" for name, value in lines)
        if self.enctype != _MULTIPART:
            return URL_ENCODED, url_encoded(self.fields, self.charset)
        boundary = uuid.uuid4().hex
        text = ""
        for name, value in lines:
            name = name.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
            text += f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
        return f"{_MULTIPART}; boundary={boundary}", f"{text}--{boundary}--\r\n"


def find_form(page: Page, css: str) -> LexborNode | None:
    """The first form that `css` matches, or matches a part of."""
    for node in Selector.of(css).select(page.html.root):
        form = _owner(node, page)
        if form is not None:
            return form
    return None


def fill_in(page: Page, css: str, table: Mapping[str, Any]) -> FilledForm:
    """What a browser sends once `table` is entered in the form. Raises ValueError, whose text is a clause."""
    form, encoding = find_form(page, css), page.query_encoding
    if page.html.css_first(_IN_A_TABLE) and (form is None or form.first_child is None):
        # The parser closes a form that starts among a table's rows, though a browser still sends the fields after it.
        forms = page.html.css("form")
        page = _without_tables(page)
        form = page.html.css("form")[forms.index(form)] if form else find_form(page, css)
    if form is None:
        remedy = "The site may be down. If it is not, mend `submit`; a form that a script builds needs `form`"
        raise ValueError(f"its page has no form at {css!r}. {remedy}")
    controls = [node for node in page.html.css("input, select, textarea, button") if _belongs(node, form, page)]
    _check_names(table, controls)
    button = _pressed(controls, table)
    charset = _charset(attribute(form, "accept-charset") or "", encoding)

    def setting(name: str) -> str:
        own = None if button is None else attribute(button, f"form{name}")
        return (attribute(form, name) or "" if own is None else own).strip()

    fields: FormFields = []
    left = dict(table)
    for node in controls:
        name = _name(node)
        if node is button:
            fields += _button_fields(node, left.pop(name, True))
        elif name in left and _kind(node) not in _BUTTONS:
            fields += _entered(left.pop(name), [each for each in controls if _name(each) == name])
        elif name and name not in table and not _is_disabled(node):
            fields += [(name, value) for value in _defaults(node, charset)]
    fields += fields_of({name: value for name, value in left.items() if value is not False})

    action = resolve(base_url(page), setting("action")) if setting("action") else page.url
    if action is None:
        raise ValueError("its form is sent by a script. Leave out `submit`, and give the `url` that the script uses")
    kinds = {_name(node): _kind(node) for node in controls}
    return FilledForm(
        action=action,
        method="POST" if setting("method").lower() == "post" else "GET",
        enctype=setting("enctype").lower(),
        charset=charset,
        fields=fields,
        hidden=[(name, value) for name, value in fields if kinds.get(name) == "hidden" and name not in table],
        passwords=[value for name, value in fields if kinds.get(name) == "password"],
    )


def _without_tables(page: Page) -> Page:
    text = _TABLE_TAG.sub("", page.text)
    return Page(page.url, page.status, [("Content-Type", "text/html; charset=utf-8")], text.encode())


def _check_names(table: Mapping[str, Any], controls: list[LexborNode]) -> None:
    """Refuse a name that looks mistyped, since failed sign-ins lock accounts. Any other may be one that scripts add."""
    names = set(filter(None, map(_name, controls)))
    unfilled = sorted(names - set(table))
    lacks_password = any(_kind(node) == "password" and _name(node) in unfilled for node in controls)
    for name in table:
        is_mistyped = lacks_password or names.isdisjoint(table) or get_close_matches(name, unfilled, cutoff=0.8)
        if name not in names and is_mistyped:
            raise ValueError(f"its form has no field {name!r}. {suggest(name, unfilled or names).rstrip('.')}")


def _pressed(controls: list[LexborNode], table: Mapping[str, Any]) -> LexborNode | None:
    """The button that `table` names, or else the one that Enter presses."""
    buttons = [node for node in controls if _kind(node) in _BUTTONS]
    buttons = [node for node in buttons if table.get(_name(node)) is not False]
    named = [node for node in buttons if _name(node) in table]
    alike = [node for node in named if attribute(node, "value") == _text(table[_name(node)])]
    return next(iter(alike or named or buttons), None)


def _button_fields(button: LexborNode, entered: Any) -> FormFields:
    name = _name(button)
    if _kind(button) == "image":
        return [(f"{name}.{axis}".removeprefix("."), "0") for axis in "xy"]
    if not name:
        return []
    if entered is not True:
        return fields_of({name: entered})
    value = attribute(button, "value")
    if value is None:
        value = "Submit" if button.tag == "input" else ""
    return [(name, value)]


def _entered(value: Any, controls: list[LexborNode]) -> FormFields:
    """What controls of one name send. `true` and `false` tick a box or clear it, and a hidden field goes either way."""
    name = _name(controls[0])
    if not isinstance(value, bool) or not any(_kind(node) == "checkbox" for node in controls):
        return fields_of({name: value})
    sent = [node for node in controls if _kind(node) == "hidden" or (value and _kind(node) == "checkbox")]
    return [(name, _value(node)) for node in sent]


def _defaults(node: LexborNode, charset: str) -> Iterator[str]:
    """What a control sends if nobody touches it."""
    kind = _kind(node)
    if kind == "select":
        yield from map(_value, _selected(node))
    elif kind == "textarea":
        yield node.text()
    elif kind == "hidden" and _name(node).lower() == "_charset_":
        yield charset.upper().replace("CP12", "windows-12")
    elif kind in _BOXES:
        if _has(node, "checked"):
            yield _value(node)
    elif kind not in (*_BUTTONS, "button", "reset"):
        yield _value(node)


def _selected(select: LexborNode) -> list[LexborNode]:
    options = select.css("option")
    chosen = [option for option in options if _has(option, "selected")]
    if not _has(select, "multiple"):
        chosen = chosen[-1:] or [option for option in options if not _is_disabled(option)][:1]
    return [option for option in chosen if not _is_disabled(option)]


def _value(node: LexborNode) -> str:
    value = attribute(node, "value")
    if value is not None:
        return value
    if node.tag == "option":
        return " ".join(node.text().split())
    return "on" if _kind(node) in _BOXES else ""


def _charset(accepted: str, of_page: str) -> str:
    for label in accepted.replace(",", " ").split():
        try:
            "".encode(label)
        except (LookupError, ValueError):
            continue
        name = codecs.lookup(label).name
        if name.startswith("utf"):
            return "utf-8"
        return "cp1252" if name in ("ascii", "iso8859-1") else name
    return of_page


def _belongs(control: LexborNode, form: LexborNode, page: Page) -> bool:
    owner = _owner(control, page)
    return owner is not None and is_same(owner, form)


def _owner(node: LexborNode, page: Page) -> LexborNode | None:
    """The form that an element names, is, or is inside."""
    form_id = attribute(node, "form")
    if form_id is not None:
        return next((form for form in page.html.css("form") if attribute(form, "id") == form_id), None)
    return next((each for each in _ancestry(node) if each.tag == "form"), None)


def _is_disabled(node: LexborNode) -> bool:
    holders = [each for each in _ancestry(node) if each.tag in ("fieldset", "optgroup")]
    return any(_has(each, "disabled") for each in (node, *holders))


def _ancestry(node: LexborNode | None) -> Iterator[LexborNode]:
    while node is not None:
        yield node
        node = node.parent


def _kind(node: LexborNode) -> str:
    written = (attribute(node, "type") or "").lower()
    if node.tag == "button":
        return written if written in ("button", "reset") else "submit"
    return written if node.tag == "input" else str(node.tag)


def _name(node: LexborNode) -> str:
    return attribute(node, "name") or ""


def _has(node: LexborNode, name: str) -> bool:
    return attribute(node, name) is not None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date | time) else str(value)
