"""Servers on loopback: REDIS_SERVER with the library BLOOMGATE_MODULE."""

import os
import selectors
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
PROJECT_DIRECTORY = Path(__file__).parents[3]
LIBRARY_SUFFIX = "dylib" if sys.platform == "darwin" else "so"
MODULE_PATH = Path(
    os.environ.get("BLOOMGATE_MODULE")
    or PROJECT_DIRECTORY / f"target/release/libbloomgate.{LIBRARY_SUFFIX}"
).resolve()
SERVER_PATH = os.path.abspath(shutil.which(os.environ.get("REDIS_SERVER") or "redis-server"))
CLUSTER_BUS_OFFSET = 10_000


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout} s"
        time.sleep(0.02)
    return result


def find_free_port():
    """A port that is free, as is its cluster bus port. Both are below the ephemeral range."""
    while True:
        port = 12_000 + int.from_bytes(os.urandom(2)) % 10_000
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind((HOST, port))
            second.bind((HOST, port + CLUSTER_BUS_OFFSET))
            return port


class Server:
    def __init__(self, config="", module=MODULE_PATH, module_args="", is_sentinel=False):
        self.port = find_free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self._directory = tempfile.TemporaryDirectory()
        directory = Path(self._directory.name)
        if not is_sentinel:
            config += f'\nloadmodule "{module}" {module_args}\nsave ""\nrepl-diskless-sync-delay 0'
        config = config.format(port=self.port, bus_port=self.port + CLUSTER_BUS_OFFSET)
        (directory / "conf").write_text(f"bind {HOST}\nport {self.port}\nlogfile log\n{config}\n")
        command = [SERVER_PATH, directory / "conf", *["--sentinel"] * is_sentinel]
        self.process = subprocess.Popen(command, cwd=directory)
        self.client = redis.Redis(HOST, self.port, protocol=2, retry=Retry(NoBackoff(), 0))

        def is_ready():
            assert self.process.poll() is None, (directory / "log").read_text()
            with suppress(redis.ConnectionError):
                return self.client.ping()

        wait_until(is_ready)

    def get_call_count(self, command):
        statistics = {k.lower(): v for k, v in self.client.info("commandstats").items()}
        return statistics.get(f"cmdstat_{command.lower()}", {}).get("calls", 0)

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.client.close()
        self._directory.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Proxy(socketserver.ThreadingTCPServer):
    """Forwards to `target_port`, and can close a connection instead of returning a reply."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__((HOST, 0), None)
        self.port = self.server_address[1]
        self.target_port = None
        self.should_drop_reply = lambda request: False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, client, _address):
        with (
            suppress(OSError),
            socket.create_connection((HOST, self.target_port)) as server,
            selectors.DefaultSelector() as selector,
        ):
            for source, destination in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, destination)
            is_dropping = False
            while True:
                for key, _ in selector.select():
                    data = key.fileobj.recv(1 << 20)
                    if not data or (is_dropping and key.fileobj is server):
                        return
                    if key.fileobj is client:
                        is_dropping = is_dropping or self.should_drop_reply(data)
                    key.data.sendall(data)

    def stop(self):
        self.shutdown()
        self.server_close()


class Deployment:
    """A standalone server, a cluster or a Sentinel, whose clients connect through proxies."""

    def __init__(self, topology):
        self.topology = topology
        self.proxies = [Proxy() for _ in range(3 if topology == "cluster" else 1)]
        self.servers = [self._start_server(proxy) for proxy in self.proxies]
        self.port = self.proxies[0].port
        self.url = f"redis://{HOST}:{self.port}"
        self.sentinel = None
        self.client = self.servers[0].client
        if topology == "cluster":
            self._form_cluster()
            self.client = redis.RedisCluster(HOST, self.port, protocol=2)
        if topology == "sentinel":
            self.sentinel = Server(f"sentinel monitor main {HOST} {self.port} 1", is_sentinel=True)

    def _start_server(self, proxy):
        cluster_config = (
            f"cluster-enabled yes\ncluster-announce-ip {HOST}\ncluster-announce-port {proxy.port}\n"
            "cluster-announce-bus-port {bus_port}"
        )
        server = Server(cluster_config if self.topology == "cluster" else "")
        proxy.target_port = server.port
        return server

    def _form_cluster(self):
        for index, server in enumerate(self.servers):
            slots = range(16384 * index // 3, 16384 * (index + 1) // 3)
            server.client.execute_command("CLUSTER ADDSLOTS", *slots)
            server.client.execute_command("CLUSTER SET-CONFIG-EPOCH", index + 1)
        for index, server in enumerate(self.servers):
            server.client.execute_command("CLUSTER MEET", HOST, self.servers[index - 1].port)
        wait_until(
            lambda: all(s.client.cluster("INFO")["cluster_state"] == "ok" for s in self.servers)
        )

    def reset(self):
        self.drop_replies(b"", 0)
        for server in self.servers:
            server.client.flushall()
            server.client.config_resetstat()
            server.client.config_set("maxmemory", 0)

    def drop_replies(self, command, interval):
        """Drop the reply of every `interval`th write that contains `command`."""
        self.dropped_count = write_count = 0

        def should_drop_reply(request):
            nonlocal write_count
            if not interval or command not in request:
                return False
            write_count += 1
            is_dropped = write_count % interval == 1
            self.dropped_count += is_dropped
            return is_dropped

        for proxy in self.proxies:
            proxy.should_drop_reply = should_drop_reply

    def get_call_count(self, command):
        return sum(server.get_call_count(command) for server in self.servers)

    def get_usage(self, key, rule="1h"):
        return 10**9 - self.client.execute_command("RL.PEEK", key, rule, 10**9, "WITHINFO")[1]

    def get_open_call_count(self, key):
        return self.get_usage(key, "CONCURRENT")

    def get_waiter_count(self):
        return sum(server.client.info("clients")["blocked_clients"] for server in self.servers)

    def list_keys(self):
        return sorted(key for server in self.servers for key in server.client.scan_iter())

    def stop(self):
        for service in filter(None, [*self.proxies, *self.servers, self.sentinel]):
            service.stop()
