"""From captures to stamped rows: a source's extractor, and the work of running it.

stage           hands a run's captures to workers, and reuses the rows of unchanged pages
task            what a worker does with them
extractor       a source's extractor, checked and versioned
version         the hash of all that decides the rows
verdicts        what a page comes to: items, gone, empty or failed
claims          what a list page says of its list's length, and gives towards it
totals          whether a run's lists gave what they claim
broken_pages    those that answer 200 and are broken all the same
cards           a quick look at a list page's items, for a crawl
card_pages      cuts the cards out of a list page, and makes a page of each
card_join       which of a run's cards belong to which of its pages
card_rows       an item page's rows, read with its cards
rows            what is read from one page
field_types     from a page's text to a value of the field's type
rule_rows       rows by `items` and `[extract.fields]`
rule_fields     one field by its rules, for many items at once, and the mistakes that a rule can have
product_rows    rows by the product reader
python_rows     rows by a Python extractor
python_files    the modules, libraries and files that such an extractor consists of
python_imports  runs those modules apart from the process's own
python_inputs   watches what they read
"""
