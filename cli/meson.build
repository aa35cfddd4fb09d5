cli_option = get_option('cli').require(
  get_option('default_library') != 'static',
  error_message: 'the command preloads libmemfeed.so: use -Ddefault_library=shared or both',
)
cli_deps = [memfeed_dep, threads_dep]
foreach name : ['CLI11', 'fmt', 'RapidJSON', 'libdw']
  cli_deps += dependency(name, required: cli_option, disabler: true, include_type: 'system')
endforeach
unwind_dep = dependency('libunwind', required: get_option('libunwind'), disabler: true)
dl_dep = cpp.find_library('dl', required: false)

# The command finds its libraries relative to itself, so that an install can be moved.
bin_to_lib = run_command(
  find_program('python3'), '-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]))',
  get_option('prefix') / get_option('libdir'), get_option('prefix') / get_option('bindir'),
  check: true,
).stdout().strip()

style = configure_file(
  input: 'report/style.hpp.in',
  output: 'report_style.hpp',
  configuration: {'css': import('fs').read('report/style.css')},
)

memfeed_command = executable(
  'memfeed',
  'main.cpp', 'run.cpp',
  'common/process.cpp',
  'doctor/doctor.cpp', 'doctor/ways.cpp',
  'report/page.cpp', 'report/read.cpp', 'report/report.cpp', 'report/summary.cpp',
  'trace/supervisor.cpp', 'trace/symbols.cpp',
  style,
  cpp_args: ['-DMEMFEED_BIN_TO_LIB="@0@"'.format(bin_to_lib)]
    + (uring_dep.found() ? ['-DMEMFEED_HAS_URING'] : []),
  include_directories: private_includes,
  dependencies: cli_deps + [dl_dep] + (uring_dep.found() ? [uring_dep] : []),
  install: true,
  install_rpath: '$ORIGIN' / bin_to_lib,
)
if is_disabler(memfeed_command)
  subdir_done()
endif

# These are loaded into other people's programs, and bring no C++ runtime with them.
loaded = {
  'cpp_args': no_cxx_runtime,
  'link_args': ['-Wl,-z,now'],
  'include_directories': [private_includes, public_includes],
  'gnu_symbol_visibility': 'inlineshidden',
  'install': true,
  'install_rpath': '$ORIGIN',
}
cli_libraries = [
  shared_module(
    'memfeed-agent', 'agent/observer.cpp', 'agent/stats.cpp',
    dependencies: [memfeed_dep, threads_dep, dl_dep],
    kwargs: loaded,
  ),
  shared_module('memfeed-scratch', 'doctor/scratch.c', install: true),
]
if unwind_dep.found()
  cli_libraries += shared_module(
    'memfeed-stacks', 'agent/stacks.cpp', dependencies: [unwind_dep, threads_dep], kwargs: loaded,
  )
endif

install_man('memfeed.1')
