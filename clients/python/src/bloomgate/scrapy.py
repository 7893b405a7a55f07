"""A Scrapy dupefilter that is shared between crawlers and persists across runs.

DUPEFILTER_CLASS = "bloomgate.scrapy.BloomDupeFilter"
BLOOMGATE_URL = "redis://127.0.0.1:6379"
BLOOMGATE_KEY = "seen:shop"                          # seen:<the spider's name> by default
BLOOMGATE_OPTIONS = "CAPACITY 1000000 ERROR 0.0001"  # BF.INSERT options for a new filter
"""

from typing import Self

import redis
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter

from . import BloomFilter
from ._connect import DEFAULT_URL, create_client


class BloomDupeFilter(RFPDupeFilter):
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        super().__init__(
            debug=settings.getbool("DUPEFILTER_DEBUG"), fingerprinter=crawler.request_fingerprinter
        )
        assert crawler.spider is not None
        self._client = create_client(settings.get("BLOOMGATE_URL", DEFAULT_URL))
        self._filter = BloomFilter(
            self._client,
            settings.get("BLOOMGATE_KEY", f"seen:{crawler.spider.name}"),
            options=settings.get("BLOOMGATE_OPTIONS", "CAPACITY 1000000 ERROR 0.0001"),
        )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def request_seen(self, request: Request) -> bool:
        try:
            return not self._filter.add(self.fingerprinter.fingerprint(request))
        except (redis.ConnectionError, redis.TimeoutError) as error:
            # The server may have stored the request, and then no other crawler would fetch it.
            self.logger.warning("checking %s in memory, because the add failed: %s", request, error)
            return super().request_seen(request)

    def close(self, reason: str) -> None:
        self._client.close()
