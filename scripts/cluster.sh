#!/usr/bin/env bash
# Runs a cluster with the module in the foreground, on loopback. Half of the nodes are replicas.
#
# Usage: scripts/cluster.sh LIBRARY DATA_DIRECTORY PORT...
set -euo pipefail

library=$1 data_directory=$2 ports=("${@:3}")
# The path must be absolute: a server changes to its data directory before it loads modules.
[[ $library == /* ]] || library=$PWD/$library

pids=()
# A replica ignores SIGTERM while it writes its first AOF, so the signal repeats until the process exits.
stop_nodes() {
  for pid in "${pids[@]}"; do
    while kill "$pid" 2>/dev/null; do sleep 0.1; done
  done
}
trap stop_nodes EXIT
trap 'exit' INT TERM

cluster_info_contains() { [[ $(redis-cli -p "$1" cluster info) == *"$2"* ]]; }

for port in "${ports[@]}"; do
  log=$data_directory/$port/server.log
  mkdir -p "$data_directory/$port"
  # Truncate the log, so that the loop below cannot match a line of a previous run.
  : >"$log"
  "${REDIS_SERVER:-redis-server}" --bind 127.0.0.1 --port "$port" --dir "$data_directory/$port" \
    --cluster-enabled yes --cluster-node-timeout 5000 --appendonly yes \
    --loadmodule "$library" >>"$log" 2>&1 &
  pids+=($!)
  until grep -q 'Ready to accept connections' "$log"; do
    if ! kill -0 $! 2>/dev/null; then
      tail -n 3 "$log" >&2
      echo "The node on port $port failed to start. If the port is in use, try CLUSTER_PORT=7101." >&2
      exit 1
    fi
    sleep 0.05
  done
done

if cluster_info_contains "${ports[0]}" cluster_slots_assigned:0; then
  redis-cli --cluster create "${ports[@]/#/127.0.0.1:}" --cluster-replicas 1 --cluster-yes
fi
for port in "${ports[@]}"; do
  until cluster_info_contains "$port" cluster_state:ok; do sleep 0.1; done
done

echo "The cluster is ready, with its data in $data_directory. Ctrl-C stops it. Try: redis-cli -c -p ${ports[0]}"
wait
