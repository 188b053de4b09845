"""The commands that create or remove files. Each connects packages that do not import one another.

Most modules are named after their command. `parse`, `reparse` and `import` share `source_batches`, which lists what a
source has, and `run_parser`, which turns one run into a batch.
"""
