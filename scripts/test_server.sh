#!/usr/bin/env bash
# Runs the server tests on REDIS_SERVER. Further arguments go to the test runner.
#
# A test with a prerequisite is marked `#[ignore = "<reason>"]`, with a reason from `is_satisfied`.
# The first run reports all such tests as ignored. The second runs those whose prerequisite is met.
set -euo pipefail
cd "$(dirname "$0")/.."

server=$(command -v "${REDIS_SERVER:-redis-server}")
version_output=$("$server" --version)
[[ $version_output =~ v=([0-9]+)\.([0-9]+) ]]
version=$((BASH_REMATCH[1] * 100 + BASH_REMATCH[2]))
redis_version=0
[[ $version_output != Redis* ]] || redis_version=$version

# Succeeds if the prerequisite that the ignore reason $1 names is met. Exits on an unknown reason.
is_satisfied() {
  case $1 in
    "needs Redis 7.0 or Valkey") ((version >= 700)) ;;
    "needs Redis 7.4 or Valkey") ((version >= 704)) ;;
    "needs Redis 8.2") ((redis_version >= 802)) ;;
    "needs Redis 8.4 or Valkey 9") ((redis_version >= 804 || version >= 900)) ;;
    "needs PEER_BLOOM and Redis 8.2") [[ -n ${PEER_BLOOM-} ]] && ((redis_version >= 802)) ;;
    "needs PEER_CELL") [[ -n ${PEER_CELL-} ]] ;;
    # Defrag needs the server's patched jemalloc. Debian's build links the system jemalloc.
    "needs a server with bundled jemalloc") [[ $version_output == *jemalloc* && $(ldd "$server") != *jemalloc* ]] ;;
    *)
      echo "$0: test $test_name has an unknown ignore reason: \"$1\"" >&2
      exit 1
      ;;
  esac
}

run_tests() { cargo test --locked --test server -- "$@"; }

# With --bench the runner executes no test, and prints "test <name> ... ignored, <reason>" for each.
report=$(run_tests --bench --format pretty --color never "$@")
ignored_names=$(run_tests --list --ignored --format terse "$@" | sed -n 's/: test$//p')
selected_names=()
skip_options=()
for test_name in $ignored_names; do
  if is_satisfied "$(sed -n "s/^test $test_name .*\.\.\. ignored, //p" <<<"$report")"; then
    selected_names+=("$test_name")
  else
    skip_options+=("--skip=$test_name")
  fi
done

run_tests "$@"
((${#selected_names[@]} == 0)) ||
  run_tests --ignored --exact "$@" "${selected_names[@]}" ${skip_options[@]+"${skip_options[@]}"}
