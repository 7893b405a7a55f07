#!/usr/bin/env bash
# Installs the module and its manual under PREFIX. Every package has this layout.
#
# Usage: scripts/install.sh LIBRARY PREFIX
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

library=$1 prefix=$2
manual_directory=$prefix/share/doc/bloomgate

mkdir -p "$prefix/lib/bloomgate" "$manual_directory/docs"
# The server rejects a module without an execute bit. Unlike `cp`, `install`
# creates a new inode, so a server that has the old library mapped keeps running.
install -m 755 "$library" "$prefix/lib/bloomgate"
install -m 644 ./*.md "$manual_directory"
install -m 644 docs/*.* "$manual_directory/docs"
