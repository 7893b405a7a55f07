#!/usr/bin/env bash
# Runs every linter. `make lint` installs them first.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/target/tools/lint/bin:$PATH

run_check() {
  echo "$*"
  "$@"
}

run_check cargo fmt --all --check
# `--all-targets` excludes the test targets that have `test = false`.
run_check cargo clippy --locked --workspace --all-targets --test '*' -- -D warnings

run_check ruff check
run_check ruff format --check
# Tests need no annotations, and redis-py lacks some, such as those of execute_command.
mypy=(mypy --strict --allow-untyped-calls)
run_check "${mypy[@]}" --exclude '^(tests|target|fuzz|data|dist|examples|clients)/' .
# The benchmark imports the tests' servers.py, which has no annotations.
MYPYPATH=clients/python/tests run_check "${mypy[@]}" --follow-imports silent \
  --python-executable target/tools/python-package/bin/python clients/python/{src,benches} examples

PATH=$PWD/clients/node/node_modules/.bin:$PATH
run_check oxlint --deny-warnings clients/node tests
run_check oxfmt --check clients/node/{src,tests,benches}
run_check tsc --project clients/node

run_check shellcheck .ci/run scripts/*.sh scripts/*/*.sh
