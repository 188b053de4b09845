"""Turning captures into rows: a source's extractor, and the code that runs it.

stage           hands a run's captures to workers, and reuses the rows of unchanged pages
task            the work that a worker does with them
extractor       a source's extractor, checked and versioned
version         the hash of everything that decides the rows
verdicts        judges whether a page has items, or is gone, empty or failed
page_totals     reads the total that a list page states
totals          checks that a run's lists gave as many items as they state
broken_pages    detects pages that are broken although their status is 200
list_preview    a quick look at a list page's items, for a crawl
card_pages      takes the cards out of a list page, and reads an item page with its cards
card_join       matches a run's cards with the pages that they link to
rows            the rows that are read from one page
field_types     converts a page's text to a field's type
rule_rows       reads rows with `items` and `[extract.fields]`
rule_fields     checks one field's rules, and reads it for many items at once
product_rows    reads rows with the product reader
python_rows     reads rows with a Python extractor
python_files    finds the modules, libraries and files that such an extractor consists of
python_imports  keeps those modules separate from the process's own
python_inputs   records the files that they read
"""
