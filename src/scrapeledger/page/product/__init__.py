"""The built-in product reader."""
