lib_sources = files(
  'abi.cpp', 'coverage.cpp', 'feed.cpp', 'filter.cpp', 'level.cpp', 'mappings.cpp',
  'observer.cpp', 'os.cpp', 'parse.cpp', 'process.cpp', 'settings.cpp', 'unread.cpp',
)

core_args = no_cxx_runtime + [
  '-DMEMFEED_NO_INLINE',
  '-fno-lto',  # it would part a symbol from the assembly that names it
  '-DMEMFEED_VERSION="@0@"'.format(meson.project_version()),
] + cpp.get_supported_arguments('-mcx16', '-fno-plt', '-fno-semantic-interposition')
