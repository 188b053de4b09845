"""Reading one response: decoding it, searching it by rules, and reading its numbers.

page        `Page`, which decodes a body as HTML, XML, JSON or CSV on demand
nesting     tells whether HTML is too deep, before its tree is built
rules       finds what a source file's rule points at, and a crawl's links
links       where a link leads, as a browser resolves it
nodes       the types of what selectors and XPath find
markup      CSS selectors and the text of elements, alike for HTML and XML
xml         the XML half of `markup`, kept separate because lxml is slow to load
xpath       XPath, on XML and on a mirror of the HTML tree
json_query  JSON in scripts, and JMESPath over exact numbers
api_errors  the error that a JSON answer declares
block_pages block, consent and error pages, and what a failed page says
numbers     prices and other numbers, from text
"""
