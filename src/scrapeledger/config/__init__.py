"""What the user writes in TOML, as checked types. A mistake is refused with its file and key.

source   source files: what to fetch, how to read it, and the limits
editing  putting rules into one
schema   schemas, and which changes to one are allowed
toml     TOML to types, and the wording of mistakes
"""

__all__ = ["editing", "schema", "source"]
