#!/bin/sh
# Adds the module to a server's command line, and executes the base image's entrypoint.
# BLOOMGATE_ARGS holds the load arguments.
set -euf

bin_directory=$(dirname "$0")

# The base images also start the server if the first argument is an option or a .conf file.
starts_server() {
  case ${1-} in
    -* | *.conf | redis-server | */redis-server | valkey-server | */valkey-server) ;;
    *) return 1 ;;
  esac
  for argument; do
    [ "$argument" != --sentinel ] || return 1
  done
}

# Loading the module twice aborts startup, and CONFIG REWRITE writes `loadmodule` to the configuration file.
loads_module() {
  for argument; do
    case $argument in
      */libbloomgate.so*) return 0 ;;
      *.conf) grep -qsi '^[[:space:]]*loadmodule.*/libbloomgate\.so' -- "$argument" && return 0 ;;
    esac
  done
  return 1
}

if starts_server "$@" && ! loads_module "$@"; then
  # shellcheck disable=SC2086 # The load arguments need word splitting.
  set -- "$@" --loadmodule "${bin_directory%/*}/lib/bloomgate/libbloomgate.so" ${BLOOMGATE_ARGS-}
fi
exec "$bin_directory/base-entrypoint.sh" "$@"
