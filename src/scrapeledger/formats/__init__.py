"""Readers of plain formats. They import nothing else of ours, and raise ValueError for bad input.

text         decoding text, in the encodings that people save
gzip         gzip data, in bounded memory
csv          the table in a CSV file, a TSV file or a workbook
sheets       the cells of a workbook
json         JSON and JSON Lines, with exact numbers
differences  how two texts or lists differ
truncation   whether a response body was cut short
dates        dates and times
paging       page numbers and cursors in URLs
money        currencies, their signs and their minor units
percent      percentages, as people type them
units        which columns of a result are money, percentages or links
"""
