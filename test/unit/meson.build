# The core's own sources, with a sanitizer and without code patching.
unit_core = [
  lib_sources, cache_sources,
  files('../../interpose/hook.cpp', '../../interpose/userfaultfd.cpp', 'fake_hooks.cpp'),
]
foreach name, variant : {
  'asan': ['address,undefined', ['structures_test.cpp', 'tables_test.cpp', 'threads_test.cpp']],
  'tsan': ['thread', ['threads_test.cpp']],
}
  sanitize = ['-fsanitize=' + variant[0], '-fno-sanitize-recover=all']
  program = executable(
    'unit-' + name, unit_core, variant[1],
    cpp_args: sanitize + cpp.get_supported_arguments('-mcx16') + [
      '-DMEMFEED_VERSION="unit"', '-DMEMFEED_NO_INLINE', '-g1',
    ],
    link_args: sanitize,
    include_directories: public_includes,
    dependencies: catch_dep,
    override_options: ['optimization=0', 'debug=false'],
  )
  # Older sanitizers cannot cope with the randomisation of newer kernels.
  test('unit-' + name, find_program('setarch'), args: ['-R', program], suite: 'unit', timeout: 300)
endforeach

fuzz_sources = files('fuzz_parsers.cpp', '../../lib/parse.cpp', '../../lib/mappings.cpp', '../../lib/os.cpp')
clang = find_program('clang++', required: false)
if clang.found()
  fuzzer = custom_target(
    'fuzz-parsers',
    input: fuzz_sources,
    output: 'fuzz-parsers',
    command: [
      clang, '-std=c++20', '-O1', '-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all',
      '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
      '@INPUT@', '-o', '@OUTPUT@',
    ],
    build_by_default: true,
  )
  test(
    'fuzz-parsers', find_program('setarch'),
    args: ['-R', fuzzer, '-seed=1', '-runs=300000', '-max_len=96'], suite: 'unit', timeout: 120,
  )
else
  test('fuzz-parsers', find_program('sh'), args: ['-c', 'echo needs clang++; exit 77'], suite: 'unit')
endif
