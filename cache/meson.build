cache_sources = files(
  'acquire.cpp', 'cache.cpp', 'events.cpp', 'eviction.cpp', 'holds.cpp', 'keep.cpp', 'lifetime.cpp',
  'limits.cpp', 'miss.cpp', 'reclaimer.cpp', 'shortcuts.cpp', 'stats.cpp',
)
