"""Questions about what was stored, and why. Nothing here changes data, or knows the store's private tables.

trace     which capture and which version gave an item's values
lineage   the search through an item's batches for those values
evidence  a trace in words, and as a bundle
stats     each field's rates, by day or version
tallies   the counts behind those rates, cached for each batch
compare/  what two versions read differently from the same captures
health/   `status`: which sources need a look
verify/   whether every file is still what was written
report/   one HTML page about a period
"""

__all__ = [
    "compare.compare",
    "compare.comparison",
    "evidence",
    "health.runs",
    "health.status",
    "report.gather",
    "report.naming",
    "report.render",
    "stats",
    "trace",
    "verify.findings",
    "verify.verify",
]
