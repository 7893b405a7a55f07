"""`examples/nginx`, on Debian's nginx packages as extracted by `scripts/setup.sh nginx`."""

import math
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from servers import HOST, PROJECT_DIRECTORY, Server, find_free_port, wait_until

EXAMPLE_DIRECTORY = PROJECT_DIRECTORY / "examples/nginx"
NGINX_ROOT = PROJECT_DIRECTORY / "target/tools/nginx"
KEY = f"rl:web:{HOST}"


def start_nginx(directory, port, redis_port, upstream_port, on_error):
    config = (EXAMPLE_DIRECTORY / "nginx.conf").read_text()
    temporary_paths = "".join(
        f"{name}_temp_path {directory};"
        for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    for old, new in {
        "/usr/lib/nginx": f"{NGINX_ROOT}/usr/lib/nginx",
        ":8080": f":{port}",
        ":8000": f":{upstream_port}",
        "port = 6379": f"port = {redis_port}",
        '"deny"': f'"{on_error}"',
        "http {": "http { access_log off; " + temporary_paths,
    }.items():
        assert old in config
        config = config.replace(old, new)
    (directory / "nginx.conf").write_text(config)
    directives = f"daemon off; master_process off; pid {directory}/pid; error_log stderr;"
    command = [NGINX_ROOT / "usr/sbin/nginx", "-e", "stderr", "-g", directives]
    command += ["-p", EXAMPLE_DIRECTORY, "-c", directory / "nginx.conf"]
    environment = {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, NGINX_ROOT.glob("**/lib/*-linux-gnu"))),
        "LUA_PATH": f"{NGINX_ROOT}/usr/share/lua/5.1/?.lua;;",
    }
    return subprocess.Popen(command, env=environment)


@pytest.fixture
def site(request, tmp_path):
    upstream_paths, may_respond = [], threading.Event()
    may_respond.set()

    class UpstreamHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            upstream_paths.append(self.path)
            may_respond.wait()
            self.send_response(200)
            self.end_headers()

    def send_request():
        with closing(HTTPConnection(HOST, port)) as connection:
            connection.request("GET", "/")
            return connection.getresponse()

    def is_listening():
        assert nginx.poll() is None
        with socket.socket() as connection:
            return connection.connect_ex((HOST, port)) == 0

    definitions = Path(tmp_path, "definitions.conf")
    definitions.write_text((EXAMPLE_DIRECTORY / "definitions.conf").read_text())
    port, on_error = find_free_port(), getattr(request, "param", "deny")
    with (
        Server(module_args=f"definitions-file {definitions}") as server,
        ThreadingHTTPServer((HOST, 0), UpstreamHandler) as upstream,
        start_nginx(tmp_path, port, server.port, upstream.server_port, on_error) as nginx,
    ):
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        try:
            wait_until(is_listening)
            yield SimpleNamespace(
                server=server,
                definitions=definitions,
                send_request=send_request,
                upstream_paths=upstream_paths,
                may_respond=may_respond,
            )
        finally:
            may_respond.set()
            nginx.terminate()
            upstream.shutdown()


def test_the_policy_is_enforced_and_follows_a_reload(site):
    def get_retry_after():
        info = site.server.client.execute_command("RL.PEEK", KEY, "POLICY", "web", "WITHINFO")
        return math.ceil(info[2] / 1000)

    assert [site.send_request().status for _ in range(60)] == [200] * 60
    maximum, response, minimum = get_retry_after(), site.send_request(), get_retry_after()
    assert (response.status, len(site.upstream_paths)) == (429, 60)
    assert 0 < minimum <= int(response.headers["Retry-After"]) <= maximum

    site.definitions.write_text("policy web 1m 100\n")
    site.server.client.execute_command("BLOOMGATE.RELOAD")
    assert site.send_request().headers["RateLimit"].startswith('"default";r=39;')


def test_a_slot_is_held_until_the_response(site):
    site.may_respond.clear()
    with ThreadPoolExecutor(8) as pool:
        requests = [pool.submit(site.send_request) for _ in range(8)]
        wait_until(lambda: len(site.upstream_paths) == 8)
        status = site.send_request().status
        site.may_respond.set()
    assert [request.result().status for request in requests] + [status] == [200] * 8 + [429]
    wait_until(lambda: site.server.client.execute_command("RL.PEEK", KEY, "CONCURRENT", 1), 20)


@pytest.mark.parametrize(("site", "status"), [("allow", 200), ("deny", 503)], indirect=["site"])
def test_on_error_applies_only_to_an_unavailable_server(site, status):
    site.server.client.set(KEY, "another type")
    assert site.send_request().status == 500
    site.server.client.config_set("maxmemory", 1)
    assert site.send_request().status == status
    site.server.stop()
    assert site.send_request().status == status
