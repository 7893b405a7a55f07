"""Installs each client package outside the checkout, and runs its README's example.

`make test-install` builds the packages first. The git URL has the last commit.
"""

import os
import re
import subprocess
import sys

import pytest
from servers import PROJECT_DIRECTORY

DIST_DIRECTORY = PROJECT_DIRECTORY / "dist"
VERSION = re.search(
    r'^version = "(.*)"',
    (PROJECT_DIRECTORY / "clients/python/pyproject.toml").read_text(),
    re.MULTILINE,
)[1]


@pytest.fixture
def run_command(tmp_path, server):
    def run_in_temporary_directory(*command, **options):
        env = {**os.environ, "REDIS_URL": server.url, "PYTHONPATH": ""}
        options |= {"cwd": tmp_path, "env": env, "text": True, "stdout": subprocess.PIPE}
        process = subprocess.run(command, check=False, **options)
        assert process.returncode == 0, process.stdout
        return process.stdout

    return run_in_temporary_directory


def get_verified_package(name):
    subprocess.run(["shasum", "-c", f"{name}.sha256"], cwd=DIST_DIRECTORY, check=True)
    return DIST_DIRECTORY / name


def read_example(package, language):
    """The README's first block in `language`, and the output that follows it."""
    readme = (PROJECT_DIRECTORY / "clients" / package / "README.md").read_text()
    return re.search(rf"```{language}\n(.*?)```.*?```text\n(.*?)```", readme, re.DOTALL).groups()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package(run_command, tmp_path, source):
    requirement = f"git+{PROJECT_DIRECTORY.as_uri()}#subdirectory=clients/python"
    if source == "wheel":
        requirement = get_verified_package(f"bloomgate-{VERSION}-py3-none-any.whl")
    run_command(sys.executable, "-m", "venv", "venv")
    run_command("venv/bin/pip", "install", "--quiet", requirement)
    code, expected_output = read_example("python", "python")
    assert run_command("venv/bin/python", "-c", code) == expected_output
    output = run_command("venv/bin/bloomgate", "load", "names", "-", input="ada\nbo\n")
    assert output == "Added 2 new items to names\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/bloomgate/py.typed"))


def test_the_node_package(run_command, tmp_path):
    (tmp_path / "package.json").write_text('{"type": "module"}')
    tarball = get_verified_package(f"bloomgate-{VERSION}.tgz")
    run_command("npm", "install", "--no-audit", "--no-fund", tarball, "redis")
    assert not (tmp_path / "node_modules/ioredis").exists()
    code, expected_output = read_example("node", "ts")
    (tmp_path / "example.ts").write_text(code)
    assert run_command("node", "example.ts") == expected_output

    run_command("npm", "install", "--no-audit", "--no-fund", "express", "express-rate-limit")
    script = 'console.log(typeof (await import("bloomgate/express")).createRateLimit)'
    assert run_command("node", "--eval", script) == "function\n"
    tools = PROJECT_DIRECTORY / "clients/node/node_modules"
    options = ["--noEmit", "--strict", "--module", "nodenext", "--typeRoots", tools / "@types"]
    run_command(tools / ".bin/tsc", *options, "--types", "node", "example.ts")
