"""What the user writes in TOML, as checked types. A mistake is refused with its file and key.

alerts   alerts.toml: what to watch for, and whom to tell
source   source files: what to fetch, how to read it, and the limits
editing  writing rules, and putting them into one
schema   schemas, and which changes to one are allowed
toml     TOML to types, and the wording of mistakes
"""

__all__ = ["alerts", "editing", "schema", "source", "toml"]
