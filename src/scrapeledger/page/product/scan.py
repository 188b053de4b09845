"""A page's JSON-LD, meta tags, title and canonical link, found without the cost of a DOM."""

import html
import re
from dataclasses import dataclass, field

_ENCLOSING = ("script", "style", "textarea", "title", "iframe", "template")
_ATTRIBUTES = r"""(?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?+)*+"""
# Looking at the first letter alone passes over most tags at once.
_OPENING = re.compile(
    rf"<(?=[!sStTiImMlLfF])(?:!--|((?ai:{'|'.join(_ENCLOSING)}|meta|link|form))(?=[\s/>])({_ATTRIBUTES})>?)",
)
_CLOSING = {name: re.compile(rf"</(?ai:{name})[\s/>]") for name in _ENCLOSING}
_COMMENT_END = re.compile("--!?>")
_ATTRIBUTE = re.compile(r"""([^\s=/]++)(?:\s*+=\s*+(?:"([^"]*)"|'([^']*)'|(\S*)))?""")


@dataclass
class Scan:
    """Values are as written, entities included. Of repeated tags, the first counts."""

    json_ld: list[str] = field(default_factory=list)
    script_starts: list[int] = field(default_factory=list)
    meta: dict[str, str] = field(default_factory=dict)
    forms: list[str] = field(default_factory=list)
    """The attributes of each, unparsed."""
    title: str | None = None
    canonical: str | None = None


def scan(text: str) -> Scan:
    found, position = Scan(), 0
    while tag := _OPENING.search(text, position):
        name, position = (tag[1] or "").lower(), tag.end()
        if name == "meta":
            _note_meta(found, tag[2])
        elif name == "link":
            _note_link(found, tag[2])
        elif name == "form":
            found.forms.append(tag[2])
        else:
            end = _end_of(name, text, position)
            if name == "script" and _is_json_ld(tag[2]):
                found.json_ld.append(text[position:end])
            elif name == "script" and end > position:
                found.script_starts.append(position)
            elif name == "title" and found.title is None:
                found.title = text[position:end]
            position = end
    return found


def _end_of(name: str, text: str, position: int) -> int:
    """Where an enclosing element ends; with no name, a comment."""
    if not name:
        closing = _COMMENT_END.search(text, position - 2)
    else:
        # Styles and data seldom hold a "<", and `find` gets there many times faster than a pattern.
        closing = _CLOSING[name].search(text, max(text.find("<", position), position))
    return closing.start() if closing else len(text)


def _attributes(source: str) -> dict[str, str]:
    return {name.lower(): "".join(value) for name, *value in reversed(_ATTRIBUTE.findall(source))}


def _is_json_ld(source: str) -> bool:
    return "/ld" in source.lower() and "ld+json" in html.unescape(_attributes(source).get("type", "")).lower()


def _note_meta(found: Scan, source: str) -> None:
    if "og:" in source or "product:" in source:
        attributes = _attributes(source)
        name = attributes.get("property") or attributes.get("name") or ""
        if name.startswith(("og:", "product:")) and attributes.get("content"):
            found.meta.setdefault(name, attributes["content"])


def _note_link(found: Scan, source: str) -> None:
    if found.canonical is None and "canonical" in source.lower():
        attributes = _attributes(source)
        if "canonical" in attributes.get("rel", "").lower().split():
            found.canonical = attributes.get("href")
