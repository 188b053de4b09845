"""The built-in product reader: one page in, the values of its product and variants out, with no rule for any site.

reader      asks each kind of evidence in turn, and merges the answers
scan        finds JSON-LD and meta tags in the text, without a DOM
places      the product at a place on a page, for `product` rules
identity    what the page says it is: its address, titles and product code
graph       the schema.org nodes, and which of them are the page's own product
microdata   microdata and RDFa, as such nodes
schema_org  those nodes' variants, as rows
offers      which of their offers counts, and its price
terms       when an offer holds, for whom, and for how much of what
platforms   OpenGraph tags, and the data of Shopify, WooCommerce and BigCommerce
regions     which elements belong to the page's own product
shown       the price that is shown beside the heading
stock       the stock that its notices and buy button show
details     the codes that are shown under a caption
words       what shops say of these, in many languages
script_data the product in an application's state, or in events for analytics
literals    the objects in a script
listing     the cards on a page, and the length that their list claims
card        the product on one card of a list
values      raw values as typed ones, each with its branch
"""
