"""The learner: ordinary rules from pages and the values that stand on them. Nothing here does I/O.

teaching    rules from a person's examples
mending     fallbacks for rules that stopped working, from what earlier runs read
lessons     what either comes to: rules, and the evidence for them

targets     a field whose rule is sought, read by the real extractor
areas       a page or an item, with every value in it
candidates  the rules that might read a known value
selectors   their CSS, paths their JMESPath, and cuts their regular expressions
presence    `exists` rules
decoys      former prices, and the values of related items
fits        trying candidates, and putting them in order
lists       `items`, and a key for them
links       `links` and `follow`

past        a source's runs, and the last in which a rule worked
fallbacks   the rules that bring one field's values back
trust       whether such a rule agrees by chance
"""

__all__ = ["areas", "decoys", "fits", "lessons", "lists", "mending", "past", "selectors", "targets", "teaching"]
