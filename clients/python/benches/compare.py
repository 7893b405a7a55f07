"""Compares the package with `limits` and, given PEER_BLOOM, with RedisBloom.

Arguments select comparisons: allow, contains_many, load. By default all run.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import limits
import redis
import redis.asyncio
from bloomgate import BloomFilter
from bloomgate.asyncio import RateLimiter
from servers import HOST, Server

ROUND_COUNT = 5
CALLS_IN_FLIGHT = 500
DECISION_COUNT = 20_000
LOOKUP_COUNT = 1000
LINE_COUNT = 10_000_000
ITEMS_PER_MADD = 1000
KEYS = [f"user:{index}" for index in range(10_000)]

Workload = tuple[Server, Callable[[], object]]


def create_items(start: int, count: int) -> list[str]:
    return [f"item:{index:011}" for index in range(start, start + count)]


def get_cpu_seconds(server: Server) -> float:
    """The CPU time of `server`, this process and its finished children."""
    info = server.client.info("cpu")
    return float(info["used_cpu_sys"] + info["used_cpu_user"] + sum(os.times()[:4]))


def compare_workloads(
    name: str, count: int, *workloads: Workload, rounds: int = ROUND_COUNT
) -> None:
    """Print the median of alternating rounds."""
    samples: list[list[tuple[float, float]]] = [[], []]
    for _ in range(rounds):
        for workload_samples, (server, run) in zip(samples, workloads, strict=True):
            start_cpu, start_time = get_cpu_seconds(server), time.perf_counter()
            run()
            wall_time = time.perf_counter() - start_time
            workload_samples.append((wall_time, get_cpu_seconds(server) - start_cpu))
    (wall, cpu), (peer_wall, peer_cpu) = (
        map(statistics.median, zip(*s, strict=True)) for s in samples
    )
    rates = f"{count / wall:.0f}/s against {count / peer_wall:.0f}/s"
    print(f"{name}: {rates}, {peer_wall / wall:.2f}x (by CPU time {peer_cpu / cpu:.2f}x)")


def compare_decisions(server: Server) -> None:
    async def run_decisions(decide: Callable[[str], Awaitable[object]]) -> None:
        server.client.flushall()
        indexes = iter(range(DECISION_COUNT))

        async def run_worker() -> None:
            for index in indexes:
                assert await decide(KEYS[index % len(KEYS)])

        await asyncio.gather(*(run_worker() for _ in range(CALLS_IN_FLIGHT)))

    limiter = RateLimiter(redis.asyncio.Redis(host=HOST, port=server.port), rules="1m 100")
    storage = limits.aio.storage.RedisStorage(
        f"async+{server.url}", implementation="redispy", max_connections=CALLS_IN_FLIGHT
    )
    window, item = (
        limits.aio.strategies.MovingWindowRateLimiter(storage),
        limits.parse("100/minute"),
    )
    with asyncio.Runner() as runner:
        compare_workloads(
            "allow, 500 in flight, against the moving window of limits",
            DECISION_COUNT,
            (server, lambda: runner.run(run_decisions(limiter.allow))),
            (server, lambda: runner.run(run_decisions(lambda key: window.hit(item, key)))),
        )


def compare_lookups(server: Server, peer_server: Server) -> None:
    client, peer = (redis.Redis(HOST, s.port) for s in (server, peer_server))
    for commands in (client.bf(), peer.bf()):
        commands.reserve("seen", 0.01, 100_000)
        commands.madd("seen", *create_items(0, 100_000))
    # Half of them are present.
    candidates = create_items(99_750, 500)
    seen, peer_commands = BloomFilter(client, "seen"), peer.bf()

    def run_lookups(look_up: Callable[[], Sequence[int]]) -> None:
        for _ in range(LOOKUP_COUNT):
            assert look_up()[0]

    compare_workloads(
        "contains_many of 500, against bf().mexists on RedisBloom",
        LOOKUP_COUNT,
        (server, lambda: run_lookups(lambda: seen.contains_many(candidates))),
        (peer_server, lambda: run_lookups(lambda: peer_commands.mexists("seen", *candidates))),
    )


def compare_loads(server: Server, peer_server: Server, directory: Path) -> None:
    """Neither side is told the item count. The peer's commands are encoded beforehand."""
    text_path, commands_path = directory / "items.txt", directory / "commands.resp"
    with text_path.open("w") as text, commands_path.open("wb") as commands:
        encoder = redis.Connection()
        for start in range(0, LINE_COUNT, ITEMS_PER_MADD):
            items = create_items(start, ITEMS_PER_MADD)
            text.write("\n".join(items) + "\n")
            commands.writelines(encoder.pack_command("BF.MADD", "loaded", *items))

    def run_load(target: Server, command: list[str], input_path: Path) -> None:
        target.client.delete("loaded")
        with input_path.open("rb") as file:
            subprocess.run(command, stdin=file, check=True, capture_output=True)
        assert target.client.bf().card("loaded") > 0.98 * LINE_COUNT

    load = [sys.executable, "-m", "bloomgate", "load", "loaded", "-", "--url", server.url]
    pipe = ["redis-cli", "-u", peer_server.url, "--pipe"]
    compare_workloads(
        "bloomgate load of 10M lines, against redis-cli --pipe of BF.MADD on RedisBloom",
        LINE_COUNT,
        (server, lambda: run_load(server, load, text_path)),
        (peer_server, lambda: run_load(peer_server, pipe, commands_path)),
        rounds=3,
    )


def main() -> None:
    selected = sys.argv[1:] or ["allow", "contains_many", "load"]
    with Server() as server:
        if "allow" in selected:
            compare_decisions(server)
        if not os.environ.get("PEER_BLOOM"):
            print("contains_many and load: skipped, because PEER_BLOOM is not set")
            return
        peer_module = Path(os.environ["PEER_BLOOM"]).resolve()
        with Server(module=peer_module) as peer_server, tempfile.TemporaryDirectory() as directory:
            if "contains_many" in selected:
                compare_lookups(server, peer_server)
            if "load" in selected:
                compare_loads(server, peer_server, Path(directory))


if __name__ == "__main__":
    main()
