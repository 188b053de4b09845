"""The first stage: a source's crawl, written to one archive.

From the top down:

crawl        The ways in: a whole crawl, one page, and what a crawl would ask for.
crawler      The loop that takes each page from the queue, has it loaded, and writes its capture.
guide        What that loop needs from the guide that chooses its pages.
recall       The guide of a crawl by rules. It also asks for the pages that only the last crawl reached.
discovery    Where such a crawl starts, and where each list page or sitemap leads.
link_header  The next page that a `Link` header names.
dead_ends    When "next" links that lead to nothing are given up.
walk         The guide of a crawl with `walk`, which finds a shop's products with no rule.
walked_page  The product on one page of a walk, or else where its links lead.
site_links   Which links only show a page, and which act.
memory       What one crawl hands on to the next.
session      Noticing that what the steps opened has ended, and taking them again.
steps        The requests before a crawl: a store, a token, a sign-in.
browser      `render`: a page after its scripts have run.
visitor      One page: its redirects and retries, the checks at each hop (address, robots.txt), and each host's pace.
client       One request and its response.

What those go by:

plan         The [fetch] table, checked.
credentials  Finding the secrets in that table, and naming their placeholders.
secrets      Which values are secret, and keeping them out of what is stored.
forms        Encoding a form, and filling in a page's own.
addresses    Which hosts are private, and keeping a name from turning private in mid-run.
cookies      The cookies of one crawl.
robots       Reading robots.txt.
sitemaps     Reading a sitemap.
url_list     Reading a `urls_file`.
urls         One spelling for each URL, and which URLs are a source's own.
"""

__all__ = ["crawl", "secrets", "sitemaps", "url_list", "urls"]
