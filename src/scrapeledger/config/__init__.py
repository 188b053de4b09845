"""The files that the user writes in TOML, as checked types: sources, schemas and alerts.

A mistake is refused with its file and key (`toml`). `editing` writes rules into a source file.
"""
