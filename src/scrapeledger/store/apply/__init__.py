"""Turning batches into items and events.

Start with `rules`, which says how a row becomes a change. It is plain Python, as are `identity`, `redirects`, `guards`
and `absence`. `run_order` calls them in turn, on the objects in `records`. The other modules move data between those
objects and DuckDB, starting from `update`.
"""
