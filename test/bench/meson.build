if not uring_dep.found()
  error('The benchmarks pin pages with liburing')
endif

bench_harness_dep = declare_dependency(
  include_directories: private_includes,
  dependencies: [threads_dep, uring_dep],
  link_with: static_library('bench-harness', 'harness.cpp', 'registrar.cpp',
                            include_directories: private_includes, dependencies: uring_dep),
)

# One peer a program: each library's hooks would slow or deafen another's.
bench_peers = {'memfeed': [memfeed_dep], 'none': [], 'mallopt': []}

ucx_prefix = get_option('ucx_prefix')
if ucx_prefix != ''
  bench_peers += {'ucx': [declare_dependency(
    compile_args: ['-isystem', ucx_prefix / 'include'],
    dependencies: [cpp.find_library('ucs', dirs: ucx_prefix / 'lib'),
                   cpp.find_library('ucm', dirs: ucx_prefix / 'lib')],
  )]}
endif

# Its private structures differ in other versions.
if dependency('libfabric', required: false).version() == '1.17.0'
  bench_peers += {'libfabric': [cpp.find_library('fabric', static: true),
                                cpp.find_library('atomic')]}
endif

bench_programs = []
foreach peer, libraries : bench_peers
  bench_programs += executable('bench-' + peer, 'peers' / peer + '.cpp',
                               dependencies: [bench_harness_dep, libraries])
endforeach

bench_programs += executable('bench-memfeed-calls', 'peers/memfeed_calls.cpp',
                             dependencies: [bench_harness_dep, memfeed_dep])

foreach name, libraries : {'feed': [], 'front_ends': [memfeed_uring_dep, memfeed_verbs_dep]}
  program = executable('bench-' + name.replace('_', '-'), name + '.cpp',
                       dependencies: [bench_harness_dep, memfeed_dep, libraries])
  if not is_disabler(program)
    bench_programs += program
  endif
endforeach

alias_target('bench', bench_programs)

# The count depends on all of these, so each combination has a record of its own.
hit_build = '-'.join([host_machine.cpu_family(), cpp.get_id(), cpp.version(),
                      'O' + get_option('optimization')])
if get_option('b_sanitize') != 'none' or get_option('b_coverage') or get_option('b_lto')
  hit_build += '-instrumented'
endif
test('a hit takes the recorded number of instructions',
     executable('hit-instructions', 'hit_instructions.cpp',
                dependencies: [bench_harness_dep, memfeed_dep]),
     args: [files('hit_instructions.txt'), hit_build], suite: 'bench')
