#!/usr/bin/env bash
# Packs a built module into dist/: an archive, a .deb on Debian-based systems,
# and a checksum file for each.
#
# Usage: scripts/dist.sh LIBRARY SYSTEM MACHINE [MIN_GLIBC_VERSION]
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

library=$1 system=$2 machine=$3 min_glibc_version=${4-}
get_manifest_field() { sed -n "/^\[package\]/,/^\$/s/^$1 = \"\(.*\)\"/\1/p" Cargo.toml; }
version=$(get_manifest_field version)

staging_directory=$(mktemp -d)
trap 'rm -rf "$staging_directory"' EXIT

write_checksum() {
  (cd dist && shasum --algorithm 256 "$1" >"$1.sha256")
  echo "dist/$1"
}

pack_archive() {
  local name=bloomgate-$version-$system-$machine
  scripts/install.sh "$library" "$staging_directory/$name"
  tar -czf "dist/$name.tar.gz" --owner=0 --group=0 -C "$staging_directory" "$name"
  write_checksum "$name.tar.gz"
}

pack_deb() {
  local -A debian_architectures=([x86_64]=amd64 [aarch64]=arm64)
  local root=$staging_directory/deb architecture=${debian_architectures[$machine]}
  scripts/install.sh "$library" "$root/usr"
  mkdir "$root/DEBIAN"
  cat >"$root/DEBIAN/control" <<CONTROL
Package: bloomgate
Version: $version
Architecture: $architecture
Maintainer: The Bloomgate project
Section: database
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: libc6 (>= $min_glibc_version)
Enhances: redis-server, valkey-server
Description: $(get_manifest_field description)
 To load it, add this line to the server's configuration:
 .
  loadmodule /usr/lib/bloomgate/libbloomgate.so
CONTROL
  # Ubuntu defaults to zstd, which Debian 11 and older cannot unpack.
  dpkg-deb -Zxz --root-owner-group --build "$root" dist >/dev/null
  write_checksum "bloomgate_${version}_$architecture.deb"
}

mkdir -p dist
pack_archive
if [[ -f /etc/debian_version ]]; then
  pack_deb
else
  echo "Skipping the .deb, which requires a Debian-based system."
fi
