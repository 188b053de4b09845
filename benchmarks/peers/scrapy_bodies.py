"""A Scrapy spider that only keeps each response, as JSON Lines. It reads no HTML."""

import sys
from pathlib import Path

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess

urls_file, output = sys.argv[1:]


class Bodies(Spider):
    name = "bodies"

    async def start(self):
        for url in Path(urls_file).read_text().split():
            yield Request(url)

    def parse(self, response):
        headers = dict(response.headers.to_unicode_dict())
        yield {"url": response.url, "status": response.status, "headers": headers, "body": response.text}


process = CrawlerProcess(
    {
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
        "HTTPPROXY_ENABLED": False,
        "ROBOTSTXT_OBEY": True,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 16,
        "DOWNLOAD_DELAY": 0,
        "LOG_LEVEL": "WARNING",
        "FEEDS": {output: {"format": "jsonlines", "overwrite": True}},
    }
)
process.crawl(Bodies)
process.start()
