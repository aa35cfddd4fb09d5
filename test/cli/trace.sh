#!/bin/bash
# `memfeed trace`.
# shellcheck disable=SC2016

# Prints the events of this name and size as one array.
events() { jq --arg name "$2" "map(select(.name == \$name and .args.size == $3 * $unit))" "$1"; }

test_calls_of_threads_and_children_are_recorded() {
  needs_sites
  exits 0 "$memfeed" trace -o t.json -- "$subject" calls
  has err "0 lost"
  read -r pid address <out
  holds t.json '.[0].args.format == 1 and .[-1].args == {lost: 0, status: 0}'
  holds t.json 'all(.[]; (.ts, .pid, .tid | type == "number") and (.ph | IN("i", "X", "C", "M")))'
  holds <(events t.json munmap 101) "length == 1 and (.[0] | .pid == $pid and .tid == $pid and
    .args.start == \"$address\" and .args.cause == \"unmap\" and .args.stack == null)"
  holds <(events t.json mmap 101) 'length == 1'
  holds <(events t.json munmap 102) "length == 1 and .[0].pid == $pid and .[0].tid != $pid"
  holds <(events t.json munmap 103) "length == 1 and .[0].pid != $pid"
  holds <(events t.json munmap 104) "length == 1 and .[0].pid != $pid"
  holds t.json "any(.name == \"munmap\" and .args.size > 1000 * $unit)" # from inside free
  holds t.json '[.[] | select(.name == "process_name").pid] | unique | length == 4'
}

test_stacks_name_lines_after_the_process_is_gone() {
  needs_stacks
  needs_sites
  exits 0 "$memfeed" trace --stacks -o t.json -- "$subject" calls
  for units in 102 103 104; do
    events t.json munmap "$units" | jq --raw-output '.[0].args.stack[]' >stack
    grep -A1 "^inlined_unmap at .*$(line inlined)\$" stack >pair
    has pair "$(line inliner)"
    lacks stack libmemfeed
  done
  jq --raw-output ".[] | select(.name == \"munmap\" and .args.size > 1000 * $unit).args.stack[]" \
    t.json >stack
  has stack "scene::calls() at "
  has stack "$(line free)"
}

test_the_caches_work_is_recorded() {
  exits 0 env MEMFEED_MAX_REGIONS=2 MEMFEED_MAX_BYTES=2M \
    "$memfeed" trace -o t.json -- "$subject" workload
  holds t.json 'map(select(.name == "register" and .dur >= 100)) | length == 25'
  holds t.json 'map(select(.name == "evict")) | length == 3'
  holds t.json 'map(select(.name == "invalidate" and .args.call == "munmap")) | length == 20'
  holds t.json 'map(select(.args.fate == "stale" and .args.hits == 9)) | length == 20'
  holds t.json 'map(select(.name == "cache"))[-1].args == {hits: 180, misses: 25}'
  # The count stands at the time of the last acquire, not at the time that it was read.
  holds t.json '(map(select(.name == "cache"))[-1].ts) < .[-1].ts'
  holds t.json "map(select(.name == \"bytes\"))[-1].args == {pinned: (2 * $unit), limit: 2097152}"
}

test_freed_in_flight_carries_both_stacks() {
  needs_stacks
  exits 0 "$memfeed" trace --diagnose -o t.json -- "$subject" in-flight
  holds t.json '.[] | select(.name == "freed in flight").args |
    any(.acquired_by[]; endswith($acquirer)) and any(.freed_by[]; endswith($freer))' \
    --arg acquirer "$(line acquirer)" --arg freer "$(line freer)"
}

test_the_program_sees_no_difference() {
  needs_stacks
  exits 0 "$memfeed" trace --stacks -o t.json -- "$subject" surroundings
  same "$(<out)" "$("$subject" surroundings)"
}

test_nothing_is_lost_or_stuck_among_threads_signals_dlclose_and_fork() {
  needs_stacks
  exits 0 timeout 60 "$memfeed" trace --stacks -o t.json -- \
    "$subject" storm "${memfeed%/*}/libmemfeed-scratch.so"
  has err "; 0 lost"
  same "$(grep -c "\"madvise\".*\"size\":$((106 * unit))," t.json)" "$(<out)"
  same "$(grep -c "\"munmap\".*\"size\":$((104 * unit))," t.json)" 30
  has t.json '"scene::discard(int) at '
}

