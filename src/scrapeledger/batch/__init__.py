"""Batches and bases: the Parquet files between the captures and the store. No other package opens one.

columns   the columns of a batch
info      `Batch`, and what it says about itself
files     finding, checking, naming and accepting the files in `rows/`
rows      reading a batch's rows, as SQL or as Arrow
writer    writing a batch
base      what stands in for the batches that were pruned
"""

__all__ = ["base", "columns", "files", "info", "rows", "writer"]
