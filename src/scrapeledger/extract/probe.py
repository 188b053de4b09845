"""Telling a crawl which items a list page has, from a worker, where an extractor that hangs or crashes is ended."""

import pickle
from concurrent.futures import Executor, Future
from functools import lru_cache

from scrapeledger.extract.extractor import Extractor
from scrapeledger.page.page import Page
from scrapeledger.page.worker_process import time_limit


def ask_for_items(executor: Executor, extractor: Extractor, page: Page) -> Future[list[str]]:
    return executor.submit(_item_keys, pickle.dumps(extractor), page)


def _item_keys(pickled: bytes, page: Page) -> list[str]:
    extractor = _unpickled(pickled)
    judge = extractor.judge  # Importing a Python extractor is not the page's time.
    with time_limit(extractor.source.limits.page_seconds):
        return judge.item_keys(page)


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Extractor:
    """Kept, so that it is compiled once and not for each page."""
    extractor: Extractor = pickle.loads(pickled)
    return extractor
