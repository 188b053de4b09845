"""Batches, packs and bases: the Parquet files between the captures and the store. No other package opens one.

Start with `info`, which defines `Batch`. `history` lists a source's batches, `rows` reads them, and `writer` writes
one. `packing` merges older batches into packs, and a `base` replaces the batches that were pruned.
"""
