"""Keep each response, stamp each row, store only what changed. These names are for Python extractors."""

from scrapeledger.values import Amount, Branch, Cents

__version__ = "0.1.0"
__all__ = ["Amount", "Branch", "Cents"]
