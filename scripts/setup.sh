#!/usr/bin/env bash
# Installs the named dependencies if they are missing.
# System packages come from apt or Homebrew; other tools are installed under target/tools.
#
# Usage: scripts/setup.sh DEPENDENCY...    (the names are listed at the end of this file)
set -euo pipefail
cd "$(dirname "$0")/.."

readonly TOOLS=$PWD/target/tools
readonly MIN_RUST_VERSION=1.100 MIN_NODE_VERSION=26

log_message() { echo "setup: $*" >&2; }
die() { log_message "$@"; exit 1; }
has_command() { command -v "$1" >/dev/null; }

# require_version PRODUCT COMMAND MIN_VERSION INSTALL_HINT
# Exits unless the first number that `COMMAND --version` prints is at least MIN_VERSION.
require_version() {
  local product=$1 command=$2 min_version=$3 install_hint=$4
  local requirement="$product $min_version or later is required"
  has_command "$command" || die "$requirement, but $command is not on PATH: $install_hint"
  [[ $("$command" --version) =~ [0-9]+(\.[0-9]+)+ ]] || die "\`$command --version\` printed no version"
  local version=${BASH_REMATCH[0]}
  printf '%s\n' "$min_version" "$version" | sort --version-sort --check=quiet ||
    die "$requirement, but $command is $version: $install_hint"
}

run_as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_system_package DESCRIPTION DEBIAN_PACKAGE HOMEBREW_FORMULA
install_system_package() {
  local description=$1 debian=$2 homebrew=$3
  if has_command apt-get && { ((EUID == 0)) || has_command sudo; }; then
    log_message "$description is missing: running apt-get install $debian"
    # `apt-get update` fails if any source is unreachable, even one that the package does not use.
    [[ -n ${apt_updated-} ]] || run_as_root apt-get update -qq >&2 || true
    apt_updated=yes
    run_as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends "$debian" >&2 && return
  elif has_command brew; then
    log_message "$description is missing: running brew install $homebrew"
    brew install "$homebrew" >&2 && return
  fi
  die "please install $description (Debian: $debian; Homebrew: $homebrew), then try again"
}

# ensure_command NAME DEBIAN_PACKAGE HOMEBREW_FORMULA
ensure_command() { has_command "$1" || install_system_package "$@"; }

# install_tool NAME INSTALLER PACKAGE...
# Runs `INSTALLER DIRECTORY PACKAGE...`, unless it has already succeeded for these packages.
install_tool() {
  local dir=$TOOLS/$1 installer=$2
  shift 2
  [[ -f $dir/installed && $(<"$dir/installed") == "$*" ]] && return
  log_message "installing $* in ${dir#"$PWD"/}"
  rm -rf "$dir"
  mkdir -p "$TOOLS"
  "$installer" "$dir" "$@" >&2
  echo "$*" >"$dir/installed"
}

install_from_pypi() {
  ensure_command python3 python3 python
  python3 -c 'import ensurepip' 2>/dev/null || install_system_package "Python's venv" python3-venv python
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
}

install_from_npm() {
  npm install --silent --no-audit --no-fund --prefix "$@"
}

install_from_crates_io() { cargo install --quiet --locked --root "$@"; }

