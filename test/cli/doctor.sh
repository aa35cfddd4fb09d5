#!/bin/bash
# `memfeed doctor`.

outcome() { jq --raw-output --arg name "$1" '.ways[] | select(.name == $name).outcome' out; }

test_ordinary_memory_is_cached_and_its_changes_are_seen() {
  needs_sites
  exits 0 "$memfeed" doctor --json
  holds out '.safe and (.ways | length) >= 27 and all(.findings[]; .remedy != "")'
  for way in free munmap brk MAP_FIXED "mremap away" MADV_DONTNEED "syscall(SYS_munmap)"; do
    same "$way: $(outcome "$way")" "$way: seen"
  done
  same "$(outcome ftruncate)" "not cached"
  exits 0 "$memfeed" doctor
  for text in Level allocator patchers devices memlock "byte limit" "safe to use"; do
    has out "$text"
  done
}

test_a_weaker_level_shows_what_it_misses() {
  needs_sites
  exits 0 env MEMFEED_SOURCES=symbols,sites "$memfeed" doctor --json
  same "$(outcome "inline munmap") $(outcome munmap)" "missed seen"
  holds out '.level == "hooks" and (.reason | contains("MEMFEED_SOURCES"))'
  holds out '[.layers[].works] == [true, true, false]'
  holds out 'any(.findings[]; .severity == "warning" and (.problem | contains("bypass libc")))'
}

test_level_off_caches_nothing_and_says_so() {
  exits 0 env MEMFEED_CACHE=off "$memfeed" doctor --json
  holds out '.level == "off" and all(.ways[].outcome; . == "not cached" or . == "unavailable")'
}

test_a_system_that_cannot_cache_is_an_error() {
  exits 1 env MEMFEED_SOURCES=symbols "$memfeed" doctor --json
  holds out '.level == "off" and (.safe | not) and .findings[0].severity == "error"'
}

test_a_missed_change_is_an_error() {
  needs_sites
  exits 1 env MEMFEED_SOURCES=symbols,sites LD_PRELOAD="${subject%/*}/libunhooked-sbrk.so" \
    "$memfeed" doctor --json
  same "$(outcome sbrk)" missed
  holds out '(.safe | not) and .findings[0].severity == "error"'
  holds out '.patchers[0] | endswith("libunhooked-sbrk.so")'
}

test_each_bad_setting_is_named_with_its_value() {
  export MEMFEED_MAX_BYTES=$'"2\\Q\e[0m\xff' MEMFEED_STRICT=perhaps
  exits 1 "$memfeed" doctor
  has out 'MEMFEED_MAX_BYTES="2\Q\x1b[0m\xff'
  has out MEMFEED_STRICT=perhaps
  exits 1 "$memfeed" doctor --json
  holds out '[.settings[] | select(.valid | not).value] == ["\"2\\Q\u001b[0m\\xff", "perhaps"]'
}

test_settings_and_limits_come_with_their_source() {
  exits 0 env MEMFEED_MAX_BYTES=3M MEMFEED_MAXBYTES=1G UCX_MEM_EVENTS=yes \
    prlimit --memlock=4194304 "$memfeed" doctor --json
  holds out '.memlock == 4194304 and .max_bytes == 3145728'
  holds out '.max_bytes_source == "MEMFEED_MAX_BYTES"'
  holds out '[.settings[] | select(.source == "environment").name] == ["MEMFEED_MAX_BYTES"]'
  has out "MEMFEED_MAXBYTES=1G is not a setting"
  has out "UCX_MEM_EVENTS=yes is set"
}

test_the_allocator_is_the_preloaded_or_the_named_one() {
  exits 0 env LD_PRELOAD=libjemalloc.so.2 "$memfeed" doctor --json
  holds out '.allocator | contains("jemalloc")'
  for name in tcmalloc mimalloc tbb; do
    exits 0 env LD_PRELOAD=libjemalloc.so.2 "$memfeed" doctor --json --allocator "$name"
    holds out ".allocator | contains(\"$name\")"
  done
  exits 1 "$memfeed" doctor --allocator nonesuch
  has err nonesuch
  exits 1 env LD_PRELOAD=libnonesuch.so "$memfeed" doctor
  has out "libnonesuch.so is in LD_PRELOAD but did not load"
}

# shellcheck source=test/cli/harness.sh
. "$(dirname "$0")/harness.sh"
