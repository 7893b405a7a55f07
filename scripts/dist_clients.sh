#!/usr/bin/env bash
# Builds the Python wheel and the npm tarball into dist/, and a checksum file for each.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

staging_directory=$(mktemp -d)
trap 'rm -rf "$staging_directory" clients/node/dist' EXIT

target/tools/python-build/bin/python -m build --quiet --wheel --outdir "$staging_directory" clients/python
(cd clients/node && npm pack --loglevel warn --pack-destination "$staging_directory" >&2)

mkdir -p dist
for package in "$staging_directory"/*; do
  name=${package##*/}
  mv "$package" dist
  (cd dist && shasum --algorithm 256 "$name" >"$name.sha256")
  echo "dist/$name"
done