install_from_conda_forge() {
  has_command micromamba || die "please install micromamba, which fetches ${*:2}, then try again"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# install_from_debian DIRECTORY ARCHITECTURE PACKAGE...
# Extracts the packages and their dependencies into DIRECTORY. Changes no system package or service.
install_from_debian() {
  has_command apt-get || die "${*:3} is installed with apt, which requires a Debian-based system"
  local state=$1/apt package
  local apt=(apt-get -qq -o "APT::Architecture=$2" -o "APT::Architectures=$2"
    -o "Dir::State=$state" -o "Dir::State::status=/dev/null" -o "Dir::Cache=$state"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
  mkdir -p "$state"/{lists,archives}/partial
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${@:3}"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$1"; done
  rm -r "$state"
}

# Searches the usual libclang paths of bindgen, which the redis-module crate runs.
has_libclang() {
  [[ -n ${LIBCLANG_PATH-} ]] && return
  local pattern
  for pattern in /usr/{,local/}lib{,64}/{,'*/','llvm*/lib/'}'libclang'{,'-[0-9]*'}'.so*'; do
    compgen -G "$pattern" >/dev/null && return
  done
  # Apple's command line tools include it.
  has_command xcode-select && xcode-select --print-path >/dev/null
}

ensure_build_tools() {
  require_version Rust rustc "$MIN_RUST_VERSION" "install or update it with rustup"
  ensure_command cc build-essential gcc
  has_libclang || install_system_package libclang libclang-dev llvm
}

ensure_server() {
  if [[ -n ${REDIS_SERVER-} ]]; then
    has_command "$REDIS_SERVER" || die "REDIS_SERVER=$REDIS_SERVER is not an executable"
  elif ! has_command redis-server; then
    install_system_package redis-server redis-server redis
    # Debian's package starts a service on port 6379, the default port of `make run`.
    if has_command apt-get && [[ -d /run/systemd/system ]]; then
      log_message "disabling the package's service: systemctl disable --now redis-server"
      run_as_root systemctl disable --now redis-server
    fi
  fi
}

ensure_aarch64_redis() {
  ensure_command qemu-aarch64 qemu-user qemu
  install_tool aarch64-redis install_from_debian arm64 redis-server
}

require_node() { require_version Node.js node "$MIN_NODE_VERSION" "install it from nodejs.org"; }

# install_node_tool NAME PACKAGE...
install_node_tool() {
  require_node
  install_tool "$1" install_from_npm "${@:2}"
}

# Node resolves packages only in a file's ancestor directories, so these are not under target/tools.
install_node_package_dependencies() {
  require_node
  local stamp=clients/node/node_modules/.installed
  [[ $stamp -nt clients/node/package.json ]] && return
  log_message "installing the dependencies of clients/node"
  install_from_npm clients/node >&2
  touch "$stamp"
}

ensure_linters() {
  cargo fmt --version &>/dev/null || rustup component add rustfmt
  cargo clippy --version &>/dev/null || rustup component add clippy
  ensure_command shellcheck shellcheck shellcheck
  # mypy reads the types of the libraries that the scripts and examples import.
  install_tool lint install_from_pypi ruff==0.17.9 mypy==2.5.0 "$REDIS_PY" "$MATPLOTLIB"
}

readonly REDIS_PY=redis==8.2.1 MATPLOTLIB=matplotlib==3.11.2 NODE_REDIS=redis@6.4.0

for dependency in "$@"; do
  case $dependency in
    build) ensure_build_tools ;;
    server) ensure_server ;;
    lint) ensure_linters ;;
    redis-cli) ensure_command redis-cli redis-tools redis ;;
    shasum) ensure_command shasum perl perl ;;
    readelf) ensure_command readelf binutils binutils ;;
    zigbuild) install_tool "$dependency" install_from_pypi cargo-zigbuild==0.25.1 ziglang==0.17.1 ;;
    rust-std-*) rustup target add "${dependency#rust-std-}-unknown-linux-gnu" ;;
    aarch64-redis) ensure_aarch64_redis ;;
    redis-py) install_tool "$dependency" install_from_pypi "$REDIS_PY" ;;
    node-redis) install_node_tool "$dependency" "$NODE_REDIS" ;;
    node-clients) install_node_tool "$dependency" "$NODE_REDIS" ioredis@6.2.0 ;;
    node-package) install_node_package_dependencies ;;
    python-build) install_tool "$dependency" install_from_pypi build==1.6.1 ;;
    python-package)
      install_tool "$dependency" install_from_pypi "$REDIS_PY" hiredis==3.5.0 click==8.5.1 tqdm==4.70.2 \
        types-tqdm==4.70.0.20270102 pytest==9.2.0 limits==5.8.0 flask-limiter==4.1.1 slowapi==0.1.10 \
        fastapi==0.171.0 httpx==0.29.0 scrapy==2.20.0 ;;
    redis-exporter) install_tool "$dependency" install_from_debian "$(dpkg --print-architecture)" prometheus-redis-exporter ;;
    nginx)
      install_tool "$dependency" install_from_debian "$(dpkg --print-architecture)" nginx libnginx-mod-http-lua \
        lua-nginx-redis ;;
    matplotlib) install_tool "$dependency" install_from_pypi "$MATPLOTLIB" "$REDIS_PY" ;;
    cargo-fuzz) ensure_command c++ g++ gcc; install_tool "$dependency" install_from_crates_io cargo-fuzz@0.13.2 ;;
    redis-[0-9]*) install_tool "$dependency" install_from_conda_forge "redis-server=${dependency#*-}" ;;
    valkey-[0-9]*) install_tool "$dependency" install_from_conda_forge "valkey-server=${dependency#*-}" ;;
    *) die "unknown dependency: $dependency" ;;
  esac
done
