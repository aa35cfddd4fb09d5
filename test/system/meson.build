# Black-box tests of the shared library: a process for each case, and real pins as the judge.
system_options = ['optimization=1', 'debug=false']
ways_dep = declare_dependency(
  link_with: static_library(
    'ways', 'ways.cpp', dependencies: [subjects_dep, uring_dep], override_options: system_options),
  dependencies: [subjects_dep, uring_dep],
)
# test/guest links the same cases to another oracle.
system_cases_dep = declare_dependency(
  link_whole: static_library(
    'system-cases',
    'differential_test.cpp', 'feed_test.cpp', 'hangs_test.cpp', 'input_test.cpp', 'limits_test.cpp',
    'mappings_test.cpp', 'process_test.cpp', 'races_test.cpp', 'random_test.cpp', 'reclaim_test.cpp',
    'regions_test.cpp', 'ways_test.cpp',
    dependencies: subjects_dep,
    override_options: system_options,
  ),
  dependencies: ways_dep,
)
bss_library = shared_module('bss', 'libraries/bss.c')

# Each of these races its own threads, and an ordinary user's pins all count against one limit.
system_test = {'suite': 'system', 'timeout': 900, 'is_parallel': false}

system_tests = executable('system-tests', 'steps_test.cpp',
                          dependencies: [system_cases_dep, uring_pins_dep])
foreach group : ['ways', 'corners', 'mappings', 'hangs', 'races', 'process', 'input', 'random',
                 'differential', 'reclaim', 'footprint', 'limits', 'merging', 'keep', 'stats', 'feed',
                 'steps']
  test(group, system_tests, args: group + '/*', protocol: 'tap', depends: bss_library,
       kwargs: system_test)
endforeach

embedder = shared_module('embedder', 'libraries/embedder.c', dependencies: memfeed_dep)
test('loading',
     executable('loading-tests', 'loading_test.cpp', dependencies: [cases_dep, uring_pins_dep],
                override_options: system_options),
     protocol: 'tap', depends: embedder, kwargs: system_test)

static_libfabric_dep = []
if dependency('libfabric', required: false).version() == '1.17.0'
  static_libfabric_dep = declare_dependency(
    compile_args: '-DMEMFEED_HAS_STATIC_LIBFABRIC',
    link_args: '-Wl,--wrap=ofi_monitor_notify',
    dependencies: [cpp.find_library('fabric', static: true), cpp.find_library('atomic')],
  )
endif
peer_tests = executable(
  'peer-tests', 'peers_test.cpp',
  dependencies: [ways_dep, uring_pins_dep, static_libfabric_dep],
  override_options: system_options,
)
foreach order : ['loaded', 'preloaded']
  test('peers-' + order, find_program('peers'), args: [order, peer_tests, '--seconds=0.05'],
       protocol: 'tap', depends: bss_library, kwargs: system_test)
endforeach

allocator_case_dep = declare_dependency(
  link_whole: static_library(
    'allocator-case', 'allocator_test.cpp', dependencies: subjects_dep,
    override_options: system_options),
)
stand_in = shared_library('allocator', 'libraries/allocator.c')
allocator_programs = []
foreach name, order : {'first': [stand_in, memfeed_lib], 'last': [memfeed_lib, stand_in]}
  allocator_programs += executable(
    'allocator-' + name,
    link_with: order,
    link_args: '-Wl,--enable-new-dtags',  # so that LD_LIBRARY_PATH comes first
    dependencies: [allocator_case_dep, subjects_dep, uring_pins_dep],
  )
endforeach
foreach name : ['glibc', 'jemalloc', 'gperftools', 'gperftools-2.18', 'mimalloc', 'mimalloc-3', 'tbb',
                'memkind']
  test('allocator-' + name, find_program('allocators'),
       args: [name, memfeed_lib, meson.current_build_dir(), '--seconds=0.05'],
       depends: allocator_programs, kwargs: system_test)
endforeach
