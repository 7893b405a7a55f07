#!/usr/bin/env bash
# Runs an aarch64 program under emulation, with the shared libraries in target/tools/aarch64-redis.
#
# Usage: scripts/aarch64/run.sh PROGRAM [ARGUMENT...]
set -euo pipefail

# A child that is forked while another thread holds a lock of GLib's slice allocator would deadlock.
export G_SLICE=always-malloc
# A test's LD_PRELOAD library is built for the host, so it is loaded into qemu and unset for the guest.
exec qemu-aarch64 -L "$(dirname "$0")/../../target/tools/aarch64-redis" -U LD_PRELOAD "$@"
