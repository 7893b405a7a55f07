import gzip
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
import unicodedata
from contextlib import suppress

import pytest
from bloomgate import BloomFilter, ShardedBloomFilter
from bloomgate._cli import main
from click.testing import CliRunner
from servers import PROJECT_DIRECTORY, Server

ITEMS = ["ada@example.org", "José Núñez", "a,b"]
TEXT = "\n".join(ITEMS) + "\n"
CSV = 'id,email\n1,ada@example.org\n2,José Núñez\n3,"a,b"\n'
LARGE_TEXT = "".join(f"item:{index}\n" for index in range(60_000)).encode()


@pytest.fixture
def run_load(tmp_path, monkeypatch):
    # The command runs in this process, whose signal handlers must stay.
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run_command(target, content, *args, name="input", key="seen"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        command = ["load", key, str(tmp_path / name), "--url", target.url, *args]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return run_command


def start_load(target, *args, **options):
    command = [sys.executable, "-m", "bloomgate", "load", "seen", "-", "--url", target.url, *args]
    directory = PROJECT_DIRECTORY / "clients/python/src"
    return subprocess.Popen(command, stdin=subprocess.PIPE, cwd=directory, **options)


@pytest.mark.parametrize("shard_args", [[], ["--shards", "3"]], ids=["one key", "sharded"])
@pytest.mark.parametrize(
    ("content", "args"),
    [
        (TEXT, []),
        (TEXT.rstrip(), []),
        ("\ufeff" + TEXT.replace("\n", "\r\n"), []),
        (TEXT.replace("\n", "\r"), []),
        (TEXT.replace("\n", " \t\n\n  \n ") * 2, []),
        (gzip.compress(TEXT.encode()), []),
        (TEXT.encode("utf-16"), ["--encoding", "utf-16"]),
        (TEXT.encode("cp1252"), ["--encoding", "cp1252"]),
        (unicodedata.normalize("NFD", TEXT), ["--normalize"]),
        (CSV, ["--column", "email"]),
        (("\ufeff" + CSV.replace("\n", "\r\n")) * 2, ["--column", "Email"]),
        ("Export\n\n" + CSV + ",\n\n", ["--column", "email"]),
        ("sep=;\nid; email\n1; ada@example.org\n2;José Núñez\n3;a,b", ["--column", "email"]),
        (
            gzip.compress(b"email\tid\n" + TEXT.replace("\n", "\t1\n").encode()),
            ["--column", "email"],
        ),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_variants_of_a_file_give_the_same_filter(run_load, standalone, content, args, shard_args):
    result = run_load(standalone, content, *args, *shard_args)
    assert (result.exit_code, result.output) == (0, "Added 3 new items to seen\n")
    seen = (ShardedBloomFilter if shard_args else BloomFilter)(standalone.client, "seen")
    assert all(seen.contains_many(ITEMS))
    assert {standalone.client.ttl(key) for key in standalone.list_keys()} == {-1}


@pytest.mark.parametrize("mode_args", [[], ["--replace"], ["--replace", "--shards", "3"]], ids=str)
@pytest.mark.parametrize(
    ("content", "args", "message"),
    [
        (gzip.compress(LARGE_TEXT)[:-2000], [], "gzip data is truncated"),
        (LARGE_TEXT + "café\n".encode("cp1252"), [], "line 60001 is not utf-8 text"),
        (TEXT.encode("utf-16"), [], "--encoding utf-16"),
        ("a\nb\0\n", [], "line 2 is not utf-8 text"),
        ("a\n" + "x" * 2_000_000, [], "line 2 exceeds 1048576 characters"),
        (unicodedata.normalize("NFD", TEXT), [], "line 2 is not in Unicode's NFC form"),
        (TEXT, ["--encoding", "unknown"], "unknown encoding"),
        (CSV, ["--column", "name"], "has the column 'name'. The first line is 'id,email'"),
        ("email,Email\na,b\n", ["--column", "email"], "2 columns named 'email'"),
        (CSV + "4,a,b\n", ["--column", "email"], "line 5 is not valid CSV: it has 3 fields"),
        (CSV + '4,"a\n', ["--column", "email"], "line 5 is not valid CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_input_changes_nothing(run_load, standalone, content, args, message, mode_args):
    BloomFilter(standalone.client, "seen").add("old")
    dump = standalone.client.dump("seen")
    result = run_load(standalone, content, *args, *mode_args)
    assert result.exit_code == 1 and message in result.output
    assert (standalone.list_keys(), standalone.client.dump("seen")) == ([b"seen"], dump)


def test_no_normalize_keeps_the_bytes(run_load, standalone):
    run_load(standalone, "e\u0301", "--no-normalize")
    assert BloomFilter(standalone.client, "seen").contains_many(["e\u0301", "é"]) == [True, False]


def test_conflicting_requests_are_rejected(run_load, standalone):
    BloomFilter(standalone.client, "seen").add("old")
    BloomFilter(standalone.client, "windowed", window="1h").add("old")
    standalone.client.set("string", "value")
    standalone.client.sadd("set", "member")
    dumps = {key: standalone.client.dump(key) for key in standalone.list_keys()}
    for result, message in [
        (run_load(standalone, CSV, name="users.CSV"), "requires --column"),
        (run_load(standalone, "\n \n", "--replace"), "no items"),
        (run_load(standalone, TEXT, "--error-rate", "0.001"), "has error rate 0.01"),
        (run_load(standalone, TEXT, "--shards", "2"), "is not sharded"),
        (run_load(standalone, TEXT, "--replace", key="windowed"), "window of 3600000 ms"),
        (run_load(standalone, TEXT, "--replace", key="string"), "not a sharded filter"),
        (run_load(standalone, TEXT, "--replace", key="set"), "WRONGTYPE"),
    ]:
        assert result.exit_code != 0 and message in result.output
    assert {key: standalone.client.dump(key) for key in standalone.list_keys()} == dumps


@pytest.mark.parametrize("key", ["seen", "{tag}seen", "odd}key"])
def test_a_load_adds_and_replace_keeps_only_the_error_rate(run_load, cluster, key):
    seen = BloomFilter(cluster.client, key)
    run_load(cluster, "A\nCOUNT", "--error-rate", "1e-8", key=key)
    run_load(cluster, "É", "--lower", key=key)
    assert seen.contains_many(["A", "COUNT", "é", "É"]) == [True, True, True, False]
    run_load(cluster, "b", "--replace", key=key)
    assert seen.contains_many(["A", "b"]) == [False, True]
    assert float(cluster.client.execute_command("BF.STATS", key)[3]) == 1e-8
    assert cluster.list_keys() == [key.encode()]


def test_open_sharded_filters_follow_a_replacement(run_load, connect, cluster):
    run_load(cluster, "old", "--shards", "4", "--error-rate", "1e-8")
    reader, writer = (connect(cluster).ShardedBloomFilter("seen") for _ in range(2))
    assert reader.contains("old") and not writer.add("old")
    run_load(cluster, "new", "--shards", "6", "--replace")
    assert writer.add("added")
    run_load(cluster, "extra")
    assert reader.contains_many(["old", "new", "added", "extra"]) == [False, True, True, True]
    assert len(cluster.list_keys()) == 7


@pytest.mark.parametrize(
    ("signal_number", "args"), [(signal.SIGINT, []), (signal.SIGTERM, ["--shards", "3"])]
)
def test_a_signal_leaves_the_old_filter_and_no_temporary_key(standalone, signal_number, args):
    BloomFilter(standalone.client, "seen").add("old")
    has_started, may_continue = threading.Event(), threading.Event()

    def delay_adds(request):
        if b"BF.BULKADD" in request:
            has_started.set()
            may_continue.wait(60)

    standalone.proxies[0].should_drop_reply = delay_adds
    with start_load(standalone, "--replace", *args) as process:
        process.stdin.write(LARGE_TEXT)
        process.stdin.close()
        assert has_started.wait(60)
        assert min(map(standalone.client.ttl, standalone.list_keys()[1:])) > 0
        process.send_signal(signal_number)
        may_continue.set()
        assert process.wait() == 1
    assert (standalone.list_keys(), standalone.client.bf().card("seen")) == ([b"seen"], 1)


def test_a_memory_limit_leaves_the_old_filter(run_load):
    with Server(module_args="max-filter-bytes 32kb") as server:
        BloomFilter(server.client, "seen").add("old")
        result = run_load(server, LARGE_TEXT, "--replace")
        assert result.exit_code == 1 and "max-filter-bytes" in result.output
        assert (server.client.keys(), server.client.bf().card("seen")) == ([b"seen"], 1)


def test_a_lost_reply_of_the_publication_keeps_the_new_shards(run_load, standalone):
    standalone.drop_replies(b"\r\nSET\r\n", 1000)
    assert run_load(standalone, TEXT, "--shards", "3").exit_code == 1
    assert all(ShardedBloomFilter(standalone.client, "seen").contains_many(ITEMS))


def test_a_terminal_shows_progress(standalone):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with start_load(standalone, stderr=terminal) as process:
        os.close(terminal)
        process.communicate(gzip.compress(LARGE_TEXT))
    output = b""
    with open(controller, "rb", buffering=0) as screen, suppress(OSError):
        while data := screen.read(4096):
            output += data
    assert process.returncode == 0 and b"Loading: 100%" in output
    assert standalone.client.bf().card("seen") > 59_000
