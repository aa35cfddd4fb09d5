#!/bin/bash
# The command line, `memfeed run`, and the installed command.
# shellcheck disable=SC2016

test_help_has_examples_and_the_manual_has_every_option() {
  for subcommand in "" run doctor trace report; do
    exits 0 "$memfeed" $subcommand --help
    has out Example
    while read -r option; do
      has "$here/../../cli/memfeed.1" "${option//-/\\-}"
      has "$here/../../docs/command.md" "$option"
    done < <(grep -oE -- '--[a-z-]+' out)
  done
  exits 0 "$memfeed" --version
  grep -qE '^memfeed [0-9]+\.[0-9]+\.[0-9]+$' out
}

test_bad_usage_exits_2() {
  for words in "" frobnicate run "run --" "run --frobnicate true" "trace true" "trace -o" report; do
    # shellcheck disable=SC2086
    exits 2 "$memfeed" $words
    [ -s err ]
    [ ! -s out ]
  done
}

test_arguments_and_streams_are_the_programs_own() {
  local words=("" "a b" "[a,b]" -- --help ++ '$HOME' $'\xff\n' -o)
  for launch in "run --" run "trace -o t.json --" "trace -o t.json"; do
    # shellcheck disable=SC2086
    exits 0 "$memfeed" $launch printf '<%s>' "${words[@]}"
    same "$(<out)" "$(printf '<%s>' "${words[@]}")"
  done
  same "$(echo in | "$memfeed" run cat 2>&1)" in
}

test_status_and_signals_are_the_programs_own() {
  touch not-executable
  for launch in run "trace -o t.json"; do
    read -ra command <<<"$launch --"
    command=("$memfeed" "${command[@]}")
    exits 42 "${command[@]}" sh -c 'exit 42'
    exits 127 "${command[@]}" no-such-program
    has err no-such-program
    exits 126 "${command[@]}" ./not-executable
    same "$(perl -e 'system @ARGV; print $? & 127' "${command[@]}" sh -c 'kill -USR1 $$')" 10

    local with_signals=(env --ignore-signal="INT,CHLD" --block-signal=USR2)
    same "$("${with_signals[@]}" "${command[@]}" grep -E '^Sig(Blk|Ign)' /proc/self/status)" \
      "$("${with_signals[@]}" grep -E '^Sig(Blk|Ign)' /proc/self/status)"

    rm -f ready
    "${command[@]}" sh -c 'trap "exit 7" TERM; touch ready; while :; do sleep 0.05; done' &
    eventually test -e ready
    kill $!
    exits 7 wait $!
  done
}

test_the_users_preload_stays() {
  exits 0 env LD_PRELOAD=libjemalloc.so.2 "$memfeed" run cat /proc/self/maps
  has out libjemalloc
  has out libmemfeed.so
}

test_a_bad_setting_stops_the_launch() {
  exits 125 env MEMFEED_MAX_BYTES=lots "$memfeed" run touch ran
  has err MEMFEED_MAX_BYTES=lots
  [ ! -e ran ]
}

# Where there is a device, test/mpi covers the other case.
test_a_job_that_cannot_cache_runs_as_it_would_have_and_says_why_once() {
  exits 0 env MEMFEED_CACHE=off "$memfeed" run --cache-verbs env
  same "$(grep -v '^_=' out)" "$(env MEMFEED_CACHE=off env | grep -v '^_=')"
  same "$(grep -c 'nothing is cached.*MEMFEED_CACHE' err) $(wc -l <err)" "1 1"
  exits 0 env MEMFEED_CACHE=off OMPI_COMM_WORLD_LOCAL_RANK=1 "$memfeed" run --cache-verbs true
  [ ! -s err ]
}

test_a_missing_device_is_named() {
  [ ! -e /dev/infiniband ] || skip "there is a device"
  exits 0 "$memfeed" run --cache-verbs env
  has err "no RDMA device"
  lacks out UCX_MEM_EVENTS
}

test_stats_give_each_cache_users_totals() {
  exits 0 env MEMFEED_MAX_REGIONS=2 MEMFEED_MAX_BYTES=2M PMI_RANK=5 \
    "$memfeed" run --stats sh -c 'env true; exec "$0" workload' "$subject"
  has err "rank 5"
  has err "180 hits, 25 misses"
  has err "25 registrations, 3 evictions, 20 invalidations, 0 freed in flight"
  has err "2 MiB"
  same "$(wc -l <err) $(wc -c <out)" "3 0"
  exits 0 "$memfeed" run --stats ls # which closes stderr as it exits
  has err "no cache was used"
}

test_diagnose_names_who_acquired_and_who_freed() {
  needs_stacks
  exits 0 "$memfeed" run --diagnose --stats "$subject" in-flight
  has err "1 freed in flight"
  same "$(grep -A1 'acquired by' err | grep -c "discard_quarter.*$(line acquirer)")" 1
  sed -n '/freed by.*madvise of 64 KiB/,$p' err >freed
  has freed "$(line freer)"
  lacks freed "$(line acquirer)"
}

test_discarding_another_part_of_the_region_is_no_fault() {
  needs_stacks
  exits 0 "$memfeed" run --diagnose --stats "$subject" beside-flight
  has err "1 invalidations, 0 freed in flight"
  lacks err "freed by"
}

test_an_install_works_after_a_move_to_an_awkward_place() {
  exits 0 meson install -C "${memfeed%/cli/*}" --no-rebuild --destdir "$PWD/stage"
  local installed moved="$PWD/a b:c"
  installed=$(find stage -type f -name memfeed)
  mv "${installed%/*/*}" "$moved"
  memfeed=$(find "$moved" -type f -name memfeed)
  [ -s "$moved/share/man/man1/memfeed.1" ]
  export TMPDIR=$PWD
  exits 0 "$memfeed" run --stats sh -c 'cd /; cat /proc/self/maps'
  same "$(grep libmemfeed out | grep -vcF "$moved")" 0
  has out libmemfeed-agent.so
  lacks err "cannot be preloaded"
  exits 0 "$memfeed" doctor --json
  holds out '.ways[] | select(.name == "dlclose") | .outcome != "unavailable"'

  chmod 777 "memfeed-$UID"
  exits 125 "$memfeed" run true
  has err "not yours alone"
}

# shellcheck source=test/cli/harness.sh
. "$(dirname "$0")/harness.sh"
