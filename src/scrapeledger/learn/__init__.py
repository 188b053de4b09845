"""The learner: ordinary rules from pages and the values that stand on them. Nothing here does I/O.

teaching    the values come from a person's examples
mending     the values come from the last run in which a rule worked, which `past` finds
lessons     what either comes to: rules, and the evidence for them

search      the one search for a field's rules
lists       `items`, in HTML, JSON, CSV and XML
keys        a key for a list's items
links       `links` and `follow`

targets     a field whose rule is sought, read by the real extractor
areas       a page or an item, with every value in it
candidates  the rules that might read a known value
selectors   their CSS, `paths` their JMESPath, and `cuts` their regular expressions
presence    rules for booleans
decoys      former prices, and the values of related items
"""

__all__ = [
    "areas",
    "decoys",
    "keys",
    "lessons",
    "lists",
    "mending",
    "past",
    "paths",
    "search",
    "selectors",
    "targets",
    "teaching",
]
