"""JMESPath expressions for a value in a JSON document, each with a cost as selectors have."""

import json
import re
from collections.abc import Iterator
from typing import Any

from scrapeledger.config.source import Rule
from scrapeledger.learn.areas import Area, JsonDocument, JsonPath
from scrapeledger.learn.selectors import POSITION, Costs, cheapest, is_generated, selectors_for

_LABEL_KEYS = ("@type", "__typename", "name", "key", "label", "code", "type", "title", "propertyID")
_MOST_PATHS = 8


def document_rules(document: JsonDocument, area: Area) -> list[tuple[Rule, float]]:
    """The part of a rule that finds the document, with its cost."""
    node = document.node
    if node is None or area.node is None:
        return [(Rule(), 0.0)]
    if document.after:
        return [(Rule(css="script", after=document.after), 1.8)]
    if document.attr:
        return [(Rule(css=f"[{document.attr}]", attr=document.attr), 1.5)]
    if "ld+json" in (node.attributes.get("type") or ""):
        return [(Rule(css='script[type="application/ld+json"]'), 0.0)]
    return [(Rule(css=css), cost) for css, cost in cheapest(selectors_for(node, area.node), 2).items()]


def paths_to(data: Any, path: JsonPath) -> Costs:
    """Expressions that lead from `data` to the value at `path`."""
    ways = {"": 0.0}
    for depth, key in enumerate(path):
        is_outermost = all(step == "@graph" or isinstance(step, int) for step in path[:depth])
        if is_outermost and key != "@graph" and isinstance(data, dict) and isinstance(data.get("@type"), str):
            # JSON-LD has several things with a `name`, and sites move them between scripts, lists and graphs.
            ways = {way: cost + 0.8 for way, cost in ways.items()}
            ways[f'[@, "@graph"][] | {_filter("@type", data["@type"])} | [0]'] = 0.0
        steps = dict(_steps(data, key, path[-1]))
        longer = {way + step: cost + step_cost for way, cost in ways.items() for step, step_cost in steps.items()}
        ways = cheapest(longer, _MOST_PATHS)
        data = data[key]
    return {way.removeprefix(".") or "@": cost for way, cost in ways.items()}


def path_to_all(path: JsonPath) -> str:
    """The expression that takes every member of each list on the way."""
    steps = "".join("[]" if isinstance(key, int) else f".{_name(key)}" for key in path)
    return steps.removeprefix(".").removesuffix("[]") or "@"


def _steps(data: Any, key: str | int, last_key: str | int) -> Iterator[tuple[str, float]]:
    if isinstance(key, str):
        if re.search(r"\d", key) and is_generated(key):
            yield f".{_name(key)}", POSITION
            yield ".* | [0]", 2.0
        else:
            yield f".{_name(key)}", 0.15
        return
    yield f"[{key}]", POSITION if key else 0.6
    member = data[key]
    if isinstance(member, dict) and len(data) > 1:
        for label in _LABEL_KEYS:
            text = member.get(label)
            if label != last_key and isinstance(text, str) and re.fullmatch(r"[\w :/-]{1,40}", text):
                yield f"{_filter(label, text)} | [0]", 0.3 if label == "@type" else 0.8


def _filter(key: str, text: str) -> str:
    return f"[?{_name(key)} == '{text}']"


def _name(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
