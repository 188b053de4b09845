"""The practice shop (`shop`), and its week of runs (`week`)."""
