"""`init`: a first source file from one page. It tries ideas in order, and writes the first that passes its checks.

- `new_source`: the command, and the order of the ideas
- `site`: the start page, and a bounded sample of others
- `proposal`: what an idea gives: a source file in the making, its sample and its expected coverage
- `checks`: running a proposal on its sample

The ideas:

- `examples`: values that a person points at
- `templates`: WooCommerce's, Shopify's and Google's feeds
- `feeds`: any other JSON or CSV
- `shop`: a walk from a home page
- `pages`: a product, a list, a sitemap, and pages that scripts fill in

What they share:

- `cards`: the products on a list page, which serve the learner as examples
- `paging`: the way to a list's further pages, and the length that it claims
- `stock`: which column or words say what is in stock
- `currency`: which currency a page's `$` or `kr` is
- `schemas`: a schema for items that are not products
"""
