"""The built-in product reader, which reads a page's product and its variants with no rules for the site.

reader      tries each kind of evidence in turn, and merges the results
scan        finds JSON-LD and meta tags in the text, without a DOM
identity    what the page says it is: its address, titles and product code
graph       the schema.org nodes, and which of them are the page's own product
microdata   microdata and RDFa, as such nodes
schema_org  those nodes' variants, as rows
offers      chooses among their offers, and reads the price
platforms   OpenGraph tags, and the data of Shopify, WooCommerce and BigCommerce
regions     which elements belong to the page's own product
shown       the price that is shown beside the heading
stock       the stock that its notices and buy button show
details     the codes that are shown under a caption
words       shops' words for buying, stock and prices, in many languages
script_data the product in an application's state, or in events for analytics
literals    parses the object literals in a script
listing     the cards on a page, and the total that it states
card        the product on one card of a list
values      converts raw values, and merges them into rows
"""
