#!/usr/bin/env bash
# Runs Debian's aarch64 redis-server under emulation. Set REDIS_SERVER to this script.
set -euo pipefail

script_directory=$(dirname "$0")
exec "$script_directory/run.sh" "$script_directory/../../target/tools/aarch64-redis/usr/bin/redis-server" "$@"
