"""Real crawls of a site on loopback, whose pages all link to each other."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from servers import HOST, PROJECT_DIRECTORY

PAGES = [f"/page?a={number}&b=1" for number in range(5)]
SPIDER_SOURCE = """
import scrapy

class Spider(scrapy.Spider):
    name = "site"

    async def start(self):
        yield scrapy.Request(self.start_url, dont_filter=True)

    def parse(self, response):
        yield from response.follow_all(css="a")
"""


@pytest.fixture
def run_crawl(tmp_path):
    """Runs a Scrapy process. Returns the paths that it fetched, except `/`, and its log."""
    fetched_paths = []

    class PageHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched_paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write("".join(f'<a href="{page}">link</a>' for page in PAGES).encode())

    def run_process(deployment, *settings):
        fetched_paths.clear()
        command = [sys.executable, "-m", "scrapy", "runspider", tmp_path / "spider.py"]
        command += ["-a", f"start_url=http://{HOST}:{site.server_port}/"]
        for setting in (
            "DUPEFILTER_CLASS=bloomgate.scrapy.BloomDupeFilter",
            f"BLOOMGATE_URL={deployment.url}",
            "TELNETCONSOLE_ENABLED=0",
            "HTTPPROXY_ENABLED=0",
            *settings,
        ):
            command += ["-s", setting]
        env = {**os.environ, "PYTHONPATH": str(PROJECT_DIRECTORY / "clients/python/src")}
        log = subprocess.run(command, check=True, capture_output=True, text=True, env=env).stderr
        assert fetched_paths[:1] == ["/"], log
        return sorted(fetched_paths[1:]), log

    (tmp_path / "spider.py").write_text(SPIDER_SOURCE)
    with ThreadingHTTPServer((HOST, 0), PageHandler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield run_process
        site.shutdown()


def test_crawls_share_the_filter(run_crawl, cluster):
    pages, log = run_crawl(cluster)
    assert pages == PAGES and "'dupefilter/filtered': 25" in log
    assert cluster.client.execute_command("BF.CARD", "seen:site") == len(PAGES)
    assert run_crawl(cluster)[0] == []


def test_a_lost_reply_loses_no_page(run_crawl, standalone):
    standalone.drop_replies(b"BF.", 3)
    assert sorted(set(run_crawl(standalone)[0])) == PAGES
    assert standalone.dropped_count > 5


def test_a_full_filter_is_an_error(run_crawl, standalone):
    pages, log = run_crawl(standalone, "BLOOMGATE_OPTIONS=CAPACITY 2 ERROR 1e-9 NONSCALING")
    assert len(pages) == 2 and "filter is full" in log
