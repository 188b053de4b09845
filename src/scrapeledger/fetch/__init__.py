"""The first stage: a source's crawl, written to one archive. `crawl` has the entry points.

`crawler` is the loop. Its pages are chosen by `rule_crawl` (with `discovery` and `paging`) or by `walk` (with
`walked_page`, `walked_html` and `site_links`), and `memory` is what either stores for later. Each page is then loaded
through `session` (signing in), `browser` (`render`), `downloader` (redirects, retries, robots.txt and delays) and
`client` (one request). `plan` is the checked [fetch] table, whose secrets `credentials` finds and `secrets` hides.
"""
