feed_table = executable('feed-table', 'feed_table.c', dependencies: memfeed_dep)
uring_copy = executable('uring-copy', 'uring_copy.c', dependencies: memfeed_uring_dep)
verbs_ping_pong = executable(
  'verbs-ping-pong', 'verbs_ping_pong.cpp',
  dependencies: memfeed_verbs_dep,
)
demo = executable(
  'demo-job', 'demo/main.cpp',
  dependencies: [memfeed_verbs_dep, memfeed_uring_dep, cpp.find_library('dl', required: false)],
)
rendezvous = executable('rendezvous', 'rendezvous.cpp', dependencies: memfeed_verbs_dep)
