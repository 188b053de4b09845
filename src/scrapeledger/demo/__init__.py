"""The practice shop and its week."""
