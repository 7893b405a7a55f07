#!/usr/bin/env bash
# Runs a server with the module in the foreground, on loopback.
#
# Usage: scripts/run.sh LIBRARY PORT DATA_DIRECTORY
set -euo pipefail

library=$1 port=$2 data_directory=$3
# The path must be absolute: the server changes to its data directory before it loads modules.
[[ $library == /* ]] || library=$PWD/$library

if [[ ! $port =~ ^[1-9][0-9]{0,4}$ ]] || ((port > 65535)); then
  echo "PORT must be a number from 1 to 65535, got '$port'." >&2
  exit 1
fi

if (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then
  next_port=$((port % 65535 + 1))
  cat >&2 <<MESSAGE
Port $port is in use, perhaps by another \`make run\` or by a Redis that runs as a
system service. Stop that process, or choose another port:

    make run PORT=$next_port
    redis-cli -p $next_port
MESSAGE
  exit 1
fi

mkdir -p "$data_directory"
echo "Starting on 127.0.0.1:$port, with the data in $data_directory. Ctrl-C stops the server."
exec "${REDIS_SERVER:-redis-server}" --bind 127.0.0.1 --port "$port" \
  --dir "$data_directory" --appendonly yes --loadmodule "$library"