test_lost_events_are_counted() {
  exits 0 "$memfeed" trace -o t.json -- "$subject" overflow
  local kept
  kept=$(events t.json madvise 105 | jq length)
  ((kept < 20000))
  holds t.json ".[-1].args.lost == 20000 - $kept"
  holds t.json "map(select(.name == \"lost\"))[-1].args.events == 20000 - $kept"
  lacks err "; 0 lost"
  exits 0 "$memfeed" report t.json
  has out "events were lost"
}

test_a_producer_that_dies_halfway_costs_only_its_own_event() {
  exits 0 "$memfeed" trace -o t.json -- "$subject" abandon-slot
  has err "; 1 lost"
  holds <(events t.json madvise 107) 'length == 10000'
}

test_a_crash_leaves_every_event() {
  ulimit -c 0
  exits 139 "$memfeed" trace -o t.json -- "$subject" crash
  holds <(events t.json munmap 104) 'length == 1'
  holds t.json '.[-1].args.signal == 11'
}

test_killing_the_whole_group_leaves_whole_json() {
  trace_until_killed t.json
  holds <(events t.json munmap 104) 'length == 1'
  exits 0 "$memfeed" report t.json
  has out "t.json is cut off"
}

test_a_disk_that_fills_leaves_whole_json() {
  exits 125 "$memfeed" trace -o t.json \
    sh -c 'prlimit --pid $PPID --fsize=9000; sleep 0.1; exec "$0" workload' "$subject"
  has err "the trace ends here"
  holds t.json '.[0].args.format == 1'
}

test_closed_streams_stay_closed_and_out_of_the_file() {
  "$memfeed" trace -o t.json "$subject" surroundings <&- 2>&- >out
  same "$(<out)" "$("$subject" surroundings <&- 2>&-)"
  holds t.json '.[-1].name == "end of trace"'
}

test_each_rank_gets_its_own_file() {
  exits 0 env OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=0 "$memfeed" trace -o job.json true
  exits 0 env PMI_RANK=12 "$memfeed" trace -o job.json true
  holds job.3.json '.[0].args.rank == 3'
  holds job.12.json '.[0].args.rank == 12'
  [ ! -e job.json ]
}

test_a_pipe_gets_whole_json() {
  holds <("$memfeed" trace -o /dev/stdout "$subject" once) '.[-1].name == "end of trace"'
}

test_a_file_that_cannot_be_written_is_an_error() {
  for file in missing/t.json /dev/full .; do
    exits 125 "$memfeed" trace -o "$file" touch ran
    has err "cannot write $file"
    [ ! -e ran ]
  done
}

test_a_static_program_runs_and_is_reported_as_untraced() {
  [[ $(ldd /sbin/ldconfig 2>&1 || true) != *libc.so* ]] || skip "ldconfig is not static"
  PATH=$PATH:/sbin
  exits 0 "$memfeed" trace -o t.json ldconfig --version
  has err "ldconfig is statically linked"
  has err "nothing was traced"
  exits 0 "$memfeed" run --stats /sbin/ldconfig --version
  has err "ldconfig is statically linked"
  # Behind a wrapper, and held up by its file of settings until the warning has come.
  mkfifo settings
  rm err
  "$memfeed" trace -o t.json env ldconfig -N -X -f "$PWD/settings" 2>err &
  exec 3<>settings
  eventually grep -q "ldconfig is statically linked" err
  kill $!
}

test_a_setuid_program_runs_and_is_reported_as_untraced() {
  cp /usr/bin/id mine
  chmod u+s mine
  exits 0 "$memfeed" trace -o t.json ./mine
  lacks err setuid
  cp mine theirs
  { chown 65534 theirs && chmod u+s theirs && [ "$(./theirs -u)" != "$UID" ]; } ||
    skip "cannot make a program that is setuid to another user"
  exits 0 "$memfeed" trace -o t.json ./theirs -u
  same "$(<out)" 65534
  has err "./theirs is setuid"
  has err "nothing was traced"
}

# shellcheck source=test/cli/harness.sh
. "$(dirname "$0")/harness.sh"
