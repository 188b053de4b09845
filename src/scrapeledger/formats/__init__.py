"""One reader for each plain format. They import nothing else of ours, and raise ValueError for bad input.

text    bytes as text, in the encodings that people save
gzip    gzip data, in bounded memory
csv     a table in CSV, TSV or a workbook, with titles above the header and the like
sheets  the cells of a workbook
json    JSON and JSON Lines, with exact numbers
differences  how two texts or lists differ
cuts    whether a text ends before its end
dates   dates and times
paging  which page of a list a URL is
money   currencies, their signs and their minor units
percent a share, as people type it
units   which numbers in a result are money
"""
