# Sourced last by each test: runs its test_* functions, each in a new folder, and prints TAP.
# The arguments are the command and the subject program.
# shellcheck shell=bash disable=SC2034

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
memfeed=$(realpath "$1")
subject=$(realpath "$2")
unit=65536
unset "${!MEMFEED_@}" "${!OMPI_@}" "${!PMI@}" "${!SLURM_@}" LD_PRELOAD
unset LD_LIBRARY_PATH MALLOC_PERTURB_ # Meson sets them; the second makes each large malloc slow.

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

skip() {
  echo "$*" >skipped
  exit 0
}

# exits STATUS COMMAND...: leaves the command's output in the files out and err.
exits() {
  local status=0
  "${@:2}" >out 2>err || status=$?
  ((status == $1)) || fail "status $status, not $1, from: ${*:2}" "$(cat out err)"
}

has() { grep -qF -- "$2" "$1" || fail "$1 lacks: $2" "$(head -c 4000 "$1")"; }
lacks() { ! grep -qF -- "$2" "$1" || fail "$1 has: $2" "$(head -c 4000 "$1")"; }
same() { [ "$1" = "$2" ] || fail "got:      $1" "expected: $2"; }

# holds FILE FILTER [JQ_OPTION...]: an empty file, or a filter that selects nothing, fails.
holds() {
  [ "$(jq --null-input "${@:3}" "[inputs | ($2)] | length > 0 and all" "$1")" = true ] ||
    fail "not true of $1: $2"
}

eventually() {
  for _ in {1..600}; do
    "$@" 2>/dev/null && return
    sleep 0.05
  done
  fail "never true: $*"
}

# Prints "subject.cpp:N" for the line with this mark.
line() { echo "subject.cpp:$(grep -n "// line: $1\$" "$here/subject.cpp" | cut -d: -f1)"; }

needs_stacks() { [ -e "${memfeed%/*}/libmemfeed-stacks.so" ] || skip "built without libunwind"; }

needs_sites() {
  [[ $("$memfeed" doctor --json) == *'"sites","works":true'* ]] || skip "libc cannot be patched"
}

# Sets `browser` to a command for a Chromium that can reach only this machine.
needs_browser() {
  command -v chromium >/dev/null || skip "chromium is not on PATH"
  browser=(chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --user-data-dir="$PWD/profile"
    --host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
  ((EUID != 0)) || browser+=(--no-sandbox)
}

# trace_until_killed FILE: the command and the program die together, once the file has their unmap.
trace_until_killed() {
  set -m
  "$memfeed" trace -o "$1" -- "$subject" linger &
  eventually jq --exit-status "any(.name == \"munmap\" and .args.size == 104 * $unit)" "$1"
  kill -KILL -- -$!
  exits 137 wait $!
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mapfile -t tests < <(compgen -A function test_ | grep -e "${3:-}")
echo "1..${#tests[@]}"
for index in "${!tests[@]}"; do
  name=${tests[index]#test_}
  mkdir "$scratch/$name" && cd "$scratch/$name" || exit
  (
    set -e
    "test_$name"
  ) >log 2>&1 </dev/null
  # In a condition, the subshell would ignore set -e.
  # shellcheck disable=SC2181
  if (($? != 0)); then
    echo "not ok $((index + 1)) ${name//_/ }"
    cat log >&2
  else
    echo "ok $((index + 1)) ${name//_/ }$([ ! -e skipped ] || echo " # SKIP $(<skipped)")"
  fi
done
