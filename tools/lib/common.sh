# What the scripts in tools/ share.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache_home=${XDG_CACHE_HOME:-$HOME/.cache}/memfeed

# The exit status that Meson reads as "skipped".
readonly unavailable=77

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

# die STATUS MESSAGE...
die() {
  say "${@:2}"
  exit "$1"
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# configure BUILD OPTION...: sets a build folder up, or gives an existing one these options.
configure() {
  if [ -f "$1/build.ninja" ]; then set -- --reconfigure "$@"; fi
  (cd "$root" && meson setup "$@")
}
