#!/bin/bash
# `memfeed report`, and its page in Chromium.
# shellcheck disable=SC2016

# Opens page.html and writes seen.json.
browse() {
  needs_browser
  cp "$here/inspect.html" .
  timeout 100 "${browser[@]}" --allow-file-access-from-files \
    --dump-dom "file://$PWD/inspect.html" | sed -n 's/.*<html>\(.*\)<\/html>/\1/p' >seen.json
  holds seen.json '.fetched == 0 and (.overflows | not)'
}

test_ranks_are_merged() {
  "$here/make-job" 12 100
  exits 0 "$memfeed" report job.*.json
  has out "12 ranks, 100 ms, 6,024 events"
  has out "98.9%  109,000 hits, 1,200 misses"
  has out "5.45 s  estimated; 1,200 registrations took 60 ms"
  has out "64 MiB  of 80 MiB, in rank 7"
  grep -qE '^ +900 +75.0% +900 MiB +12 +munmap +Grid::resize' out
  grep -qE '^ +rank 7 +node1 +hit rate +50.0% +99.0%' out
  same "$(grep -cE '^ +rank ' out)" 2
  lacks out Warning
  [ -s memfeed-report.html ]
}

test_one_slow_registration_does_not_inflate_the_time_saved() {
  "$here/make-job" 1 100
  sed -i '3s/"dur":50/"dur":9000000/' job.0.json
  exits 0 "$memfeed" report job.0.json
  has out "495 ms  estimated; 100 registrations took 9 s"
}

test_the_page_draws_the_figures_to_scale() {
  "$here/make-job" 12 100
  exits 0 "$memfeed" report -o page.html job.*.json
  browse
  holds seen.json '.figures == ["98.9%", "5.45 s", "64 MiB", "1,200"]'
  holds seen.json '.chart | [(.zero - (.peak, .median)) / (.zero - .limit) * 80 | round] == [64, 16]'
  holds seen.json '(.bars | length) == 12 and (.bars[7] / .bars[0] * 99 | round) == 50'
  holds seen.json '[.ranks[1:][][0]] == [range(12) | "rank \(.)"]'
  holds seen.json '[.outliers[1:][][0]] == ["rank 7", "rank 7"]'
}

test_sites_are_the_lines_that_invalidated_and_hostile_text_stays_text() {
  needs_stacks
  local program='./<b>&lt;"{}' file='<img src=x>.json' argument
  argument="</title></style><script>alert(1)</script>$(printf 'w%.0s' {1..300})"
  cp "$subject" "$program"
  exits 0 env LD_LIBRARY_PATH="$(ldd "$subject" | sed -n 's/.*=> \(.*\)\/libmemfeed.*/\1/p')" \
    "$memfeed" trace --stacks -o "$file" -- "$program" workload "$argument" $'\e[31m\xff'
  exits 0 "$memfeed" report -o page.html "$file"
  lacks out $'\e'
  grep -qE "^ +15 +75.0% .*scene::workload.*$(line often)\$" out
  browse
  holds seen.json '.title == $title and .ranks[1][0] == $file' --arg file "$file" \
    --arg title "$program workload $argument \\x1b[31m\\xff"
  holds seen.json '.sites[2] | .[0] == "5" and (.[5] | startswith($symbol) and endswith($line))' \
    --arg symbol "<img src=x onerror=alert(1)>&amp;'" --arg line "$(line rare)"
  holds seen.json '.tags - ["img", "script", "b"] == .tags'
}

test_a_file_cut_anywhere_gives_what_it_has() {
  "$here/make-job" 2 4
  local size events
  size=$(wc -c <job.1.json)
  for ((length = 0; length < size - 10; length += 97)); do
    head -c "$length" job.1.json >cut.json
    events=$(grep -c '}}' cut.json || true)
    exits 0 "$memfeed" report job.0.json cut.json
    has out "cut.json is cut off: the report has its first $events events"
  done
  sed '10s/:/!/' job.1.json >damaged.json
  exits 0 "$memfeed" report damaged.json
  has out "damaged at byte"
}

test_a_reformatted_file_reads_the_same() {
  "$here/make-job" 1 4
  jq --sort-keys . job.0.json >pretty.json
  same "$("$memfeed" report pretty.json)" "$("$memfeed" report job.0.json)"
}

test_absurd_numbers_do_no_harm() {
  "$here/make-job" 3 4
  for value in 1e308 -1e308 0 '"text"' '[[1]]'; do
    sed -E "s/\"(ts|dur|pinned|limit|hits|size|unix_us|rank)\":[0-9.]+/\"\\1\":$value/g" \
      job.0.json >odd.json
    exits 0 timeout 20 "$memfeed" report odd.json job.*.json
  done
}

test_what_is_not_a_trace_is_refused() {
  "$here/make-job" 2 4
  for text in hello '{"traceEvents":[]}' '[]' '[{"name":"other"}]' "$(printf '[%.0s' {1..9999})"; do
    echo "$text" >other.json
    exits 1 "$memfeed" report job.0.json other.json
    has err "other.json is not a file from"
  done
  sed 's/"format":1/"format":2/' job.0.json >newer.json
  exits 1 "$memfeed" report newer.json
  has err "format 2"
  for path in missing.json .; do
    exits 1 "$memfeed" report "$path"
    has err "cannot read $path"
  done
  exits 1 "$memfeed" report -o job.*.json
  holds job.0.json 'length == 22'
}

test_memory_does_not_grow_with_events() {
  # The stream is 75 MB.
  mkfifo job.0.json
  "$here/make-job" 1 100000 &
  exits 0 prlimit --data=$((16 << 20)) "$memfeed" report job.0.json
  has out "500,002 events"
}

test_a_thousand_ranks_need_few_descriptors_and_a_small_page() {
  "$here/make-job" 1000 4
  exits 0 prlimit --nofile=16 "$memfeed" report job.*.json
  has out "1,000 ranks"
  (($(wc -c <memfeed-report.html) < 1000000))
}

test_a_slow_read_shows_progress() {
  "$here/make-job" 1 4
  exits 0 "$memfeed" report <(sleep 2 && cat job.0.json) job.0.json
  has err "reading, "
}

# shellcheck source=test/cli/harness.sh
. "$(dirname "$0")/harness.sh"
