"""The commands that examine what was stored. Nothing here changes data, or knows the store's private tables.

trace     which capture and which extractor version gave an item's values
stats     each field's rates, by day or by version
tallies   the counts behind those rates, cached for each batch
compare/  what two versions read differently from the same captures
health/   `status`: which sources need a look
verify    whether every file is still what was written
report/   one HTML page about a period
"""
